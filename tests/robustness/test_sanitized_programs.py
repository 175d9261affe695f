"""Runs the programs in failures/ and lifetimes/, which are built with AddressSanitizer."""

from support import BUILD
from support.command import run_program


def test_each_allocation_and_vulkan_call_may_fail(tmp_path):
    run_program(BUILD / "tests/failures", cwd=tmp_path, errors="replace", timeout=600)


def test_every_order_of_release(tmp_path):
    run_program(BUILD / "tests/lifetimes", cwd=tmp_path, errors="replace")
