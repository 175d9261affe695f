"""The plug-in in a real TensorFlow. Each group of cases shares a process, since one takes seconds to start."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from support.tensorflow_scripts import CHECKOUT, HERE, ROOT, distance, python, results_of, train_three_ways
from tenon import ArgumentError, UnsupportedError
from tenon.tensorflow.connection import LOADER, VERSIONS
from tenon.tensorflow.options import Options, device_for

SCRIPT = HERE / "one_step.py"


def test_keras_scripts_train_as_in_tensorflow():
    ours, with_onednn, without = train_three_ways()
    assert list(ours) == ["convolutional", "transformer", "lstm", "gradient_tape"]
    for name, found in ours.items():
        assert isinstance(found, dict), found
        expected = with_onednn[name]
        assert not expected["report"]
        for key in ("first_loss", "gradients", "evaluation", "predictions"):
            assert distance(found[key], expected[key]) < 1e-3, (name, key)
        # The two of TensorFlow's may agree to the bit, and a sum in another order is some roundings away.
        spread = max(distance(without[name]["losses"], expected["losses"]), 8 * np.finfo(np.float32).eps)
        assert distance(found["losses"], expected["losses"]) <= spread, name
        for graph in found["report"]:
            assert all(part.runs and not part.fallbacks for part in graph.parts), graph
            assert name == "lstm" or (graph.share > 0.95 and len(graph.parts) == 1), graph
        assert len(found["report"]) >= 2


def test_each_operation_and_its_gradient():
    """TensorFlow needs oneDNN for a dilated convolution's gradient, and leaves that off on some processors."""
    results = results_of("operations", options="units=cpu", TF_ENABLE_ONEDNN_OPTS="1")
    assert len(results) > 40
    for name, result in results.items():
        assert isinstance(result, tuple), result
        found, expected, [graph] = result
        for x, y in zip(found, expected, strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-4, atol=2e-5, err_msg=name, strict=True)
        assert graph.left.keys() <= {"it is a scalar"}, (name, str(graph))
        assert all(part.runs == 1 for part in graph.parts), (name, str(graph))


def test_variables_control_flow_mistakes_and_exports():
    results = results_of("behaviours", options="units=gpu")
    assert len(results) > 10
    assert not any(results.values()), "\n".join(filter(None, results.values()))


def test_only_a_part_that_gains_is_claimed_unless_units_are_named():
    results = results_of("choices", options="device=0")
    assert len(results) == 2
    assert not any(results.values()), "\n".join(filter(None, results.values()))


def test_fp16_trains_and_is_repaired():
    results = results_of("choices", "fp16_is_repaired", options="units=gpu,precision=fp16")
    assert results == {"fp16_is_repaired": None}


def loader_folder(folder):
    plugins = folder / "site-packages/tensorflow-plugins"
    plugins.mkdir(parents=True)
    shutil.copy(CHECKOUT[1] / "tensorflow-plugins" / LOADER, plugins)
    return plugins


def test_without_a_gpu_nothing_changes(tmp_path):
    """Nor does a second copy of the loader matter."""
    output = python(SCRIPT, path=[*CHECKOUT, loader_folder(tmp_path).parent], VK_DRIVER_FILES=str(tmp_path / "none"))
    assert "there is no GPU" in output.stdout
    assert "devices were listed at import: False" in output.stdout


def test_another_version_of_tensorflow_is_left_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from tenon.tensorflow import connection\nconnection.VERSIONS = ('1.15',)\n"
    )
    assert "the plug-in is for 1.15" in python(SCRIPT, options="units=cpu", path=[*CHECKOUT, tmp_path]).stdout


def test_a_broken_install_leaves_the_import_whole(tmp_path):
    program = "import tensorflow as tf; print(tf.function(lambda x: (x @ x + x)[0, 0])(tf.eye(2)).numpy())"
    assert python("-c", program, options="units=cpu", TENON_LIBRARY=str(tmp_path / "missing.so")).stdout == "2.0\n"


def test_it_gives_way_to_another_plugin(tmp_path):
    plugins = loader_folder(tmp_path)
    (plugins / LOADER).rename(plugins / "libother.so")
    output = python(SCRIPT, options="units=cpu", path=[*CHECKOUT, plugins.parent])
    assert "TensorFlow has another plug-in" in output.stdout


def test_a_wheel_puts_it_where_tensorflow_finds_it(tmp_path):
    """Unoptimised and with the build's own libraries, which is quick. scripts/check_wheel tries the whole wheel."""
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    left_out = ["STATIC_DEPENDENCIES", "BUILD_CLI", "BUILD_ONNXRUNTIME", "WITH_ONEDNN"]
    settings = ["-Ccmake.build-type=None", *(f"-Ccmake.define.TENON_{name}=OFF" for name in left_out)]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", *settings, "-w", tmp_path, ROOT], check=True)
    site = tmp_path / "site-packages"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True)
    assert "1 runs on gpu" in python(SCRIPT, options="units=gpu", path=[site]).stdout


def test_a_saved_step_is_replayed_without_tensorflow(tmp_path):
    tool = ROOT / "bench/tensorflow_replay.py"
    python(tool, "save", tmp_path, "--script", SCRIPT)
    command = [sys.executable, tool, "run", tmp_path, "--options", "units=gpu", "--steps", "2"]
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT[0])}
    [part] = json.loads(subprocess.check_output(command, env=environment))["parts"]
    assert part["error"] < 1e-5
    assert (part["units"], part["sent_weight_bytes"]) == (["gpu"], 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Options()),
        ("off", Options(is_off=True)),
        ("units=gpu,matrix, precision = fp16,device=1,", Options(False, "gpu,matrix", "fp16", 1)),
    ],
)
def test_options(text, expected):
    assert Options.parse(text) == expected


@pytest.mark.parametrize(("text", "word"), [("unit=gpu", "unit=gpu"), ("units=gpu,tpu", "tpu"), ("device=a", "'a'")])
def test_a_mistaken_option_is_named(text, word):
    with pytest.raises(ArgumentError, match=word):
        Options.parse(text)


def test_a_script_that_hides_the_gpu_gets_none(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    with pytest.raises(UnsupportedError, match="CUDA_VISIBLE_DEVICES"):
        device_for(Options())


def test_the_extra_names_the_versions_that_the_plugin_takes():
    [extra] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["tensorflow"]
    first, end = map(int, re.fullmatch(r"tensorflow>=2\.(\d+),<2\.(\d+)", extra).groups())
    assert tuple(f"2.{minor}" for minor in range(first, end)) == VERSIONS
