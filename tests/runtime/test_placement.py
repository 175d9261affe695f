"""Placement, pins, split plans and their reports, through the command."""

import json
import re

import numpy as np
import onnx
import pytest

from support.command import assert_refused, parse_model, save_model, tenon, tenon_json
from support.nodes import noise
from support.placement import assert_runs_right, save_mixed, save_perceptron, units_by_layer

PRODUCTS_ON_GPU = ("--pin", "op:MatMul=gpu")


@pytest.fixture(scope="module", autouse=True)
def _shader_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENON_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def test_a_perceptron_stays_on_the_cpu(tmp_path):
    report = tenon_json("explain", save_perceptron(tmp_path))
    assert report["units"] == ["cpu"]
    assert report["shares"] == {"cpu": {"layers": 1, "time": pytest.approx(1)}}
    assert [plan["units"] for plan in report["candidates"]] == [["cpu"], ["gpu"]]


def test_a_layer_that_only_the_cpu_can_run_splits_the_model(tmp_path):
    model = save_mixed(tmp_path)
    assert_runs_right(model, *PRODUCTS_ON_GPU)
    report = tenon_json("explain", model, *PRODUCTS_ON_GPU, "--layers")
    assert {name: units_by_layer(report)[name] for name in ("p", "sine", "y")} == {
        "p": "gpu",
        "sine": "cpu",
        "y": "gpu",
    }
    copies = [step for step in report["steps"] if step["copy"]]
    assert [step["kernel"] for step in copies] == ["copy to the device", "copy to the host"] * 2
    assert (copies[0]["bytes"], copies[-1]["bytes"]) == (4 * 16 * 4, 4 * 8 * 4)
    assert report["host_waits"] == 1
    assert all(step["ms"] >= 0 for step in report["steps"])
    (sine,) = (layer for layer in report["layers"] if layer["name"] == "sine_layer")
    assert "fp64" in sine["options"]["gpu"]["cause"]
    assert sine["options"]["gpu"]["fix"] == "give it fp32 tensors"
    assert "copy to the host" in tenon("explain", model, *PRODUCTS_ON_GPU).stdout


def test_values_skip_segments_and_outputs_are_read_again(tmp_path):
    model = save_model(
        tmp_path / "m.onnx",
        """(float[4, 16] x) => (float[4, 16] b, float[4, 16] e, float[4, 16] again, float[4, 16] same, float[16] k) {
            a = Add(x, w) b = Tanh(a) c = Mul(b, x) d = Sub(c, a) e = Add(d, b)
            again = Identity(b) same = Identity(x) k = Neg(w)
        }""",
        w=noise(16),
    )
    pins = ("--pin", "*=gpu", "--pin", "b_layer=cpu", "--pin", "d_l?yer=cpu")
    assert_runs_right(model, *pins)
    units = units_by_layer(tenon_json("explain", model, *pins))
    assert [units[name] for name in "abcde"] == ["gpu", "cpu", "gpu", "cpu", "gpu"]


def test_a_bad_index_in_a_segment_names_its_layer(tmp_path):
    graph = "(int64[2] x) => (float[2] y) { picked = Gather(w, x) y = Neg(picked) }"
    model = save_model(tmp_path / "m.onnx", graph, w=noise(5))
    np.save(tmp_path / "x.npy", np.array([1, 9]))
    for first, second in (("gpu", "cpu"), ("cpu", "gpu")):
        pins = ("--pin", f"picked_layer={first}", "--pin", f"y_layer={second}")
        assert_refused(["run", model, "-i", tmp_path / "x.npy", *pins], "picked_layer")


def test_measuring_keeps_the_fastest_plan_and_caches_it(tmp_path):
    command = ("explain", save_perceptron(tmp_path), "--placement", "measure", "--budget", 300)
    first, second = tenon_json(*command), tenon_json(*command)
    fastest = min(first["candidates"], key=lambda plan: plan["measured_ms"])
    assert [plan["chosen"] for plan in first["candidates"]] == [plan is fastest for plan in first["candidates"]]
    assert all(layer["options"]["cpu"]["measured"] for layer in first["layers"])
    assert all(layer["options"]["gpu"]["measured"] for layer in first["layers"])
    assert (first["decision"], second["decision"]) == (
        "it was measured fastest",
        "it was measured fastest by an earlier compile",
    )
    assert (second["candidates"], second["layers"]) == (first["candidates"], first["layers"])


