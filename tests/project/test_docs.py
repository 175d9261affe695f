"""The manual's code, links and names. docs/contributing.md says what the tag of a fence means."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from docs.pages import PAGES, README, REFERENCE
from docs.stage import set_stage
from support import ROOT
from support.command import TENON, tenon

# A line of shell, or a block of Python, that has one of these patterns is checked but not run.
NOT_RUN = {
    r"^(make|cmake|pip)\b|pkg-config": "builds or installs: see tests/project/test_install.py and scripts/check_wheel",
    r"^scripts/env |^PYTHONPATH=python:tests ": "runs tests, of which the suite has its own share",
    r"^python (-m scripts\.real_models|bench/)": "downloads or exports large models",
    r"^scripts/mesa ": "downloads drivers; scripts/setup runs it for tests/project/test_bench.py",
    r"^python scripts/reference\.py": "writes to the checkout; it runs below with --check",
    r"build/examples/": "takes long, and the example has a test of its own",
    r"libtenon_openvino": "needs OpenVINO: see tests/integrations/test_plugins.py",
    r"torch\.compile\(": "takes the reader's model: see tests/integrations/test_torch_backend.py",
    r"tf2onnx|model\.export\(": "needs TensorFlow: see scripts/check_keras.py",
    r"^python -m tenon\.chat": "waits for a person: see tests/generation/test_generate_clients.py",
    r"import vapoursynth": "needs the installed plug-in: see tests/integrations/test_vapoursynth.py",
    r"ray\.data": "needs Ray: see scripts/check_ray.py",
}
# The blocks of these pages are alternatives, so each has a process of its own.
ALTERNATIVES = {"frameworks.md"}

# The reference's blocks are the headers themselves.
BLOCKS = [block for page in PAGES.values() if page is not REFERENCE for block in page.blocks]
PYTHON, SHELL = ("python", "py"), ("sh", "console")
PRELUDES = ROOT / "tests/project/docs"
CC = [os.environ.get("CC", "cc"), "-std=c11", "-Wall", "-Werror", "-I", ROOT / "include"]


def tagged(*tags):
    return [block for block in BLOCKS if block.tag in tags]


def is_run(code):
    return not any(re.search(pattern, code) for pattern in NOT_RUN)


def is_program(block):
    return block.tag == "c" and "int main(" in block.code


def commands_of(block):
    lines = block.code.replace("\\\n", "").splitlines()
    return [line[2:] for line in lines if line.startswith("$ ")] if block.tag == "console" else lines


def by_page(blocks):
    pages = {}
    for block in blocks:
        pages.setdefault(str(block) if block.page.name in ALTERNATIVES else block.page.name, []).append(block)
    return [pytest.param(blocks, id=name) for name, blocks in pages.items()]


def execute(command, *, may_fail=False, **options):
    environment = os.environ | {
        "PATH": f"{TENON.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
        "TENON_VALIDATE": "1",
    }
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, **options)
    assert may_fail or done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def stage(tmp_path):
    set_stage(tmp_path)
    (tmp_path / "first.c").write_text(next(block.code for block in README.blocks if is_program(block)))
    return tmp_path


@pytest.mark.parametrize("block", [block for block in BLOCKS if is_program(block)], ids=str)
def test_a_program_prints_what_it_says(stage, block):
    (stage / "main.c").write_text(block.code)
    execute([*CC, "main.c", "-Lbuild", "-ltenon", "-Wl,-rpath,build", "-o", "main"], cwd=stage)
    promised = re.findall(r"\bprintf\(.*; +// (.*)", block.code)
    assert promised
    assert execute(["./main"], cwd=stage).stdout.splitlines() == promised


def as_c_file(block):
    """A fragment that includes a private header is a file of the library. Any other ends in statements."""
    place = f'#line {block.line} "{block.page}"\n'
    if '#include "' in block.code:
        return place + block.code
    head = re.match(r"(?:#.*\n|\n|static .*\{\n(?:.*\n)*?\}\n)*", block.code).end()
    page, section = (re.sub(r"\W", "_", name) for name in (block.page.stem, block.section))
    prelude = f'#define PAGE_{page}\n#define UNDER_{section}\n#include "{PRELUDES}/prelude.h"\n'
    return f"{prelude}{place}{block.code[:head]}void fragment(void) {{ {block.code[head:]}}}\n"


@pytest.fixture(scope="module")
def vulkan_headers():
    cache = (TENON.parent / "CMakeCache.txt").read_text()
    return re.search(r"^VULKAN_INCLUDE_DIR:\w+=(.*)", cache, re.MULTILINE)[1]


@pytest.mark.parametrize("block", [block for block in tagged("c") if not is_program(block)], ids=str)
def test_a_fragment_of_c_compiles(block, vulkan_headers):
    flags = ["-Wno-unused", "-fsyntax-only", "-I", ROOT / "src", "-I", vulkan_headers]
    execute([*CC, *flags, "-xc", "-"], input=as_c_file(block))


@pytest.mark.parametrize("block", tagged("glsl"), ids=str)
def test_a_shader_compiles(stage, block):
    source = block.code
    if not source.startswith("#version"):
        head = re.match(r"(?:#extension.*\n)*", source).end()
        source = f"#version 450\n{source[:head]}{(PRELUDES / 'prelude.glsl').read_text()}{source[head:]}"
    (stage / "shader.comp").write_text(source)
    tenon("compile", "texture.onnx", "--glsl", "--portable", "--name", "net", "-o", "net.glsl", cwd=stage)
    compiler = shutil.which("glslang") or "glslangValidator"
    execute([compiler, "--target-env", "vulkan1.2", "-Iinclude", "shader.comp"], cwd=stage)


@pytest.mark.parametrize("blocks", by_page(block for block in tagged(*PYTHON) if is_run(block.code)))
def test_the_python_runs(stage, blocks):
    parts = [(str(b.page), b.line, b.section, b.code.replace("/path/to/", f"{TENON.parent}/")) for b in blocks]
    execute([sys.executable, PRELUDES / "prelude.py"], input=json.dumps(parts), cwd=stage)


@pytest.mark.parametrize("blocks", by_page(block for block in tagged(*SHELL) if any(map(is_run, commands_of(block)))))
def test_the_commands_run(stage, blocks):
    for block in blocks:
        # With bash -e, a failure before && would go unseen.
        script = "".join(f"{line}\n[ $? = 0 ] || exit 1\n" for line in commands_of(block) if line and is_run(line))
        done = execute(["bash", "-c", script], cwd=stage, may_fail=block.tag == "console")
        if block.tag == "console":
            shown = [line for line in block.code.splitlines() if not line.startswith("$ ")]
            assert shown
            assert [line for line in shown if line not in done.stdout + done.stderr] == [], done


def test_what_is_not_run_is_well_formed():
    for block in tagged(*PYTHON):
        compile(block.code, str(block), "exec")
    execute(["bash", "-n"], input="\n".join(line for block in tagged(*SHELL) for line in commands_of(block)))


def test_no_code_is_left_out():
    assert [str(block) for block in BLOCKS if block.tag not in ("c", "glsl", "cmake", "", *PYTHON, *SHELL)] == []
    command = re.compile(r"^(\$|tenon|python|pip|cmake|make|cc) |^(build|scripts)/|\btn_\w+\(.*;", re.MULTILINE)
    assert [str(block) for block in tagged("") if command.search(block.code)] == [], "these need a tag"
    code = [block.code for block in tagged(*PYTHON)] + [line for block in tagged(*SHELL) for line in commands_of(block)]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, each) for each in code)] == []


def test_the_cmake_names_the_installed_targets():
    """tests/project/test_install.py and scripts/check_release build with them."""
    client = (ROOT / "tests/project/installed/CMakeLists.txt").read_text()
    targets = {target for block in tagged("cmake") for target in re.findall(r"tenon::\w+", block.code)}
    assert targets == set(re.findall(r"tenon::\w+", client))


def test_every_link_and_anchor_resolves():
    links = [(page, path, anchor) for page in PAGES.values() for path, anchor in page.links]
    assert [f"{page}: {path}" for page, path, _ in links if not path.exists()] == []
    assert [f"{page}: {path.name}#{at}" for page, path, at in links if at and at not in PAGES[path].anchors] == []


def test_the_readme_lists_every_page():
    table = README.text.partition("## Documentation")[2]
    assert [path.name for path in ROOT.glob("docs/*.md") if f"(docs/{path.name})" not in table] == []


def unknown(pattern, is_known):
    texts = {str(page): re.sub(r"\]\(.*?\)", "]", page.text) for page in PAGES.values()}
    found = {(page, name) for page, text in texts.items() for name in re.findall(pattern, text)}
    assert found
    return sorted(pair for pair in found if not is_known(pair[1]))


def words_in(pattern):
    return {word for path in ROOT.glob(pattern) for word in re.findall(r"\w+", path.read_text())}


def test_the_names_in_the_pages_exist():
    code = [re.sub(r"//.*", "", path.read_text()) for path in ROOT.glob("include/tenon/*.h")]
    declared = set(re.findall(r"\w+", "".join(code))) | words_in("include/tenon/*.glsl")
    assert unknown(r"\b(?:tn|TN)_\w+", declared.__contains__) == []

    python = words_in("python/tenon/**/*.py") | {path.stem for path in ROOT.glob("python/tenon/*")}
    assert (
        unknown(r"(?<![\w/.])tenon\.((?!(?:h|pc|dll|exe|lib)\b)[\w.]*\w)", lambda name: set(name.split(".")) <= python)
        == []
    )

    folders = r"(?<![\w/.-])(?:bench|cmake|examples|include|integrations|scripts|src|tests)/[\w/.*-]*[\w/*]"
    assert unknown(folders, lambda name: any(ROOT.glob(name))) == []


def test_the_reference_is_current_and_has_every_exported_symbol():
    execute([sys.executable, ROOT / "scripts/reference.py", "--check"])
    symbols = execute(["nm", "-D", "--defined-only", TENON.parent / "libtenon.so"]).stdout.split()[2::3]
    assert symbols
    sections = {block.section: block.code for block in REFERENCE.blocks}
    index = dict(re.findall(r"\[`(\w+)`\]\(#(.*?)\)", REFERENCE.text.partition("\n## Index")[2]))
    assert [name for name in symbols if f"{name}(" not in sections.get(index.get(name), "")] == []
