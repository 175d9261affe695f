"""A submitted pass that meets a bad index never hands its zeros over in silence."""

import concurrent.futures

import numpy as np
import pytest

import tenon

TABLE = np.float32([10, 20, 30])


@pytest.fixture
def pick(g):
    g.output("y", tenon.take(TABLE, g.input("at", (2,), np.int32)).named("pick"))
    return g.compile()


def bound(pipeline, at):
    return pipeline.bind([tenon.Tensor(np.int32(at), pipeline.device)])


def out_of_range():
    return pytest.raises(ValueError, match='"pick"')


def download(arguments):
    tenon.Sequence(arguments.pipeline.device).download(np.empty(2, np.float32), arguments.outputs[0]).evaluate()


REACHES = {
    "read": lambda arguments, done: arguments.outputs[0].numpy(),
    "view": lambda arguments, done: np.asarray(arguments.outputs[0].view((1,))),
    "device": lambda arguments, done: arguments.pipeline.device.wait(),
    "event": lambda arguments, done: done.wait(1),
    "sequence": lambda arguments, done: download(arguments),
}


@pytest.mark.parametrize("reach", REACHES)
def test_the_next_wait_or_read_raises_once(pick, reach):
    arguments, done = bound(pick, [0, 7]), tenon.Event(pick.device)
    arguments.submit(signal=(done, 1))
    with out_of_range():
        REACHES[reach](arguments, done)
    arguments["at"] = tenon.Tensor(np.int32([2, 0]), pick.device)
    arguments.submit()
    assert arguments.outputs[0].numpy().tolist() == [30, 10]


def test_a_fault_outlives_its_table_and_later_passes(pick):
    with bound(pick, [0, 7]) as dropped:
        dropped.submit()
    for _ in range(5):
        (later := bound(pick, [1, 1])).submit()
    with out_of_range():
        later.outputs[0].numpy()


def test_a_fault_reaches_its_own_reader_and_no_other_thread(pick):
    bad, good = bound(pick, [0, 7]), bound(pick, [1, 2])
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        other.submit(bad.submit).result()
    good.submit()
    assert good.outputs[0].numpy().tolist() == [20, 30]
    with out_of_range():
        bad.outputs[0].numpy()


def test_finished_passes_are_not_kept(pick):
    def held():
        pick.device.wait()
        return pick.device.counters["memory_used_bytes"], len(pick.device._unchecked._passes)

    bound(pick, [1, 1]).submit()
    before = held()
    for _ in range(50):
        bound(pick, [1, 1]).submit()
    assert held() == before
