"""The README's program, the demo without a hub, and what the shared library exports."""

import os
import re
import subprocess

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from cli_support import ON_GPU, ROOT, TENON, tenon_json


def test_the_readmes_program_runs_as_it_says(tmp_path):
    readme = (ROOT / "README.md").read_text()
    (tmp_path / "first.c").write_text(re.search(r"```c\n(.*?)```", readme, re.DOTALL)[1])
    command, promised = re.search(r"^(cc first\.c .*?) +# (.*)", readme, re.MULTILINE).groups()
    for name, folder in {"include": ROOT / "include", "demo": ROOT / "demo", "build": TENON.parent}.items():
        (tmp_path / name).symlink_to(folder)
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{promised}\n", "")


def test_the_library_exports_exactly_its_headers():
    headers = "".join(path.read_text() for path in (ROOT / "include/tenon").glob("*.h"))
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", TENON.parent / "libtenon.so"], text=True)
    declared = re.findall(r"^TN_API [^(]*?(\w+)\(", headers, re.MULTILINE)
    assert sorted(line.split()[-1] for line in symbols.splitlines()) == sorted(declared)


def test_the_shipped_model_agrees_with_onnx_runtime_on_the_photograph():
    model, photo = ROOT / "demo/colours.onnx", ROOT / "demo/cat.png"
    pixels = np.asarray(Image.open(photo).convert("RGB"), np.float32).transpose(2, 0, 1)[None] / 255
    shares = onnxruntime.InferenceSession(model).run(None, {"image": pixels})[0][0]
    top = tenon_json("run", model, "-i", photo, "--labels", ROOT / "demo/colours.txt", *ON_GPU)["top"]
    assert top[0]["label"] == "brown"
    assert [each["probability"] for each in top] == pytest.approx(sorted(shares, reverse=True)[:5], abs=1e-4)


def test_the_tests_reach_the_matrix_unit(device):
    """Other tests adapt to the device, so that they pass with an older driver. CI must not have one."""
    assert device.units >= ({"gpu", "matrix"} if os.environ.get("CI") else {"gpu"})


def test_the_docs_link_to_files_that_exist():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert os.path.exists(page.parent / target), f"{page.name} links to {target}"