def test_nothing_is_timed_by_estimate_or_beyond_the_budget(tmp_path):
    graph = "(float[1024, 1024] x) => (float[1024, 1024] y) { y = MatMul(x, x) }"
    model = save_model(tmp_path / "m.onnx", graph)
    for flags in (("--placement", "estimate"), ("--placement", "measure", "--budget", 1)):
        report = tenon_json("explain", model, *flags)
        assert [plan["measured_ms"] for plan in report["candidates"]] == [None, None]
        assert "cost model" in report["decision"]
    assert any("budget" in plan["note"] for plan in report["candidates"])


def test_inputs_that_will_not_run_leave_it_to_the_cost_model(tmp_path):
    graph = "(int64[2] x) => (float[2] y) { shifted = Sub(x, far) y = Gather(w, shifted) }"
    model = save_model(tmp_path / "m.onnx", graph, w=noise(5), far=np.array(100))
    assert "made-up inputs" in tenon_json("explain", model, "--placement", "measure")["decision"]
    assert_runs_right(model, "--placement", "measure", x=np.array([101, 104]))


def test_a_pin_chooses_between_the_devices_units(tmp_path):
    flags = ("--precision", "fp16", "--units", "gpu,matrix", "--pin", "p_layer=gpu", "--pin", "y_layer=matrix")
    model = save_perceptron(tmp_path)
    assert units_by_layer(tenon_json("explain", model, *flags)) == {"p": "gpu", "h": "gpu", "a": "gpu", "y": "matrix"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--units", "tpu"], ["tpu"]),
        (["--units", "npu"], ["npu", "--plugin"]),
        (["--pin", "p_layer=tpu"], ["tpu", "not a unit"]),
        (["--pin", "p_layer"], ["LAYERS=UNIT"]),
        (["--pin", "nothing*=cpu"], ['"nothing*"', "matches no layer"]),
        (["--pin", "p_layer=npu"], ['"p_layer"', "not present"]),
        (["--pin", "p_layer=cpu", "--units", "gpu"], ['"p_layer"', "not allowed"]),
        (["--pin", "s*=gpu"], ['"s*"', "sine_layer", "fp64", "give it fp32 tensors"]),
        (["--pin", "p_layer=matrix"], ['"p_layer"', "takes fp16", "use the fp16 precision"]),
        (["--units", "gpu"], ["sine_layer", "fp64", "Allow the cpu unit"]),
        (["--placement", "guess"], ["guess", "measure"]),
        (["--precision", "int8"], ["tenon quantize"]),
    ],
    ids=lambda words: " ".join(words),
)
def test_what_cant_be_honoured_is_named(tmp_path, flags, words):
    assert_refused(["explain", save_mixed(tmp_path), *flags], *words, environment={"TENON_HIDE": "bf16"})


def test_a_pin_on_a_folded_layer_is_refused(tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[3] x) => (float[3] y) { k = Neg(w) y = Add(x, k) }", w=noise(3))
    assert_refused(["explain", model, "--pin", "k_layer=gpu"], '"k_layer"', "folded")


def test_a_graph_with_a_loop_stays_whole(tmp_path):
    graph = """(float[3] x, int64 n) => (float[3] y) {
        a = Neg(x)
        b = Loop(n, , a) <body = body (int64 i, bool go, float[3] v) => (bool on, float[3] w) {
            on = Identity(go) w = Tanh(v) }>
        y = Abs(b)
    }"""
    model = save_model(tmp_path / "m.onnx", graph)
    assert tenon_json("explain", model, "--pin", "a_layer=gpu")["units"] == ["gpu"]
    assert_refused(["explain", model, "--pin", "a_layer=gpu", "--pin", "y_layer=cpu"], '"y_layer"', "one side")


