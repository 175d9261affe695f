"""Runs lifetimes/, which releases a device and its children in every order under AddressSanitizer."""

import subprocess

from support import BUILD


def test_every_order_of_release(tmp_path):
    program = BUILD / "tests" / "lifetimes"
    result = subprocess.run([program], cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
