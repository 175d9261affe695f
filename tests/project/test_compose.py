"""The compose example, against SciPy's direct solution of its system."""

import re

import numpy as np
import pytest
from PIL import Image
from scipy import sparse
from scipy.sparse import linalg

from support import ROOT
from support.command import run_example

INPUTS = [ROOT / "examples" / "compose" / f"{name}.png" for name in ("background", "source", "mask")]


def direct_solution(background, source, inside):
    def along(size):
        differences = sparse.eye(size - 1, size, 1) - sparse.eye(size - 1, size)
        return differences.T @ differences

    laplacian = sparse.kronsum(along(inside.shape[1]), along(inside.shape[0]), "csr")
    result, inside = background.reshape(-1, 3).astype(float), inside.ravel()
    rows = laplacian[inside]
    known = rows @ source.reshape(-1, 3) - rows[:, ~inside] @ result[~inside]
    result[inside] = linalg.spsolve(rows[:, inside].tocsc(), known)
    return result.reshape(background.shape).clip(0, 255)


@pytest.mark.parametrize("box", [(0, 0, 256, 210), (60, 90, 110, 130)], ids=["whole", "mask at the border"])
def test_it_is_within_a_grey_level_of_the_direct_solution(tmp_path, box):
    paths = [tmp_path / path.name for path in INPUTS]
    for path, cropped in zip(INPUTS, paths, strict=True):
        Image.open(path).crop(box).save(cropped)
    done = run_example("compose", *paths, tmp_path / "result.png")
    assert re.fullmatch(r"[1-9]\d+ iterations on .*, with 0 waits for the host\n", done.stdout), done.stderr
    background, source, mask = (np.asarray(Image.open(path)) for path in paths)
    inside = np.pad(mask[1:-1, 1:-1] > 127, 1)
    expected = direct_solution(background, source, inside)
    assert np.abs(np.where(inside[..., None], source, background) - expected).max() > 30  # the plain paste
    assert np.abs(np.asarray(Image.open(tmp_path / "result.png")) - expected).max() < 1


def test_a_missing_file_is_named(tmp_path):
    done = run_example("compose", *INPUTS[:2], tmp_path / "missing.png", tmp_path / "result.png", status=2)
    assert "missing.png" in done.stderr
