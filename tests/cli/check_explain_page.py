#!/usr/bin/env python3
"""Opens the page of `tenon explain --html` in Chromium, and checks what it draws and what a click shows.

It needs a browser, which the test suite does not install.
Usage: PYTHONPATH=python:tests python tests/cli/check_explain_page.py [--screenshot PNG]
"""

import argparse
import html
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import onnx

from support.command import tenon_json
from support.placement import save_mixed

HOSTILE_NAME = '</script><img src=x onerror="document.title=1">&amp;'

# Added to a copy of the page. It leaves what it saw in an attribute.
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const click = element => {
  element.dispatchEvent(new MouseEvent("click"));
  return document.getElementById("details").innerText;
};
document.body.dataset.seen = JSON.stringify({
  title: document.title,
  images: document.images.length,
  requests: performance.getEntriesByType("resource").length,
  edges: all("#graph path").length,
  boxes: all("#graph rect").map(box => ({ fill: getComputedStyle(box).fill, shows: click(box) })),
  bars: all("#timeline rect").map(bar => ({ x: bar.getBoundingClientRect().x, shows: click(bar) })),
});
</script>"""


def browse(browser, page, *flags):
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium won't start as root without it
    command = [browser, "--headless", "--disable-gpu", f"--user-data-dir={page.parent / 'profile'}", *offline, *as_root]
    return subprocess.run([*command, *flags, page.as_uri()], capture_output=True, text=True, timeout=120, check=True)


def check(seen, report):
    layers, steps = report["layers"], report["steps"]
    assert (seen["title"], seen["images"], seen["requests"]) == (report["model"], 0, 0)
    assert seen["edges"] == sum(len(layer["sources"]) for layer in layers)
    colours = {(layer["unit"], box["fill"]) for layer, box in zip(layers, seen["boxes"], strict=True)}
    assert len(colours) == len(dict(colours)) == len({fill for _, fill in colours}) == 2, colours
    for layer, box in zip(layers, seen["boxes"], strict=True):
        assert layer["name"] in box["shows"]
        assert all(option["fix"] in box["shows"] for option in layer["options"].values() if option["fix"])
    assert all(step["kernel"] in bar["shows"] for step, bar in zip(steps, seen["bars"], strict=True))
    starts = [bar["x"] for bar in seen["bars"]]
    assert starts == sorted(starts)
    assert starts[-1] > starts[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--browser", default="chromium")
    parser.add_argument("--screenshot", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path, page, probed = save_mixed(Path(scratch)), Path(scratch, "page.html"), Path(scratch, "probed.html")
        model = onnx.load(path)
        model.graph.node[1].name = HOSTILE_NAME
        onnx.save(model, path)
        report = tenon_json("explain", path, "--pin", "op:MatMul=gpu", "--html", page)
        probed.write_text(page.read_text().replace("</body>", f"{PROBE}</body>"))
        shown = browse(given.browser, probed, "--dump-dom").stdout
        check(json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', shown)[1])), report)
        if given.screenshot:
            browse(given.browser, page, f"--screenshot={given.screenshot.resolve()}", "--window-size=1280,900")
    print(f"The page shows {len(report['layers'])} layers and {len(report['steps'])} steps as it should.")


if __name__ == "__main__":
    main()
