"""Saving over a file changes its content, and nothing else about it."""

import os
import stat
import struct

import numpy as np
import pytest

import tenon
from support.command import ON_CPU, identity_model, save_array
from support.command import tenon as command

NAME = "output_0.npy"
OTHER_USER = 12345


def with_variable(device):
    g = tenon.Graph(device)
    g.output("y", g.variable("w", np.float32([1, 2])))
    return g


@pytest.fixture(params=["package", "checkpoint", "compile", "run"])
def save(request, tmp_path_factory, cpu_device):
    folder = tmp_path_factory.mktemp("inputs")
    model, x = identity_model(folder, "float[1]"), save_array(folder / "x.npy", [1])
    return {
        "package": lambda path: with_variable(cpu_device).save_package(path),
        "checkpoint": lambda path: with_variable(cpu_device).save_variables(path),
        "compile": lambda path: command("compile", model, "--portable", "-o", path),
        "run": lambda path: command("run", model, "-i", x, "-o", path.parent, *ON_CPU),
    }[request.param]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o750])
def test_the_mode_and_the_owner_stay(save, tmp_path, mode):
    path = tmp_path / NAME
    path.touch()
    path.chmod(mode)
    owner = (OTHER_USER, OTHER_USER) if os.geteuid() == 0 else (os.geteuid(), max(os.getegid(), *os.getgroups(), 0))
    os.chown(path, *owner)
    save(path)
    facts = path.stat()
    assert (stat.S_IMODE(facts.st_mode), facts.st_uid, facts.st_gid) == (mode, *owner)
    assert facts.st_size > 0


def test_the_access_list_stays_and_none_is_inherited(save, tmp_path):
    owner, user, group, mask, others = 1, 2, 4, 16, 32
    entries = [(owner, 6, -1), (user, 4, OTHER_USER), (group, 0, -1), (mask, 4, -1), (others, 0, -1)]
    shared = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    path, access = tmp_path / NAME, "system.posix_acl_access"
    path.touch()
    os.setxattr(path, access, shared)
    save(path)
    assert os.getxattr(path, access) == shared
    os.removexattr(path, access)
    os.setxattr(tmp_path, "system.posix_acl_default", shared)
    save(path)
    assert access not in os.listxattr(path)


def test_links_are_followed_even_to_a_file_that_is_not_there_yet(save, tmp_path):
    (tmp_path / "store").mkdir()
    link, second, real = tmp_path / NAME, tmp_path / "store/latest", tmp_path / "store/real"
    link.symlink_to(second)
    second.symlink_to("real")
    for _ in range(2):
        save(link)
        assert link.is_symlink()
        assert second.is_symlink()
        assert real.stat().st_size > 0
        real.write_bytes(b"")


def test_what_is_no_file_is_refused(tmp_path, cpu_device):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    for name, words in (("pipe", "not a file"), ("loop", "links")):
        with pytest.raises(tenon.FileError, match=words):
            with_variable(cpu_device).save_package(tmp_path / name)
    assert (tmp_path / "pipe").is_fifo()
    assert (tmp_path / "loop").is_symlink()


def test_the_longest_name_can_be_saved(tmp_path, cpu_device):
    with_variable(cpu_device).save_variables(tmp_path / ("x" * 255))
    assert os.listdir(tmp_path) == ["x" * 255]
