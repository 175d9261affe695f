"""Compares today's headers with the record of the binary interface, tests/project/libtenon.abi.

    python scripts/abi.py                  says what has been removed or changed
    python scripts/abi.py --record         if nothing has, adds what is new to the record
    python scripts/abi.py --record-break   records a break too, once CHANGELOG.md has its upgrade step

The binary interface is read from a stand-in for the library: an empty body for each function in the headers, compiled
with debug information. So it holds public types alone, and needs no second build.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
RECORD = ROOT / "tests/project/libtenon.abi"

# Tenon allocates these, and never in an array, so they may gain fields at their end as descriptions may.
GROWING = re.compile(
    r"tn_(?!unit_)\w+_info|tn_(binding|candidate|kernel_binding|layer|layer_option|node|obstacle|operator_use"
    r"|quantized_layer|step|vulkan_feature|vulkan_features)"
)
_ABIDW = ["--no-architecture", "--no-comp-dir-path", "--no-corpus-path", "--no-elf-needed", "--no-parameter-names"]
_ABIDW += ["--no-show-locs", "--no-write-default-sizes", "--type-id-style", "hash"]
_SAME_EVERYWHERE = ["access", "binding", "language", "mangled-name", "visibility"]


def compiler(include: Path, build: Path) -> list[str]:
    vulkan = re.findall(r"^VULKAN_INCLUDE_DIR:\w+=(.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[0]
    return [os.environ.get("CC", "cc"), "-std=c11", f"-I{include}", f"-idirafter{vulkan}"]


def _stand_in(include: Path) -> str:
    """Each type also gets a function, since some, such as the enumerations of flags, are in no signature.

    The macros that are numbers, which programs have compiled in, become an enumeration.
    """
    headers = sorted(include.glob("tenon/*.h"))
    text = re.sub(r"//.*", "", "".join(path.read_text() for path in headers))
    functions = re.findall(r"^TN_(?:API|UNIT_EXPORT) ([^;]*);", text, re.MULTILINE)
    functions += [f"void type_{name}({name} *value)" for name in re.findall(r"^\}? ?(?:.*\} )?(tn_\w+);", text, re.M)]
    numbers = re.findall(r"^#define (TN_\w+) \(?-?\d+\)?\s*$", text, re.MULTILINE)
    macros = ", ".join(f"macro_{name} = {name}" for name in numbers)
    functions.append("void macros(enum macros value)")
    lines = [f"#include <tenon/{path.name}>" for path in headers] + [f"enum macros {{ {macros} }};"]
    return "\n".join(lines + [f"{function} {{ __builtin_trap(); }}" for function in functions])


def _tool(name: str) -> str:
    if not (path := shutil.which(name)):
        raise FileNotFoundError(f"{name} was not found. Install libabigail's tools, as `scripts/setup test` does.")
    return path


def read_abi(include: Path, build: Path) -> ElementTree.Element:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "api.c").write_text(_stand_in(include))
        command = [*compiler(include, build), "-gdwarf-4", "-shared", "-fPIC", "api.c", "-o", "api.so"]
        subprocess.run(command, cwd=folder, check=True)
        abi = ElementTree.fromstring(subprocess.check_output([_tool("abidw"), *_ABIDW, "api.so"], cwd=folder))
    for enum in abi.iter("enum-decl"):
        if enum.attrib["name"].startswith("Vk"):  # their values grow with Vulkan's headers
            enum[:] = enum.findall("underlying-type")
    for element in abi.iter():
        for name in _SAME_EVERYWHERE:
            element.attrib.pop(name, None)
    return abi


def _by_name(abi: ElementTree.Element, tag: str) -> dict[str, ElementTree.Element]:
    return {element.attrib["name"]: element for element in abi.iter(tag) if len(element)}


def _is_description(struct: ElementTree.Element) -> bool:
    return struct[0][0].attrib["name"] == "struct_size"


def _drop_additions(abi: ElementTree.Element, record: ElementTree.Element) -> None:
    """abidiff's own way to allow a field at the end would hide other changes to that struct too."""
    enums, structs = _by_name(abi, "enum-decl"), _by_name(abi, "class-decl")
    for name, old in _by_name(record, "enum-decl").items():
        if name in enums:
            known = {member.get("name") for member in old}
            enums[name][:] = [member for member in enums[name] if member.get("name") in known]
    for name, old in _by_name(record, "class-decl").items():
        if name in structs and len(structs[name]) > len(old) and (_is_description(old) or GROWING.fullmatch(name)):
            del structs[name][len(old) :]
            structs[name].set("size-in-bits", old.attrib["size-in-bits"])


def _text(abi: ElementTree.Element) -> str:
    """A line for each function, field and enumerator. libabigail knows the format by a space after the first word."""
    for element in abi.iter():
        is_list = element.tag not in ("function-decl", "function-type", "data-member")
        element.text = "\n" if is_list and len(element) else None
        element.tail = None if element.tag in ("parameter", "return", "var-decl") else "\n"
    return ElementTree.tostring(abi, "unicode").replace(" />", "/>")


def abi_changes(abi: ElementTree.Element) -> str:
    """abidiff's report of all but additions; empty if there is nothing else. It changes `abi`."""
    _drop_additions(abi, ElementTree.parse(RECORD).getroot())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "today.abi").write_text(_text(abi))
        flags = ["--harmless", "--no-added-syms", "--no-default-suppression"]  # a renamed field counts as harmless
        done = subprocess.run([_tool("abidiff"), *flags, RECORD, f"{folder}/today.abi"], capture_output=True, text=True)
    return f"abidiff gave {done.returncode}:\n{done.stdout}{done.stderr}" if done.returncode else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--record-break", action="store_true")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    given = parser.parse_args()
    abi = read_abi(ROOT / "include", given.build)
    text = _text(abi)
    print(changes := abi_changes(abi), end="")
    if changes and not given.record_break:
        sys.exit("Undo this break, or give its upgrade step in CHANGELOG.md and run scripts/abi.py --record-break.")
    if given.record or given.record_break:
        RECORD.write_text(text)


if __name__ == "__main__":
    main()
