"""Runs cases in worker processes, so that one which crashes or hangs costs only its own result."""

import collections
import multiprocessing
import multiprocessing.connection
import time


class StartError(RuntimeError):
    """A worker could not make its engine."""


def _serve(pipe, make_engine, cases):
    try:
        engine = make_engine()
    except Exception as error:
        pipe.send(StartError(str(error)))
        return
    pipe.send(engine.name)
    while True:
        case = cases[pipe.recv()]
        try:
            pipe.send(engine.run(case))
        except Exception as error:
            pipe.send({"outcome": "failed", "detail": f"{type(error).__name__}: {error}"})


class _Worker:
    """Forked, so it has the cases already. The parent must not have loaded a Vulkan driver."""

    def __init__(self, make_engine, cases):
        context = multiprocessing.get_context("fork")
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(other_end, make_engine, cases), daemon=True)
        self.process.start()
        other_end.close()
        self.index = None  # of the case in hand; None while the engine is made
        self.since = time.monotonic()

    def give(self, index):
        self.index, self.since = index, time.monotonic()
        self.pipe.send(index)

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def answer(self, timeout):
        """What it sent, or how it was lost; None while it is still at work."""
        try:
            if self.pipe.poll():
                return self.pipe.recv()
            if time.monotonic() - self.since < timeout:
                return None
            detail = f"no result in {timeout:g} s"
        except (EOFError, ConnectionResetError):
            self.process.join()
            detail = f"the process ended with status {self.process.exitcode}"
        self.stop()
        return StartError(detail) if self.index is None else {"outcome": "crashed", "detail": detail}


def run_cases(make_engine, cases, *, jobs=1, timeout=120.0, on_result=lambda case, result: None):
    """Gives the engine's name, and each case's result by name."""
    name, results, waiting = "", {}, collections.deque(range(len(cases)))
    workers = []
    try:
        while len(results) < len(cases):
            while len(workers) < min(jobs, len(cases) - len(results)):
                workers.append(_Worker(make_engine, cases))
            multiprocessing.connection.wait([worker.pipe for worker in workers], timeout=min(timeout, 1))
            for worker in list(workers):
                answer = worker.answer(timeout)
                if answer is None:
                    continue
                if isinstance(answer, StartError):
                    raise answer
                if worker.index is None:
                    name = answer
                else:
                    results[cases[worker.index].name] = answer | {"seconds": round(time.monotonic() - worker.since, 3)}
                    on_result(cases[worker.index], answer)
                if waiting and not worker.pipe.closed:
                    worker.give(waiting.popleft())
                else:
                    worker.stop()
                    workers.remove(worker)
    finally:
        for worker in workers:
            worker.stop()
    return name, dict(sorted(results.items()))
