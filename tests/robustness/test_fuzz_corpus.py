"""Replays each fuzzer's corpus, and all that it has found, under AddressSanitizer, LeakSanitizer and UBSan."""

import os
import tarfile
from pathlib import Path

import pytest

from support import BUILD
from support.command import run_program

FUZZ = Path(__file__).parents[1] / "fuzz"


@pytest.mark.parametrize("name", sorted(path.stem.removeprefix("fuzz_") for path in FUZZ.glob("fuzz_*.c")))
def test_the_corpus_and_the_finds_are_read_cleanly(name, tmp_path):
    with tarfile.open(FUZZ / "corpus" / f"{name}.tar.xz") as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    inputs = [*sorted(os.listdir(tmp_path)), *sorted(map(str, (FUZZ / "finds" / name).glob("*")))]
    program, environment = BUILD / f"tests/replay_{name}", {"UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1"}
    done = run_program(program, *inputs, cwd=tmp_path, environment=environment, errors="replace", timeout=600)
    assert done.stdout.splitlines() == inputs
    assert len(inputs) > 20
