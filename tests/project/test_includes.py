"""Keeps each folder's includes to the layers below it."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# Each folder of src/, and the layers that it rests on. It may include those, and all that they may.
RESTS_ON = {
    "base": [],
    "ir": ["base"],
    "frontend/onnx": ["ir"],
    "plan": ["ir"],
    "compiler": ["plan"],
    "units": ["plan"],
    "units/cpu/portable": ["units"],
    "units/cpu/fast": ["units/cpu/portable"],
    "units/cpu": ["units/cpu/fast"],
    "units/vulkan": ["units"],
    "units/plugin": ["units"],
    "runtime/objects": ["frontend/onnx", "units/vulkan", "units/plugin"],
    "runtime/pipeline": ["runtime/objects", "compiler", "units/cpu"],
    "runtime/execute": ["runtime/pipeline"],
    "runtime/placement": ["runtime/execute"],
    "runtime/compile": ["runtime/placement"],
    "frontend/builder": ["runtime/pipeline"],
    "formats": ["frontend/builder", "runtime/compile"],
    "generation": ["runtime/execute"],
    "tools": ["runtime/placement"],
}
MOST_FILES = 30
CLIENTS = ["include", "cli", "examples"]
COMMON = "base/common/"  # clients link it too
SYSTEM_HEADERS = re.compile(r"(sys/.*|unistd|pthread|dlfcn|fcntl|dirent|sched|fnmatch|signal|strings|windows)\.h")


def includes(folder):
    """(file, header) for each include under the folder."""
    files = sorted(path for path in (ROOT / folder).rglob("*") if path.suffix in {".c", ".h"})
    assert files, f"{folder} has no sources"
    pattern = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
    return [(path.relative_to(ROOT), header) for path in files for header in pattern.findall(path.read_text())]


def layer_of(path):
    """The layer that holds a path from the root, or None."""
    return max((layer for layer in RESTS_ON if path.is_relative_to(Path("src", layer))), key=len, default=None)


def within_reach(layer):
    return {layer}.union(*map(within_reach, RESTS_ON[layer]))


def resolve(file, header):
    """The path of one of the project's private headers, or None."""
    found = ((ROOT / base / header).resolve() for base in (file.parent, "src"))
    return next((path.relative_to(ROOT) for path in found if path.is_file()), None)


def layer_included(file, header):
    path = resolve(file, header)
    return path and layer_of(path)


def test_every_source_is_in_a_layer():
    assert [file for file, _ in includes("src") if layer_of(file) is None] == []


@pytest.mark.parametrize("layer", RESTS_ON)
def test_a_layer_includes_only_those_below_it(layer):
    own = [pair for pair in includes(f"src/{layer}") if layer_of(pair[0]) == layer]
    assert [pair for pair in own if layer_included(*pair) not in within_reach(layer) | {None}] == []


def test_a_folder_fits_a_screen():
    sources = [path for top in ("src", "cli", "tests") for path in (ROOT / top).rglob("*")]
    stems = {path.with_suffix("") for path in sources if path.suffix in {".c", ".cpp", ".h", ".glsl", ".py"}}
    counts = Counter(stem.parent for stem in stems if stem.parent.name != "operators")
    assert [folder for folder, count in counts.items() if count > MOST_FILES] == []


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
    assert {header for _, header in includes("cli") if SYSTEM_HEADERS.fullmatch(header)} == {"pthread.h"}


def test_only_the_vulkan_unit_and_the_runtime_know_vulkan():
    found = {layer_of(file) for file, header in includes("src") if "vulkan" in header}
    assert found <= {"units/vulkan", "tools", "formats", *(layer for layer in RESTS_ON if layer.startswith("runtime/"))}
    assert {file.name for file, header in includes("include") if header.startswith("vulkan/")} == {"vulkan.h"}


def test_the_builders_internals_stay_in_ir():
    assert {layer_of(file) for file, header in includes("src") if header == "ir/node.h"} == {"ir"}
