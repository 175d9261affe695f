"""Classifies a folder on a local Ray cluster of two workers, and kills one of them halfway.

The results must be those of one process, with no row lost. It needs `pip install "ray[data]"`, and takes a minute.
"""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
# For the workers too.
os.environ["PYTHONPATH"] = str(ROOT / "python")
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
sys.path.insert(0, str(ROOT / "python"))

import ray  # noqa: E402

import tenon  # noqa: E402
import tenon.ray  # noqa: E402

IMAGES, SIDE, BATCH = 50, 16, 4


def make_inputs(folder: Path) -> Path:
    """Pieces of the demo's photograph, and a classifier that takes three at a time, so that batches are filled out."""
    photograph = Image.open(ROOT / "demo" / "cat.png").convert("RGB")
    (folder / "images").mkdir()
    for i in range(IMAGES):
        photograph.crop((8 * i, 5 * i, 8 * i + SIDE, 5 * i + SIDE)).save(folder / "images" / f"{i}.png")
    random, g = np.random.default_rng(0), tenon.Graph()
    pixels = g.input("pixels", (3, SIDE, SIDE, 3), np.uint8).astype(np.float32).transpose(0, 3, 1, 2) / 255
    features = tenon.relu(tenon.conv(pixels, random.normal(size=(8, 3, 3, 3)))).mean((2, 3))
    g.output("scores", tenon.softmax(features @ random.normal(size=(8, 10))))
    g.save_package(folder / "classifier.tenon", units="gpu")
    return folder / "classifier.tenon"


class Witness(tenon.ray.Predictor):
    """Notes each worker and each batch. The worker that is given the sixth batch is killed as it holds it."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.folder = Path(os.environ["WITNESS_FOLDER"])
        (self.folder / f"worker-{os.getpid()}").touch()

    def __call__(self, batch: Any) -> Any:
        (self.folder / f"batch-{os.getpid()}-{time.monotonic_ns()}").touch()
        if len(list(self.folder.glob("batch-*"))) >= 6:
            try:
                (self.folder / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return super().__call__(batch)


def check(title: str, dataset: Any, expected: dict[str, Any]) -> None:
    rows = dataset.take_all()
    assert sorted(Path(row["path"]).name for row in rows) == sorted(expected), "rows were lost or repeated"
    for row in rows:
        np.testing.assert_array_equal(row["scores"], expected[Path(row["path"]).name])
    print(f"{title}: {len(rows)} rows, each as from one process")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["WITNESS_FOLDER"] = name
        model = make_inputs(folder)
        alone = tenon.load(model)
        expected = {
            path.name: alone(np.stack([np.asarray(Image.open(path))] * 3))[0] for path in (folder / "images").iterdir()
        }
        ray.init(
            address="local",
            num_cpus=3,
            include_dashboard=False,
            object_store_memory=200_000_000,
            _node_ip_address="127.0.0.1",
        )
        try:
            ray.data.DataContext.get_current().enable_progress_bars = False
            images = ray.data.read_images(
                str(folder / "images"), include_paths=True, override_num_blocks=10
            ).materialize()
            for title, predictor in {"two workers": tenon.ray.Predictor, "one of them killed": Witness}.items():
                scores = tenon.ray.map_model(
                    images, model, inputs={"pixels": "image"}, batch_size=BATCH, workers=2, predictor=predictor
                )
                check(title, scores, expected)
            assert (folder / "killed").exists()
            assert len(list(folder.glob("worker-*"))) >= 2
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main()
