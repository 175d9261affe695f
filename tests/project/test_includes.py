"""Keeps each folder's includes to the layers below it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# What each folder of src/ may include, besides itself and the public headers.
LAYERS = {
    "base": set(),
    "ir": {"base"},
    "frontend/onnx": {"base", "ir"},
    "plan": {"base", "ir"},
    "compiler": {"base", "ir", "plan"},
    "units/cpu/portable": {"base", "ir", "plan"},
    "units/cpu/fast": {"base", "ir", "plan", "units/cpu/portable"},
    "units/vulkan": {"base", "ir", "plan"},
}
UPPER = {"runtime", "frontend/builder", "formats", "tools"}
LAYERS |= {layer: {*LAYERS, *UPPER} for layer in UPPER}
CLIENTS = ["include", "cli", "examples"]
COMMON = "base/common/"  # clients link it too
SYSTEM_HEADERS = re.compile(r"(sys/.*|unistd|pthread|dlfcn|fcntl|dirent|sched|windows)\.h")


def includes(folder):
    """(file, header) for each include under the folder."""
    files = sorted(path for path in (ROOT / folder).rglob("*") if path.suffix in {".c", ".h"})
    assert files, f"{folder} has no sources"
    pattern = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
    return [(path.relative_to(ROOT), header) for path in files for header in pattern.findall(path.read_text())]


def layer_of(path):
    """The layer that holds a path from the root, or None."""
    return next((layer for layer in LAYERS if path.is_relative_to(Path("src", layer))), None)


def resolve(file, header):
    """The path of one of the project's private headers, or None."""
    found = ((ROOT / base / header).resolve() for base in (file.parent, "src"))
    return next((path.relative_to(ROOT) for path in found if path.is_file()), None)


def layer_included(file, header):
    path = resolve(file, header)
    return path and layer_of(path)


def test_every_source_is_in_a_layer():
    assert [file for file, _ in includes("src") if layer_of(file) is None] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_those_below_it(layer):
    allowed = LAYERS[layer] | {layer, None}
    assert [pair for pair in includes(f"src/{layer}") if layer_included(*pair) not in allowed] == []


@pytest.mark.parametrize("folder", CLIENTS)
def test_a_client_includes_only_public_headers(folder):
    assert [pair for pair in includes(folder) if layer_included(*pair) and not pair[1].startswith(COMMON)] == []


def test_what_clients_share_with_the_library_stands_alone():
    assert [
        pair for pair in includes(f"src/{COMMON}") if layer_included(*pair) and not pair[1].startswith(COMMON)
    ] == []


def test_only_base_touches_the_operating_system():
    found = {layer_of(file) for file, header in includes("src") if SYSTEM_HEADERS.fullmatch(header)}
    assert found == {"base"}


def test_only_the_vulkan_unit_and_the_runtime_know_vulkan():
    found = {layer_of(file) for file, header in includes("src") if "vulkan" in header}
    assert found <= {"units/vulkan", *UPPER}
    assert {file.name for file, header in includes("include") if header.startswith("vulkan/")} == {"vulkan.h"}


def test_the_builders_internals_stay_in_ir():
    assert {layer_of(file) for file, header in includes("src") if header == "ir/node.h"} == {"ir"}
