"""What `cmake --install` gives, used from another folder after the tree has been moved."""

import json
import os
import re
import shlex

import pytest

from support import BUILD, ROOT
from support.command import TENON, run_program

CLIENT = ROOT / "tests/project/installed"
ON_GPU = "ran on the gpu unit"


def run(*command, **options):
    return run_program(*command, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    for component in ("library", "development", "command"):
        run("cmake", "--install", BUILD, "--prefix", folder / "first", "--component", component)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libtenon.so")).parent


def test_find_package_gives_a_shared_and_a_static_library(prefix, tmp_path):
    run("cmake", "-S", CLIENT, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    for name, is_shared in [("client", True), ("client_static", False)]:
        assert ON_GPU in run(tmp_path / name, "gpu", cwd=tmp_path)
        assert ("[libtenon.so.0]" in run("readelf", "-d", tmp_path / name)) == is_shared


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config_gives_the_flags(libraries, tmp_path, static):
    environment = {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = shlex.split(
        run("pkg-config", "--cflags", "--libs", *["--static"] * static, "tenon", environment=environment)
    )
    flags = ["-l:libtenon.a" if static and flag == "-ltenon" else flag for flag in flags]
    folders = {str(libraries), *(os.path.dirname(flag) for flag in flags if flag.startswith("/"))}
    run("cc", CLIENT / "client.c", "-o", tmp_path / "client", *flags, f"-Wl,-rpath,{':'.join(folders)}")
    assert ON_GPU in run(tmp_path / "client", "gpu", cwd=tmp_path)


def test_both_libraries_give_only_tn_symbols(libraries):
    shared = run("nm", "-Dj", "--defined-only", libraries / "libtenon.so").split()
    static = [name for name in run("nm", "-gj", "--defined-only", libraries / "libtenon.a").split() if ":" not in name]
    assert sorted(shared) == sorted(static)
    assert {name[:3] for name in shared} == {"tn_"}


@pytest.mark.parametrize("compiler", ["cc -x c -std=c11", "c++ -x c++ -std=c++11"])
def test_each_header_stands_alone(prefix, compiler):
    vulkan = re.search(r"VULKAN_INCLUDE_DIR:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    strict = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{prefix}/include", f"-idirafter{vulkan}"]
    run(*compiler.split(), *strict, *prefix.glob("include/tenon/*.h"))
    assert (prefix / "include/tenon/matmul.glsl").exists()


def test_the_command_finds_its_library(prefix, libraries):
    assert str(libraries) in os.path.normpath(re.search(r"libtenon\S* => (\S+)", run("ldd", prefix / "bin/tenon"))[1])
    assert run(prefix / "bin/tenon", "--version").startswith("tenon ")


def test_the_manual_and_the_completions_have_every_flag(prefix):
    commands = re.findall(r"^  (\w+) ", run(TENON, "--help"), re.MULTILINE)
    flags = {flag for name in commands for flag in re.findall(r"^  (?:-\w, )?--([\w-]+)", run(TENON, name, "-h"), re.M)}
    assert {"precision", "glsl", "memory"} <= flags
    for page in ["man1/tenon.1", "completions/tenon", "site-functions/_tenon", "vendor_completions.d/tenon.fish"]:
        words = set(
            re.findall(r"\w[\w-]*", next(prefix.rglob(page)).read_text().replace("\\-", "-").replace("\\fB", ""))
        )
        assert (flags | set(commands)) - words == set(), page


@pytest.mark.parametrize(
    ("line", "expected"),
    [("tenon ins", "inspect"), ("tenon run --prec", "--precision"), ("tenon run --filter bil", "bilinear")],
)
def test_bash_completes(prefix, line, expected):
    script = next(prefix.rglob("completions/tenon"))
    words = f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}"
    assert (
        run("bash", "-c", f'. {shlex.quote(str(script))}; {words}; _tenon; echo "${{COMPREPLY[@]}}"') == f"{expected}\n"
    )


def test_the_library_needs_no_vulkan_loader(prefix, libraries, tmp_path):
    """A file that is no library hides the system's loader."""
    assert "libvulkan" not in run("ldd", libraries / "libtenon.so")
    for name in ("libvulkan.so.1", "libvulkan.so"):
        (tmp_path / name).write_text("not a library")
    environment = {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    devices = json.loads(run(prefix / "bin/tenon", "devices", "--json", environment=environment))["devices"]
    assert [device["kind"] for device in devices] == ["cpu"]
    model = ROOT / "demo/colours.onnx"
    assert '"cpu"' in run(
        prefix / "bin/tenon", "run", model, "-i", ROOT / "demo/cat.png", "--json", environment=environment
    )
