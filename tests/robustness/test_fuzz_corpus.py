"""Replays each fuzzer's corpus, and all that it has found, under AddressSanitizer, LeakSanitizer and UBSan."""

import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import BUILD

FUZZ = Path(__file__).parents[1] / "fuzz"


@pytest.mark.parametrize("name", sorted(path.stem.removeprefix("fuzz_") for path in FUZZ.glob("fuzz_*.c")))
def test_the_corpus_and_the_finds_are_read_cleanly(name, tmp_path):
    with tarfile.open(FUZZ / "corpus" / f"{name}.tar.xz") as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    inputs = [*sorted(os.listdir(tmp_path)), *sorted(map(str, (FUZZ / "finds" / name).glob("*")))]
    done = subprocess.run(
        [BUILD / "tests" / f"replay_{name}", *inputs],
        cwd=tmp_path,
        env=os.environ | {"UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1"},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )
    assert done.returncode == 0, f"{done.stdout.splitlines()[-1:]}\n{done.stderr}"
    assert done.stdout.splitlines() == inputs
    assert len(inputs) > 20
