"""The rendering example, under the validation layer: what a frame does, and how good its picture is."""

import os
import subprocess
import time

import numpy as np
import pytest
from PIL import Image

from support import BUILD
from support.command import LAYER

# A software driver is slow on the matrix unit, which one test is enough to cover.
QUICK = {"TENON_HIDE": "matrix"}
YELLOW = (255, 217, 77)


def start(program, folder, *arguments, **environment):
    headless = {name: value for name, value in os.environ.items() if name not in {"DISPLAY", "WAYLAND_DISPLAY"}}
    environment = {"TENON_CACHE_DIR": ""} | headless | {"XDG_RUNTIME_DIR": str(folder)} | LAYER | environment
    with open(folder / "log", "w") as log:
        return subprocess.Popen(
            [BUILD / program, *map(str, arguments)], cwd=folder, env=environment, stdout=log, stderr=log
        )


def finish(process, folder):
    status, log = process.wait(300), (folder / "log").read_text()
    assert status == 0, log[-3000:]
    assert "Validation" not in log
    return log


def assert_steady(log, frames):
    """From the first frame's submit to the last one's, there is nothing but a wait and a submit for each."""
    calls = [line.split()[1:] for line in log.splitlines() if line.startswith("spy ")]
    submits = [i for i, (kind, _, fence) in enumerate(calls) if kind == "submit" and fence != "(nil)"]
    assert len(submits) == frames
    # Tenon's own calls are seen too.
    assert {"vkCreateBuffer", "calloc"} <= {name for _, name, _ in calls[: submits[0]]}
    fences = [calls[i][2] for i in submits[:2]]
    assert fences[0] != fences[1]
    expected = [(kind, fences[frame % 2]) for frame in range(frames) for kind in ("wait", "submit")]
    assert [(kind, fence) for kind, _, fence in calls[submits[0] - 1 : submits[-1] + 1]] == expected


def pixels(path):
    return np.asarray(Image.open(path).convert("RGB"), np.float64)


def psnr(picture, reference):
    return 10 * np.log10(255**2 / np.mean((np.asarray(picture) - reference) ** 2))


def gains(folder):
    """In dB, over Pillow's bilinear and bicubic."""
    large, small = pixels(folder / "large.png"), Image.open(folder / "small.png").convert("RGB")
    others = [small.resize((640, 360), kind) for kind in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)]
    return [psnr(pixels(folder / "upscaled.png"), large) - psnr(other, large) for other in others]


def test_without_a_display_it_draws_steady_frames_and_saves_the_last(tmp_path):
    assert_steady(finish(start("upscaler_spied", tmp_path, "--frames", 4, "--parts", "."), tmp_path), 4)
    over_bilinear, over_bicubic = gains(tmp_path)
    assert over_bilinear > 4
    assert over_bicubic > 3
    shown, small = pixels(tmp_path / "upscaler.png"), Image.open(tmp_path / "small.png").convert("RGB")
    np.testing.assert_allclose(shown[30:, 340:], pixels(tmp_path / "upscaled.png")[30:, 340:], atol=1)
    np.testing.assert_allclose(
        shown[30:, :310], np.asarray(small.resize((640, 360), Image.BILINEAR))[30:, :310], atol=2
    )
    assert (np.abs(shown - YELLOW).max(axis=(0, 2)) <= 1).sum() == 2


@pytest.fixture
def display(tmp_path):
    """An X server of this test's own, whose screen is a file."""
    read, write = os.pipe()
    command = ["Xvfb", "-displayfd", str(write), "-screen", "0", "640x360x24", "-fbdir", tmp_path, "-nolisten", "tcp"]
    with subprocess.Popen(command, pass_fds=[write], stderr=subprocess.DEVNULL) as server, os.fdopen(read) as number:
        os.close(write)
        try:
            yield f":{int(number.readline())}"
        finally:
            server.terminate()


def test_with_a_display_it_shows_them_in_a_window(tmp_path, display):
    process = start("upscaler_spied", tmp_path, "--frames", 8, "--parts", ".", DISPLAY=display, **QUICK)
    divider_columns, deadline = 0, time.monotonic() + 300
    while not divider_columns and process.poll() is None and time.monotonic() < deadline:
        screen = np.frombuffer((tmp_path / "Xvfb_screen0").read_bytes()[-640 * 360 * 4 :], np.uint8).reshape(
            360, 640, 4
        )
        divider_columns = (np.abs(screen[..., 2::-1] - np.array(YELLOW)).max(axis=(0, 2)) <= 1).sum()
        time.sleep(0.02)
    assert_steady(finish(process, tmp_path), 8)
    assert divider_columns == 2
    assert not (tmp_path / "upscaler.png").exists()
    assert gains(tmp_path)[0] > 4


def test_training_improves_the_picture(tmp_path):
    log = finish(start("examples/upscaler_train", tmp_path, "weights", 100), tmp_path)
    decibels = [float(line.split()[2]) for line in log.splitlines() if line.startswith("step")]
    assert decibels[-1] > decibels[0] + 1
    finish(
        start("examples/upscaler", tmp_path, "--weights", "weights", "--frames", 1, "--parts", ".", **QUICK), tmp_path
    )
    assert gains(tmp_path)[0] > 0
