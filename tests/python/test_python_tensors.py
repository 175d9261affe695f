"""Calls on tensors that stay on the device, their slices, and their export."""

import concurrent.futures

import ml_dtypes
import numpy as np
import pytest
import torch

import tenon
from support.built import normal, shared_device
from tenon._tensor_calls import MOST_IN_FLIGHT

W = normal(8, 8, seed=1) / 4


def model_of(device, function, shape=("n", 8), dtype=np.float32, **options):
    g = tenon.Graph(device)
    g.output("y", function(g.input("x", shape, dtype)))
    return g.compile(**options)


@pytest.fixture(params=["cpu", "gpu"])
def on(request):
    return shared_device(request.param)


@pytest.fixture(scope="module")
def staged():
    """As a discrete GPU, with all its units."""
    with tenon.Device(hide="mapping", validate=True) as device:
        yield device


def moved(device):
    return np.array([device.counters["bytes_uploaded"], device.counters["bytes_downloaded"]])


def test_chained_models_move_no_bytes_and_do_not_wait(staged):
    first, second = (model_of(staged, f, units="gpu") for f in (lambda x: tenon.relu(x @ W), lambda x: x @ W.T + 1))
    x = normal(4, 8)
    tensor, start = tenon.Tensor(x, staged), moved(staged)
    second(first(tensor))
    gate = tenon.Event(staged)
    first.bind([tensor]).submit(wait=(gate, 1))  # nothing later can run until it opens
    y = second(first(tensor))
    gate.signal(1)
    assert (moved(staged) - start).tolist() == [0, 0]
    np.testing.assert_allclose(y.numpy(), np.maximum(x @ W, 0) @ W.T + 1, atol=1e-5)
    assert (moved(staged) - start).tolist() == [0, x.nbytes]


def test_the_counts_see_runs_and_sequences():
    device, x = shared_device("gpu"), normal(4, 8)
    model, start = model_of(device, lambda x: x.sum(1)), moved(device)
    model(x)
    assert (moved(device) - start).tolist() == [128, 16]
    tensor = tenon.Tensor(x, device)
    tenon.Sequence(device).upload(tensor, x).download(x.copy(), tensor).evaluate()
    assert (moved(device) - start).tolist() == [3 * 128, 16 + 128]


def test_out_takes_tensors_or_arrays(on):
    model, x = model_of(on, lambda x: x @ W), normal(2, 8)
    rows, array = tenon.Tensor(np.zeros((4, 8), np.float32), on), np.empty((2, 8), np.float32)
    model(x)
    model.run([x], out=[rows[:2]])
    model.run({"x": rows[:2]}, out=[rows[2:]], timeout=30)
    np.testing.assert_allclose(rows.numpy(), [*(x @ W), *(x @ W @ W)], atol=1e-5)
    assert model.run([rows[:2]], out=[array])[0] is array
    np.testing.assert_allclose(array, x @ W @ W, atol=1e-5)
    for room, message in [(rows, r"\(2, 8\), but `out` has"), (rows[:2], "overlaps"), (rows[::2], "is a copy")]:
        with pytest.raises(ValueError, match=message):
            model.run([rows[:2]], out=[room])
    with pytest.raises(ValueError, match="takes an array"):
        tenon.Sequence(on).download(rows[2:], rows[:2])
    with pytest.raises(TypeError, match="a list"):
        model.run(rows)


def test_what_needs_the_host_says_so_once(on, caplog):
    double = model_of(on, lambda x: x * 2)
    found = model_of(on, lambda x: x.graph.operator("NonZero", x), (4,))
    other = shared_device("cpu" if on is shared_device("gpu") else "gpu")
    assert double(tenon.Tensor(W[0], on)).numpy().tolist() == [(W[0] * 2).tolist()]
    assert not caplog.messages
    for _ in range(2):
        assert found(tenon.Tensor(np.float32([0, 3, 0, 1]), on)).numpy().tolist() == [[1, 3]]
        assert double(tenon.Tensor(np.ones((1, 8), np.uint8), on)).numpy().tolist() == [[2] * 8]
        np.testing.assert_array_equal(double(tenon.Tensor(W, other)), W * 2)
    assert ["through the host" in message for message in caplog.messages] == [True] * 3


def test_long_chains_from_many_threads_hold_little(on):
    step = model_of(on, lambda x: (x + 1).sum(0, keepdims=True))

    def chain(start):
        x = tenon.Tensor(np.full((1, 8), start, np.float32), on)
        for _ in range(100):
            x = step(x)
            assert len(on._unchecked._calls) <= MOST_IN_FLIGHT + 1
        return x.numpy()[0, 0]

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(chain, range(3))) == [100, 101, 102]
    assert not on._unchecked._calls


