"""Runs the code in the pages on graphs and on Python."""

import os
import re
import subprocess

from support.abi import LIBRARY, ROOT


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return found


def test_the_c_program_prints_what_it_says(tmp_path):
    (source,) = blocks("graphs.md", "c")
    flags = ["-std=c11", "-Wall", "-Werror", "-I", ROOT / "include", f"-Wl,-rpath,{LIBRARY.parent}"]
    command = [os.environ.get("CC", "cc"), *flags, "-xc", "-", "-xnone", LIBRARY, "-o", tmp_path / "roots"]
    subprocess.run(command, input=source, text=True, check=True)
    assert subprocess.check_output(tmp_path / "roots", text=True) == re.search(r"; // (1\..*\n)", source)[1]


def test_the_python_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec("".join(blocks("python.md", "python")), {})
