"""Devices that last the session, under the validation layer. Any message from it fails the test that caused it."""

import functools
import json

import pytest

import tenon
from support import TARGETS, Devices
from support.built import shared_device
from support.command import tenon_json
from support.targets import BARE, WEAK


@pytest.fixture(scope="session")
def devices():
    with Devices(validate=True) as devices:
        yield devices


@pytest.fixture(autouse=True)
def _no_validation_messages(devices):
    yield
    devices.check_messages()


@pytest.fixture(scope="session")
def cpu_device(devices):
    """Never loads Vulkan."""
    return devices.get("cpu")


@pytest.fixture(scope="session")
def device(devices):
    """The best device, with all its units."""
    return devices.get()


@pytest.fixture(scope="session")
def lanes(devices, device):
    """One whose lanes' layout is known. A software driver emulates NVIDIA's."""
    is_known = json.loads(device.describe())["capabilities"]["lane_layout"]
    return device if is_known else devices.get(hide="fragments")


@pytest.fixture(scope="session")
def weak_device(devices):
    """No matrix unit, subgroups or fp16 arithmetic, and the least limits that Vulkan allows."""
    return devices.get(hide=WEAK)


@pytest.fixture(scope="session")
def bare_device(devices):
    """The weak device, without 64-bit types either."""
    return devices.get(hide=BARE)


@pytest.fixture(scope="session")
def forgetful():
    """One with no cache folder, so that no test learns of fp16 from another."""
    with tenon.Device(cache_dir="", validate=True) as device:
        yield device


@pytest.fixture(scope="session")
def has_onednn():
    return tenon_json("devices")["cpu_library"] is not None


@pytest.fixture(params=list(TARGETS))
def target(request):
    """Each target in turn. To choose some: parametrize("target", ["cpu", "gpu"], indirect=True)."""
    return TARGETS[request.param]


@pytest.fixture
def run(devices, target):
    """run(model, inputs, **options) gives the outputs on each target in turn."""
    return functools.partial(devices.run, target)


@pytest.fixture(params=["cpu", "gpu"])
def g(request):
    """An empty graph, on each unit in turn."""
    return tenon.Graph(shared_device(request.param))


@pytest.fixture
def host():
    """An empty graph on the cpu unit."""
    return tenon.Graph(shared_device("cpu"))
