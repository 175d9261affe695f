"""What has been released stays as it is, and the checks that say so tell a change from an addition."""

import ctypes
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from support.command import ROOT, TENON, parse_model
from tenon._library import headers

sys.path.insert(0, str(ROOT / "scripts"))
import abi
import abi_names

BUILD, KEPT = TENON.parent, ROOT / "tests/project/abi/v1"
DESCRIPTIONS = [name for name, fields in headers._structs.items() if "struct_size" in fields]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_nothing_in_the_record_has_changed():
    run(sys.executable, ROOT / "scripts/abi.py", "--build", BUILD)


def test_the_library_has_the_recorded_functions_and_soname():
    recorded = set(re.findall(r'<elf-symbol name="(tn_\w+)"', abi.RECORD.read_text())) - {"tn_unit_entry"}
    assert len(recorded) > 300
    assert recorded - set(run("nm", "-Dj", "--defined-only", BUILD / "libtenon.so").split()) == set()
    assert "soname: [libtenon.so.0]" in run("readelf", "-d", BUILD / "libtenon.so")


def changes_after(folder, *edits):
    """Each edit is a header, a pattern and what replaces it."""
    shutil.copytree(ROOT / "include/tenon", folder / "tenon")
    for header, pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, (folder / "tenon" / header).read_text(), count=1)
        assert count
        (folder / "tenon" / header).write_text(text)
    return abi.abi_changes(abi.read_abi(folder, BUILD))


def gains_a_field(header, struct):
    return header, rf"\}} {struct};", r"uint64_t later; \g<0>"


ADDITIONS = [
    ("run.h", r"TN_API void tn_result_retain", r"TN_API int tn_later(tn_result *result);\n\g<0>"),
    ("types.h", r"\} tn_status;", r"TN_ERROR_LATER, \g<0>"),
    gains_a_field("run.h", "tn_run_desc"),
    gains_a_field("pipeline.h", "tn_compile_desc"),
    gains_a_field("pipeline.h", "tn_binding"),
]


def test_additions_pass(tmp_path):
    assert changes_after(tmp_path, *ADDITIONS) == ""


@pytest.mark.parametrize(
    ("edit", "word"),
    [
        (("run.h", r"TN_API size_t tn_result_count.*", ""), "tn_result_count"),
        (("tensor.h", r"uint64_t bytes, tn_heap", "uint32_t bytes, tn_heap"), "tn_heap_create"),
        (("sequence.h", r"void \*to, tn_tensor \*from", "tn_tensor *from, void *to"), "tn_sequence_download"),
        (("run.h", r"uint32_t seed;", r"uint64_t early; \g<0>"), "early"),
        (("run.h", r"uint32_t seed;", r"\g<0> uint32_t in_padding;"), "in_padding"),
        (("run.h", r"uint64_t timeout_ns", "double timeout_ns"), "timeout_ns"),
        (("run.h", r"timeout_ns", "patience_ns"), "patience_ns"),
        (("pipeline.h", r"size_t input_count, output_count", "size_t output_count, input_count"), "input_count"),
        (("types.h", r"TN_ERROR_FILE,", r"TN_ERROR_EARLY, \g<0>"), "TN_ERROR_FILE"),
        (("device.h", r"TN_HIDE_FP16 = 4", "TN_HIDE_FP16 = 1 << 20"), "TN_HIDE_FP16"),
        (("package.h", r"TN_PACKAGE_BORROW = 2,", ""), "TN_PACKAGE_BORROW"),
        (("stream.h", r"tn_status status, tn_result \*result\)", "tn_status status)"), "on_done"),
        (gains_a_field("run.h", "tn_host_tensor"), "tn_host_tensor"),
        (gains_a_field("unit.h", "tn_unit_info"), "tn_unit_info"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_change_fails_even_among_additions(tmp_path, edit, word):
    assert word in changes_after(tmp_path, *ADDITIONS, edit)


@pytest.mark.parametrize(
    ("recorded", "today", "passes"),
    [
        ("macro TN_A: 16", "macro TN_A: 16\nmacro TN_B: 1", True),
        ("macro TN_A: 16", "macro TN_A: 32", False),
        ("header a.h:", "header b.h:", False),
        ("flag run --a: VALUE x", "flag run --a: -a VALUE x y", True),
        ("flag run --a: VALUE x y", "flag run --a: VALUE x", False),
        ("flag run --a: SWITCH", "flag run --a: VALUE", False),
        ("class E: Error OSError", "class E: Error", False),
        ("function f: x y=0 .a=1", "function f: x y=0 z=0 .b=2 .a=1 **more", True),
        ("function f: x y", "function f: y x", False),
        ("function f: x y=0", "function f: x y=1", False),
        ("function f: x y=0", "function f: x .y=0", False),
        ("function f: x", "function f: x y", False),
        ("function f: x", "function f: x .y", False),
        ("function f: x *rest", "function f: x y=0 *rest", False),
    ],
)
def test_a_name_may_only_gain(recorded, today, passes):
    assert (abi_names.changes(abi_names.parse(recorded), abi_names.parse(today)) == []) == passes


def test_the_first_releases_program_runs(tmp_path):
    graph = "(float[n, 2] x) => (float[n, 2] y) { y = MatMul(x, w) }"
    onnx.save(parse_model(graph, w=np.float32([[1, -3], [2, -4]])), tmp_path / "rows.onnx")
    command = [BUILD / "v1_program", "rows.onnx", BUILD / "libv1_plugin.so"]
    assert run(*command, cwd=tmp_path, env=os.environ | {"TENON_VALIDATE": "1"}) == "all is as it was\n"


def test_it_also_compiles_with_todays_headers():
    run(*abi.compiler(ROOT / "include", BUILD), "-Wall", "-Werror", "-fsyntax-only", *KEPT.glob("*.c"))


def test_every_description_is_tried_in_other_sizes():
    tried = re.findall(r"TRIED\((tn_\w+)", (ROOT / "tests/project/test_api_descriptions.c").read_text())
    text = "".join(path.read_text() for path in (ROOT / "include/tenon").glob("*.h"))
    assert set(re.findall(r"struct (\w+) \{\s*size_t struct_size;", text)) == set(tried)


def test_no_description_ends_in_padding():
    """A field that was added there would not change its size, and would be read from an older program's stack."""
    for name in DESCRIPTIONS:
        kind = headers.type(name)
        last = getattr(kind, kind._fields_[-1][0])
        assert last.offset + last.size == ctypes.sizeof(kind), name
