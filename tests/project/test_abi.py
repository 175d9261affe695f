"""What has been released stays as it is, and the check that says so tells a change from an addition."""

import re
import shutil
import subprocess
import sys

import pytest

from support import BUILD, ROOT

sys.path.insert(0, str(ROOT / "scripts"))
import abi

HEADERS = re.sub(r"//.*", "", "".join(path.read_text() for path in (ROOT / "include/tenon").glob("*.h")))
# Each description, and its last field.
DESCRIPTIONS = dict(re.findall(r"struct (\w+) \{\s*size_t struct_size;[^}]*?(\w+)(?:\[\w+\])?;\s*\}", HEADERS))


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
    ("types.h", r"#define TN_MAX_RANK", r"#define TN_LATER 1\n\g<0>"),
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
        (("package.h", r"TN_PACKAGE_ALIGNMENT 64", "TN_PACKAGE_ALIGNMENT 128"), "TN_PACKAGE_ALIGNMENT"),
        (gains_a_field("run.h", "tn_host_tensor"), "tn_host_tensor"),
        (gains_a_field("unit.h", "tn_unit_info"), "tn_unit_info"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_change_fails_even_among_additions(tmp_path, edit, word):
    assert word in changes_after(tmp_path, *ADDITIONS, edit)


def test_a_break_is_recorded_only_when_asked(tmp_path):
    shutil.copytree(ROOT / "include", tmp_path / "include")
    script, record = (tmp_path / path.relative_to(ROOT) for path in (ROOT / "scripts/abi.py", abi.RECORD))
    script.parent.mkdir()
    record.parent.mkdir(parents=True)
    shutil.copy(abi.__file__, script)
    record.write_text(older := abi.RECORD.read_text().replace("timeout_ns", "patience_ns"))
    command = [sys.executable, script, "--build", BUILD]
    refused = subprocess.run([*command, "--record"], capture_output=True, text=True)
    assert (refused.returncode, record.read_text()) == (1, older)
    assert "CHANGELOG.md" in refused.stderr
    assert "patience_ns" in run(*command, "--record-break")
    assert run(*command) == ""


def test_every_description_is_tried_in_other_sizes():
    tried = re.findall(r"TRIED\((tn_\w+)", (ROOT / "tests/project/test_api_descriptions.c").read_text())
    assert set(re.findall(r"struct (\w+) \{\s*size_t struct_size;", HEADERS)) == set(tried) == set(DESCRIPTIONS)


def test_no_description_ends_in_padding():
    """A field that was added there would not change its size, and would be read from an older program's stack."""
    lines = [f"#include <tenon/{path.name}>" for path in (ROOT / "include/tenon").glob("*.h")]
    for name, last in DESCRIPTIONS.items():
        lines += [f'_Static_assert(offsetof({name}, {last}) + sizeof(({name} *)0)->{last} == sizeof({name}), "");']
    run(*abi.compiler(ROOT / "include", BUILD), "-fsyntax-only", "-xc", "-", input="\n".join(lines))
