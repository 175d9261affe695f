"""Runs the cmocka programs."""

import os
import subprocess
from pathlib import Path

import pytest

from support import BUILD

PROGRAMS = sorted(source.stem for source in Path(__file__).parents[1].glob("*/test_*.c"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, tmp_path):
    result = subprocess.run(
        [BUILD / "tests" / name],
        cwd=tmp_path,
        env=os.environ | {"TENON_VALIDATE": "1", "TENON_CACHE_DIR": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
