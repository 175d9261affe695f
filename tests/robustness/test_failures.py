"""Runs failures/, which fails each of the library's allocations and Vulkan calls in turn."""

import subprocess

from support import BUILD


def test_each_allocation_and_vulkan_call_may_fail(tmp_path):
    program = BUILD / "tests" / "failures"
    result = subprocess.run([program], cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
