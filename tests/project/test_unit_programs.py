"""Runs the cmocka programs."""

from pathlib import Path

import pytest

from support import BUILD
from support.command import run_program

PROGRAMS = sorted(source.stem for source in Path(__file__).parents[1].glob("*/test_*.c"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, tmp_path):
    environment = {"TENON_VALIDATE": "1", "TENON_CACHE_DIR": str(tmp_path / "cache")}
    run_program(BUILD / "tests" / name, cwd=tmp_path, environment=environment, errors="replace")
