"""Turns the benchmark's results into Markdown, a chart and profiles.

Usage: python report.py DIR writes them again from DIR/results.json.
"""

import json
import statistics
import sys
from html import escape
from pathlib import Path

from cases import MIXED, OTHER_KINDS
from processes import Record

CUDA_PEERS = ("graph", "compiled")
VULKAN_PEERS = ("ncnn", "mnn", "webgpu")
TENON_COLUMNS = ("tenon", "tuned")
FP32_COLUMNS = ("default", "shader cores")
BOUNDS = {"model": 1e-4, "fp32": 1e-4, "fp16": 1e-2}
COLOURS = {
    "tenon": "#0072b2",
    "tuned": "#56b4e9",
    "graph": "#999999",
    "compiled": "#e69f00",
    "ncnn": "#009e73",
    "mnn": "#cc79a7",
    "webgpu": "#d55e00",
}
# title -> (Tenon's figure, the peers that are timed in the same way)
COMPARISONS = {"On the device": ("gpu_ms", CUDA_PEERS), "Host to host": ("wall_ms", VULKAN_PEERS)}

Cases = dict[str, Record]


def bound(case: Record, precision: str) -> float:
    """Where PyTorch's own fp16 misses the bound, its error is the bound."""
    return max(BOUNDS[precision], case.get("graph", {}).get("error", 0) if precision == "fp16" else 0)


def check_error(check: Record) -> float:
    return max(float("inf") if output["error"] is None else float(output["error"]) for output in check["outputs"])


def faults(case: Record, units: str) -> list[str]:
    """What Tenon got wrong in this case. A peer's failure is not among them."""
    records = {name: case[name] for name in ("export", *TENON_COLUMNS, *FP32_COLUMNS) if name in case} | case.get(
        "checks", {}
    )
    found = [f"{name}: {record['failure']}" for name, record in records.items() if "failure" in record]
    for name, record in records.items():
        if stray := set(record.get("units", [])) - set(units.split(",")):
            found.append(f"{name}: steps ran on {', '.join(sorted(stray))}")
        if "outputs" in record and check_error(record) > bound(case, record["precision"]):
            found.append(f"{name}: the error is {check_error(record):.3g}, over {bound(case, record['precision']):.3g}")
    return found


def milliseconds(case: Record, column: str, figure: str) -> float | None:
    if column == "fastest peer":
        return min(filter(None, (milliseconds(case, peer, figure) for peer in VULKAN_PEERS)), default=None)
    return case.get(column, {}).get(figure if column in TENON_COLUMNS else "ms")  # type: ignore[no-any-return]


def present(cases: Cases, columns: tuple[str, ...]) -> list[str]:
    return [column for column in columns if any(column in case for case in cases.values())]


def markdown_table(rows: list[list[str]]) -> str:
    ruled = [rows[0], ["---"] + ["---:"] * (len(rows[0]) - 1), *rows[1:]]
    return "".join(f"| {' | '.join(row)} |\n" for row in ruled)


def cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def timing_table(cases: Cases, figure: str, peer_names: tuple[str, ...]) -> str:
    """The other kinds and the mix have means of their own."""
    tables = (cases.keys() - OTHER_KINDS.keys() - MIXED.keys(), OTHER_KINDS, MIXED)
    groups = [{name: case for name, case in cases.items() if name in names} for names in tables]
    return "\n".join(group_table(group, figure, peer_names) for group in groups if group)


def group_table(cases: Cases, figure: str, peer_names: tuple[str, ...]) -> str:
    ours, peers = present(cases, TENON_COLUMNS), present(cases, peer_names)
    rivals = ["fastest peer"] if peers and peer_names == VULKAN_PEERS else peers
    ratios: dict[tuple[str, str], list[float]] = {(our, rival): [] for our in ours for rival in rivals}
    rows = [["Case", *ours, *peers, *(f"{our} / {rival}" for our, rival in ratios)]]
    for name, case in cases.items():
        rows.append([name, *(cell(milliseconds(case, column, figure), ".3f") for column in ours + peers)])
        for (our, rival), so_far in ratios.items():
            mine, theirs = milliseconds(case, our, figure), milliseconds(case, rival, figure)
            ratio = mine / theirs if mine and theirs else None
            rows[-1].append(cell(ratio, ".2f"))
            so_far += [ratio] if ratio else []
    if ratios:
        means = [mean_cell(values, len(cases)) for values in ratios.values()]
        rows.append(["Geometric mean", *[""] * len(ours + peers), *means])
    return markdown_table(rows)


def fp32_table(cases: Cases) -> str:
    times = {name: [case.get(column, {}).get("gpu_ms") for column in FP32_COLUMNS] for name, case in cases.items()}
    return markdown_table(
        [["Case", *FP32_COLUMNS], *([name, *(cell(ms, ".3f") for ms in times[name])] for name in cases)]
    )


def mean_cell(ratios: list[float], case_count: int) -> str:
    if not ratios:
        return "-"
    share = f" ({len(ratios)} of {case_count} cases)" if len(ratios) < case_count else ""
    return f"**{statistics.geometric_mean(ratios):.2f}**{share}"


