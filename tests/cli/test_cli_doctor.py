"""tenon doctor, on the device at hand and on one that a preloaded library spoils."""

import getpass
import json
import re
import signal
import socket

import pytest

from support import ROOT
from support.command import assert_refused, run_program, save_model, tenon, tenon_json

# The device's first result is wrong. Then it compiles nothing more, or ends the process.
SPOILER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <tenon/tenon.h>
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
static int is_spoilt;
tn_status tn_run(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result) {
  tn_status status = REAL(tn_run)(pipeline, desc, result);
  is_spoilt |= tn_result_units(*result) != TN_UNIT_CPU;
  if (tn_result_units(*result) != TN_UNIT_CPU) ((float *)tn_result_output(*result, 0)->data)[54] += 0.01F;
  return status;
}
tn_status tn_compile(tn_device *device, tn_graph *graph, const tn_compile_desc *desc, tn_pipeline **pipeline) {
  int fails = is_spoilt && desc->units != TN_UNIT_CPU;
  if (fails && getenv("ENDS")) raise(SIGKILL);
  return REAL(tn_compile)(fails ? NULL : device, graph, desc, pipeline);
}
"""
KERNELS = [
    *(
        "^map",
        "^reduce",
        "^stencil",
        "^softmax",
        "^normalize",
        "^scan",
        "^sort",
        "scatter",
        "^suppress",
        "^direct conv",
    ),
    *(
        "loop in one workgroup",
        r"^matmul.*tile \d+x\d+x\d+$",
        r"^conv.*tile \d+x\d+x\d+$",
        "^int8 matmul",
        "^attention",
    ),
]
MATRIX_KERNELS = ["^matmul.*subgroups", "^conv.*halo", "^conv.*ahead", "^2xfp16 matmul", "^attention"]


def test_it_tries_every_kind_of_kernel_and_its_report_describes_the_device(tmp_path):
    printed = tenon_json("doctor", cwd=tmp_path)
    (path,) = tmp_path.iterdir()
    assert re.fullmatch(r"tenon-[a-z0-9-]+\.json", path.name)
    report = json.loads(path.read_text())
    assert report == printed
    assert report["stopped_in"] is None
    assert [test for test in report["tests"] if test["result"] == "failed"] == []
    assert [test for test in report["tests"] if (test["unit"], test["result"]) == ("gpu", "skipped")] == []
    for unit, kinds in (("gpu", KERNELS), ("matrix", MATRIX_KERNELS)):
        tests = [test for test in report["tests"] if (test["unit"], test["result"]) == (unit, "passed")]
        kernels = "\n".join(kernel for test in tests for kernel in test["kernels"])
        assert [kind for kind in kinds if not re.search(kind, kernels, re.M)] == []

    assert " ".join(report) == "name driver capabilities kind memory_bytes system tenon tests stopped_in"
    assert not {getpass.getuser(), socket.gethostname()} & set(re.findall(r"[\w.-]+", path.read_text()))
    assert "/" not in path.read_text().replace(report["name"], "").replace(report["driver"], "")
    model = save_model(tmp_path / "m.onnx", "(float[8] x) => (float[8] y) { y = Neg(x) }")
    assert (
        tenon_json("compile", model, "-o", tmp_path / "m.tenon", "--for", path)["package"]["device"] == report["name"]
    )


def test_a_device_with_only_the_required_features_fails_nothing(tmp_path):
    tests = tenon_json("doctor", "-o", tmp_path / "r.json", environment={"TENON_HIDE": "all"})["tests"]
    results = {test["name"]: test["result"] for test in tests}
    assert (results["product"], results["sort"]) == ("passed", "skipped")


@pytest.fixture(scope="module")
def spoiler(tmp_path_factory):
    path = tmp_path_factory.mktemp("spoiler") / "spoiler.so"
    run_program("cc", "-shared", "-fPIC", "-I", ROOT / "include", "-x", "c", "-", "-o", path, input=SPOILER)
    return {"LD_PRELOAD": str(path)}


def test_a_wrong_result_and_a_failure_are_reported_and_a_missing_feature_is_no_pass(spoiler, tmp_path):
    done = tenon("doctor", "-o", tmp_path / "r.json", status=1, environment=spoiler | {"TENON_HIDE": "fp64"})
    wrong, failed, _, skipped, *_ = json.loads((tmp_path / "r.json").read_text())["tests"]
    assert (wrong["result"], failed["result"], skipped["result"]) == ("failed", "failed", "skipped")
    assert wrong["cause"].startswith("[1, 1] is")
    assert "NULL" in failed["cause"]
    assert ": 0 passed" in done.stdout


def test_the_report_outlives_the_process(spoiler, tmp_path):
    tenon("doctor", "-o", tmp_path / "r.json", status=-signal.SIGKILL, environment=spoiler | {"ENDS": "1"})
    report = json.loads((tmp_path / "r.json").read_text())
    assert (len(report["tests"]), report["stopped_in"]) == (1, "infinities and NaN on gpu")


def test_without_a_gpu_it_says_why(tmp_path):
    environment = {"VK_DRIVER_FILES": "/none", "VK_ICD_FILENAMES": "/none"}
    assert_refused(["doctor"], "no gpu unit", status=3, environment=environment, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []
