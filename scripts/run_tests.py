"""Runs pytest with the given arguments, and ends with the line "N passed, N failed"."""

import sys

import pytest


class Tally:
    def __init__(self) -> None:
        self.passed: set[str] = set()
        self.failed: set[str] = set()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.failed.add(report.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failed.add(report.nodeid)
        elif report.passed and report.when == "call":
            self.passed.add(report.nodeid)


if __name__ == "__main__":
    tally = Tally()
    status = pytest.main(sys.argv[1:], plugins=[tally])
    print(f"{len(tally.passed - tally.failed)} passed, {len(tally.failed)} failed")
    sys.exit(status)