def plan_table(cases: Cases) -> str:
    checks = list(dict.fromkeys(name for case in cases.values() for name in case.get("checks", {})))
    errors = [f"{name} error" for name in [*checks, "PyTorch's fp16"]]
    rows = [["Case", *errors, "Dispatches", "Heap, MiB", "Encoding, µs"]]
    for name, case in cases.items():
        ours, done = case.get("tenon", {}), case.get("checks", {})
        rows.append(
            [
                name,
                *(f"{check_error(done[check]):.1e}" if "outputs" in done.get(check, {}) else "-" for check in checks),
                cell(case.get("graph", {}).get("error"), ".1e"),
                cell(ours.get("dispatches"), "d"),
                cell(ours["heap_bytes"] / 2**20 if "heap_bytes" in ours else None, ".1f"),
                cell(ours.get("encode_us"), ".0f"),
            ]
        )
    return markdown_table(rows)


def failure_list(cases: Cases, units: str) -> str:
    lines = [f"- **Tenon, {name}**, {fault}\n" for name, case in cases.items() for fault in faults(case, units)]
    for peer in CUDA_PEERS + VULKAN_PEERS:
        causes: dict[str, list[str]] = {}
        for name, case in cases.items():
            if "failure" in case.get(peer, {}):
                causes.setdefault(case[peer]["failure"], []).append(name)
        lines += [f"- {peer} on {', '.join(names)}: {cause}\n" for cause, names in causes.items()]
    return "".join(lines)


def device_name(cases: Cases) -> str:
    runs = [run for case in cases.values() for run in (case.get("tenon", {}), *case.get("checks", {}).values())]
    return next((f"{run['device']} ({run['driver']})" for run in runs if "device" in run), "No device")


def markdown(results: Record) -> str:
    cases = results["cases"]
    sections = [f"{device_name(cases)}; fp16; median milliseconds.\n"]
    sections += [f"### {title}\n\n{timing_table(cases, *how)}" for title, how in COMPARISONS.items()]
    if present(cases, FP32_COLUMNS):
        sections.append(f"### In fp32, on the device\n\n{fp32_table(cases)}")
    sections.append(f"### Accuracy against PyTorch in fp32, and the plan\n\n{plan_table(cases)}")
    if failures := failure_list(cases, results["units"]):
        sections.append(f"### Failures\n\n{failures}")
    return "\n".join(sections)


def chart(cases: Cases) -> str:
    """A panel for each comparison. A case's bars are scaled to its slowest."""
    panel_width, label_width, bar_width, bar_height = 480, 125, 230, 15
    marks, height = [], 0
    for panel, (title, (figure, peers)) in enumerate(COMPARISONS.items()):
        left, y = 16 + panel * panel_width, 66
        marks.append(f'<text x="{left}" y="52" font-weight="bold">{title}, ms</text>')
        for name, case in cases.items():
            times = {column: milliseconds(case, column, figure) for column in present(cases, TENON_COLUMNS + peers)}
            slowest = max(filter(None, times.values()), default=1)
            marks.append(f'<text x="{left}" y="{y + 11}">{escape(name)}</text>')
            for column, ms in times.items():
                x, width = left + label_width, bar_width * (ms or 0) / slowest
                label = f"{ms:.3g} {column}" if ms else f"{column}: no result"
                marks.append(f'<rect x="{x}" y="{y}" width="{width:.1f}" height="13" fill="{COLOURS[column]}"/>')
                marks.append(f'<text x="{x + width + 5:.1f}" y="{y + 11}">{label}</text>')
                y += bar_height
            y += 12
        height = max(height, y)
    heading = escape(f"{device_name(cases)}, fp16. Shorter is faster; each case has its own scale.")
    frame = f'width="{panel_width * len(COMPARISONS) + 16}" height="{height}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="12">',
            f'<rect {frame} fill="white"/><text x="16" y="24">{heading}</text>',
            *marks,
            "</svg>\n",
        ]
    )


def profile(name: str, run: Record) -> str:
    lines = [f"{name}: {run['gpu_ms']:.3f} ms; peaks {run['peaks']}", "   #        us  TFLOP/s     GB/s  roof  step"]
    for index, step in enumerate(run["steps"]):
        rates = f"{step['tflops'] or 0:8.2f} {step['gbytes_per_s'] or 0:8.1f} {step['roofline'] or 0:5.0%}"
        what = f"{step['unit']} {step['kernel']} [{'+'.join(step['operators'])}] {'x'.join(map(str, step['shape']))}"
        lines.append(f"{index:4} {1e3 * step['gpu_ms']:9.1f} {rates}  {what}")
    return "\n".join(lines) + "\n\n"


def write(results: Record, folder: Path) -> None:
    cases = results["cases"]
    runs = {
        f"{name} {column}": case.get(column, {})
        for name, case in cases.items()
        for column in TENON_COLUMNS + FP32_COLUMNS
    }
    texts = {
        "results.json": json.dumps(results, indent=1) + "\n",
        "results.md": markdown(results),
        "results.svg": chart(cases),
        "profiles.txt": "".join(profile(name, run) for name, run in runs.items() if "steps" in run),
    }
    for name, text in texts.items():
        if text:
            draft = folder / f".{name}.partial"
            draft.write_text(text, encoding="utf-8")
            draft.replace(folder / name)


if __name__ == "__main__":
    write(json.loads((Path(sys.argv[1]) / "results.json").read_text()), Path(sys.argv[1]))
