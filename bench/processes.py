"""The benchmark's child processes. None can hang the run or end it: a failure comes back as {"failure": why}."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Record = dict[str, Any]
HERE = Path(__file__).parent


def failure(status: int, messages: str) -> Record:
    last_line = (messages.strip().splitlines() or ["no message"])[-1][:300]
    return {"failure": f"killed by {signal.Signals(-status).name}: {last_line}" if status < 0 else last_line}


def run(command: Sequence[str | Path], timeout: float, environment: dict[str, str] | None = None) -> Record:
    """Returns the JSON object that the command prints, if any. Status 1 with one is a finished check."""
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=timeout, env=environment, check=False
        )
    except subprocess.TimeoutExpired:
        return {"failure": f"timed out after {timeout:g} s"}
    if done.returncode in (0, 1) and done.stdout.startswith("{"):
        return dict(json.loads(done.stdout))
    return failure(done.returncode, done.stderr) if done.returncode else {}


class Peer:
    """A process of peer.py. It starts preparing at once."""

    def __init__(self, name: str, case: str, folder: Path, timeout: float) -> None:
        self.name, self.case, self.timeout = name, case, timeout
        self.started = time.monotonic()
        self.scratch = tempfile.TemporaryDirectory(prefix="tenon-peer-")
        self.log = Path(self.scratch.name) / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, HERE / "peer.py", name, case, folder, self.scratch.name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self.ready = False

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        remaining = max(self.started + self.timeout - time.monotonic(), 0)
        self.ready = bool(select.select([self.process.stdout], [], [], remaining)[0])
        if not self.ready:
            self.stop()

    def stop(self) -> None:
        """Ends the converters and compilers that it started, too."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def measure(self) -> Record:
        """Returns the fastest setting that gave a right answer, with all that were tried."""
        in_time = self.ready
        try:
            replies = self.process.communicate(b"go\n", timeout=self.timeout)[0]
        except subprocess.TimeoutExpired as expired:
            replies, in_time = expired.stdout or b"", False
        self.stop()
        status = self.process.wait()
        tried = [json.loads(line) for line in replies.splitlines() if line.endswith(b"}")]
        messages = self.log.read_text(errors="replace")
        self.scratch.cleanup()
        if timed := [setting for setting in tried if "ms" in setting]:
            return dict(min(timed, key=lambda setting: setting["ms"]), tried=tried)
        if tried:
            return {"failure": tried[0]["failure"], "tried": tried}
        return failure(status, messages) if in_time else {"failure": f"timed out after {self.timeout:g} s"}