def picker(device):
    return model_of(device, lambda at: tenon.take(W, at).named("pick"), (1,), np.int32)


def elsewhere(function):
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        return other.submit(function).result()


def bound_pass(model, tensor):
    (arguments := model.bind([tensor])).submit()
    return arguments.outputs[0]


@pytest.mark.parametrize("read", [np.asarray, np.from_dlpack, tenon.Tensor.map, lambda y: y[0, 1::2].numpy()])
@pytest.mark.parametrize("then", [tenon.Pipeline.__call__, bound_pass])
def test_every_read_of_what_came_of_a_fault_raises(on, read, then):
    pick, double = picker(on), model_of(on, lambda x: x * 2)
    y = elsewhere(lambda: then(double, pick(tenon.Tensor(np.int32([9]), on))))
    for _ in range(2):
        with pytest.raises(ValueError, match='"pick"'):
            read(y)
    np.testing.assert_array_equal(double(pick(tenon.Tensor(np.int32([3]), on))), W[3:4] * 2)


def test_a_bound_pass_hands_its_fault_to_a_call(on):
    pick, double = picker(on), model_of(on, lambda x: x * 2)
    y = double(elsewhere(lambda: bound_pass(pick, tenon.Tensor(np.int32([9]), on))))
    with pytest.raises(ValueError, match='"pick"'):
        y.numpy()


def test_a_fault_spoils_only_its_rows_and_until_they_are_written(on):
    pick, rows = picker(on), tenon.Tensor.empty((3, 8), device=on)
    for row, at in enumerate([9, 1, 9]):
        pick.run([[at]], out=[rows[row : row + 1]])
    with pytest.raises(ValueError, match='"pick"'):
        on.wait()
    np.testing.assert_array_equal(rows[1], W[1])
    pick.run([[0]], out=[rows[:1]])
    with pytest.raises(ValueError, match='"pick"'):
        rows.numpy()
    rows[2].write(W[2])
    np.testing.assert_array_equal(rows, W[:3])


def test_an_overflow_of_fp16_is_raised_and_then_repaired(forgetful):
    large = model_of(forgetful, lambda x: tenon.relu(x @ W) @ W, units="gpu", precision="fp16")
    half, x = model_of(forgetful, lambda x: x / 2), normal(4, 8) * 1e6
    tensor = tenon.Tensor(x, forgetful)
    spoilt = [half(large(tensor)) for _ in range(2)]
    with pytest.raises(tenon.RangeError, match="call it again"):
        spoilt[0].numpy()
    np.testing.assert_allclose(half(large(tensor)), np.maximum(x @ W, 0) @ W / 2, atol=2e3)
    with pytest.raises(tenon.RangeError):
        spoilt[0].numpy()


KEYS = np.s_[1, -1, 1:, (), None, 5:, ::-1, (1, 2), (0, 0, 1), (..., 1)]
KEYS += (np.s_[:, 1:3], np.s_[::2, None, ::-2, 3], np.s_[1, ..., 1:], np.s_[0, ::-1, :1])


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_slices_are_numpys_and_stay_on_the_device(staged, dtype):
    x = np.arange(48).astype(dtype).reshape(3, 4, 4)
    tensor, start = tenon.Tensor(x, staged), moved(staged)
    slices = [tensor[key] for key in KEYS]
    assert (moved(staged) - start)[1] == 0
    for key, each in zip(KEYS, slices, strict=True):
        np.testing.assert_array_equal(each.numpy(), x[key], strict=True)
    for key in [3, (0, 0, 0, 0), [0, 1], True, (..., ...)]:
        with pytest.raises(IndexError):
            tensor[key]


def test_a_loop_over_columns_compiles_once(on):
    tensor, before = tenon.Tensor(W, on), on.counters["plans_compiled"]
    np.testing.assert_array_equal([tensor[:, i].numpy() for i in range(8)], W.T)
    assert on.counters["plans_compiled"] - before == 1


def test_dlpack_shares_memory_that_outlives_the_device():
    with tenon.Device(units="gpu") as device:
        tensor = model_of(device, lambda x: x * 2)(tenon.Tensor(W, device))
        shared, copied = torch.from_dlpack(tensor), np.from_dlpack(tensor, copy=True)
        tensor.write(W)
        tensor.close()
    np.testing.assert_array_equal(shared, W if shared_device("gpu").info.shares_memory else W * 2)
    np.testing.assert_array_equal(copied, W * 2)


def test_dlpack_copies_where_it_must(staged):
    tensor = tenon.Tensor(np.array([1.5, -2], ml_dtypes.bfloat16), staged)
    assert torch.equal(torch.from_dlpack(tensor), torch.tensor([1.5, -2], dtype=torch.bfloat16))
    with pytest.raises(BufferError, match="takes a copy"):
        np.from_dlpack(tensor, copy=False)
