"""Writes a run's results into docs/operators.md, below the line that marks their start."""

import collections
import textwrap

import onnx
from onnx import helper

from tenon import Model

from .engines import PEER

MARK = "<!-- Everything below is written by tests/conformance. -->"


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell) for cell in line) + " |" for line in lines)


def _title(units):
    return "ONNX Runtime" if units == PEER else f"`{units}`"


def _totals(report):
    count, left_out = len(report["operators"]), report["left_out"]
    newest = max(report["opsets"].values())
    older = [name for name, opset in report["opsets"].items() if opset < newest]
    rows = []
    for units, run in report["runs"].items():
        counts = collections.Counter(run["counts"])
        rows.append([
            _title(units), run["device"], f"{counts['passed']} ({counts['passed'] / count:.1%})",
            sum(run["results"][name]["outcome"] == "passed" for name in older), counts["refused"], counts["imprecise"],
            counts["erratum"], counts["wrong"], counts["failed"] + counts["crashed"],
        ])  # fmt: skip
    header = [
        "On", "Device", "Passed", f"Before opset {newest}", "Refused", "Too fine", "Disputed", "Other misses",
        "Crashed",
    ]  # fmt: skip
    return [
        f"onnx {report['onnx']} has {count + sum(left_out.values())} node tests, of which {count} count. "
        f"{len(older)} of those are from before opset {newest}.\n"
        "They are the fairer comparison, since a runtime that predates an opset refuses all its tests.\n"
        "A disputed test has an expected value that differs between releases of onnx.",
        _table(header, rows),
        _table(["Left out for", "Tests"], sorted(left_out.items(), key=lambda item: -item[1])),
    ]


def _names_with(report, outcomes):
    ours = [run["results"] for units, run in report["runs"].items() if units != PEER]
    return [name for name in report["operators"] if any(results[name]["outcome"] in outcomes for results in ours)]


def _too_fine(report):
    rows = []
    for name in _names_with(report, {"imprecise"}):
        results = [run["results"][name] for run in report["runs"].values()]
        measured = next(result for result in results if "error" in result)
        cells = [f"{result['error']:.1e}" if "error" in result else result["outcome"] for result in results]
        rows.append([f"`{name}`", measured["type"], f"{measured['largest']:.3g}", *cells])
    return [
        "### Tests that ask for more than their type gives",
        "These count as not passed. A figure is the largest absolute error among the elements that miss.",
        _table(["Test", "Type", "Largest value", *map(_title, report["runs"])], rows),
    ]


def _others(report):
    outcomes = {"refused", "erratum", "wrong", "failed", "crashed"}
    rows = []
    for name in _names_with(report, outcomes):
        for units, run in report["runs"].items():
            result = run["results"][name]
            if units != PEER and result["outcome"] in outcomes:
                rows.append([f"`{name}`", _title(units), " ".join(result["detail"].replace("|", "/").split())])
    return ["### Other tests that don't pass", _table(["Test", "On", "Why"], rows)] if rows else []


def _is_supported(schema):
    graph = helper.make_graph([helper.make_node(schema.name, ["x"], ["y"])], "probe", [], [])
    graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1]))
    graph.output.append(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1]))
    opset = helper.make_opsetid("", max(schema.since_version - schema.deprecated, 7))
    with Model(helper.make_model(graph, opset_imports=[opset])) as loaded:
        return all(use.supported for use in loaded.operators)


def _names(title, names):
    return textwrap.fill(f"{title}: {', '.join(names)}.", 120)


def _operators(report):
    schemas = {schema.name: schema for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    missing = {name for name, schema in schemas.items() if not _is_supported(schema)}
    tested = set(report["operators"].values())
    return [
        "## The operators",
        _names("Supported", sorted(tested - missing)),
        _names("Supported, with no node test that counts", sorted(schemas.keys() - tested - missing)),
        _names("Not supported", sorted(missing)),
    ]


def update_page(path, report):
    head = path.read_text().partition(MARK)[0] if path.exists() else ""
    blocks = [MARK, *_totals(report), *_too_fine(report), *_others(report), *_operators(report)]
    path.write_text(head + "\n\n".join(blocks) + "\n")