def test_demanding_one_unit_lists_every_obstacle(tmp_path):
    chain = " ".join(f"s{i + 1} = Sin(s{i})" for i in range(12))
    model = save_model(tmp_path / "m.onnx", f"(double[3] s0) => (double[3] s12) {{ {chain} }}")
    *listed, summary = tenon("explain", model, "--units", "gpu", "--layers", status=2).stderr.splitlines()
    assert [re.search(r'"(\w+)_layer".*fp64.*To fix it, give it fp32', line)[1] for line in listed] == [
        f"s{i + 1}" for i in range(12)
    ]
    assert "and 4 more" in summary


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    model = parse_model("(float[3] x) => (float[3] y) { a = Neg(x) y = Abs(a) }")
    model.graph.node[0].name = name = '</script><!--<img src="x">'
    onnx.save(model, tmp_path / "m.onnx")
    tenon("explain", tmp_path / "m.onnx", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count("</script>") == 2
    assert re.findall(r"<img|<link|<!--|https?:|@import", page) == []
    report = json.loads(re.search(r'id="report">(.*?)</script>', page, re.DOTALL)[1])
    assert [(layer["name"], layer["sources"]) for layer in report["layers"]] == [(name, []), ("y_layer", [0])]


def test_the_matrix_says_where_and_how_each_cell_ran(tmp_path):
    models = [save_perceptron(tmp_path), save_model(tmp_path / "m.onnx", "(float[3] x) => (float[3] y) { y = Neg(x) }")]
    cells = tenon_json("bench", "--matrix", *models, "--runs", 2)["cells"]
    assert [(cell["model"], cell["precision"], cell["allowed"]) for cell in cells] == [
        (str(model), precision, units)
        for model in models
        for precision in ("fp32", "fp16")
        for units in ("cpu", "cpu,gpu", "all")
    ]
    for cell in cells:
        assert (list(cell["shares"]), cell["computed_in"], cell["error"]) == (["cpu"], "fp32", 0)
        assert cell["wall_ms"] > 0
    (half,) = tenon_json("bench", "--matrix", models[0], "--units", "gpu", "--precision", "fp16", "--runs", 2)["cells"]
    assert (list(half["shares"]), half["computed_in"]) == (["gpu"], "fp16")
    assert 1e-5 < half["error"] < 1e-2
    table = tenon("bench", "--matrix", models[0], "--precision", "fp16", "--runs", 2).stdout
    assert "in fp32" in table
    assert "cpu 100%" in table
    assert_refused(["bench", *models], "--matrix")


def test_the_stages_of_a_size_from_data_stay_on_one_unit(tmp_path):
    graph = "(float[4, 16] x) => (int64[2, n] y) { a = MatMul(x, w) b = Relu(a) y = NonZero(b) }"
    model = save_model(tmp_path / "m.onnx", graph, w=noise(16, 8))
    report = tenon_json("explain", model, "--placement", "measure", "--units", "cpu,gpu")
    assert (len(report["units"]), report["host_waits"], len(report["candidates"])) == (1, 1, 1)
    assert_runs_right(model, tolerance=0)


def test_a_dimension_goes_to_the_models_that_have_it(tmp_path):
    open_model = save_model(tmp_path / "m.onnx", "(float[n] x) => (float[n] y) { y = Neg(x) }")
    command = ["bench", "--matrix", save_perceptron(tmp_path), open_model, "--units", "cpu", "--precision", "fp32"]
    assert len(tenon_json(*command, "--dim", "n=3", "--runs", 1)["cells"]) == 2
    assert_refused([*command, "--dim", "n=3", "--dim", "k=3"], '"k"')


def test_a_trial_may_fault_on_the_device_just_in_time(device):
    graph = "(int64[n] x) => (float[n] y) { shifted = Sub(x, far) y = Gather(w, shifted) }"
    model = parse_model(graph, w=np.arange(5, dtype=np.float32), far=np.array(100))
    # The pin leaves only plans whose gather is on the device.
    with device.compile(model, just_in_time=True, placement="measure", pins={"y_layer": "gpu"}) as pipeline:
        np.testing.assert_array_equal(pipeline.run([np.array([101, 104])])[0], [1, 4])
