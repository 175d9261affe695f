"""Times a TensorFlow step through the plug-in's code, on a machine that has no TensorFlow.

    tensorflow_replay.py save FOLDER [--batch 32] [--size 224]    a step of ResNet-50's model.fit; needs TensorFlow
    tensorflow_replay.py save FOLDER --script train.py            every part that a script runs
    tensorflow_replay.py run FOLDER [--options units=gpu,matrix] [--torch cuda]

A saved part is small: its large inputs are drawn again from a seed, and it keeps a sample of TensorFlow's results.
"""

import argparse
import json
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tenon._arrays import Array
from tenon._library import ffi, new
from tenon.tensorflow import connection, reports
from tenon.tensorflow.options import Options
from tenon.tensorflow.part import Part

MOST_STORED_ELEMENTS = 256
CLASSES = 1000


def summary(x: Array) -> dict[str, Any]:
    fields = {"dtype": x.dtype.name, "shape": x.shape}
    if x.size > MOST_STORED_ELEMENTS and "float" in x.dtype.name:
        return fields | {"low": float(x.min()), "high": float(x.max())}
    return fields | {"hex": x.tobytes().hex()}


def stand_ins(summaries: Sequence[dict[str, Any]]) -> list[Array]:
    random = np.random.RandomState(0)  # whose draws are the same in every version of NumPy
    return [
        random.uniform(each["low"], each["high"], each["shape"]).astype(each["dtype"])
        if "low" in each
        else np.frombuffer(bytearray.fromhex(each["hex"]), each["dtype"]).reshape(each["shape"])
        for each in summaries
    ]


def sample(x: Array) -> Array:
    return x.ravel()[:: x.size // MOST_STORED_ELEMENTS + 1].astype(float)


def fit_resnet(batch: int, size: int) -> None:
    import tensorflow as tf

    model = tf.keras.applications.ResNet50(weights=None, input_shape=(size, size, 3), classes=CLASSES)
    model.compile(tf.keras.optimizers.SGD(1e-3, momentum=0.9), "sparse_categorical_crossentropy")
    random = np.random.default_rng(0)
    model.fit(random.random((batch, size, size, 3), np.float32), random.integers(0, CLASSES, batch), batch, verbose=0)


def save(folder: Path, work: Callable[[], object]) -> None:
    saved: list[Path] = []

    class SavingPart(Part):
        """TensorFlow computes it, so saving needs neither a GPU nor a compile."""

        def __init__(self, text: bytes, *rest: Any) -> None:
            super().__init__(text, *rest)
            self.text = text
            self.seen: set[bytes] = set()

        def _run_in_tenon(self, call: Any, signature: bytes) -> str:
            if signature not in self.seen:
                self.seen.add(signature)
                inputs = list(map(summary, self._arrays(call)))
                outputs = [sample(x).tolist() for x in self.original(stand_ins(inputs))]
                saved.append(path := folder / f"part_{len(saved):03}.json")
                path.write_text(json.dumps({"description": self.text.decode(), "inputs": inputs, "outputs": outputs}))
            return "it is being saved"

    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        sys.exit(f"{folder} is not empty")
    os.environ["TENON_TENSORFLOW"] = "units=cpu"
    connection.Part = SavingPart  # type: ignore[assignment, attr-defined]
    work()
    if not saved:
        sys.exit(f"No part has run. {reports.report()}")
    print(*saved, sep="\n")


class Replay:
    """Stands for TensorFlow. Results go to two sets of buffers in turn, and variables take theirs over."""

    def __init__(self, path: Path, options: Options) -> None:
        saved = json.loads(path.read_text())
        self.part = Part(saved["description"].encode(), options, self._refuse)
        self.inputs, self.expected = stand_ins(saved["inputs"]), saved["outputs"]
        description = self.part.description
        self.dtypes = [description.sources[name].dtypes[int(name.rpartition(":")[2])] for name in description.outputs]
        self.buffers: list[dict[int, Any]] = [{}, {}]
        self.tensors = new("tn_host_tensor", [{"shape": x.shape, "data": x} for x in self.inputs])
        self.allocate = ffi.callback(dict(ffi.typeof("tenon_call").fields)["allocate"].type, self._allocate)
        self.call = ffi.new("tenon_call *", [self.tensors, len(self.inputs), self.allocate])

    def _refuse(self, _: Sequence[Array]) -> NoReturn:
        sys.exit(f"Tenon would leave this part to TensorFlow.\n{self.part.report}")

    def _allocate(self, call: Any, output: int, shape: Any, size: int, data: Any) -> bool:
        if output not in self.buffers[0]:
            self.buffers[0][output] = ffi.new("char[]", size)
        data[0] = self.buffers[0][output]
        return True

    def step(self) -> float:
        """Its milliseconds."""
        self.buffers.reverse()
        start = time.perf_counter()
        self.part.run(self.call)
        seconds = time.perf_counter() - start
        for place, each in enumerate(self.part.description.inputs):
            if each.assigned_from is not None:
                self.tensors[place].data = self.buffers[0][each.assigned_from]
        return 1000 * seconds

    def error(self) -> float:
        """Of the first step: the length of its difference from TensorFlow's, as a share of that one's."""
        found = [sample(np.frombuffer(ffi.buffer(self.buffers[0][i]), dtype)) for i, dtype in enumerate(self.dtypes)]
        expected = np.concatenate(self.expected)
        return float(np.linalg.norm(np.concatenate(found) - expected) / (np.linalg.norm(expected) or 1))


def torch_milliseconds(device: str, batch: int, size: int, steps: int) -> float:
    """The same step of ResNet-50, eagerly and with PyTorch's defaults. The batch and the loss cross to the host too."""
    import torch
    import torchvision

    model = torchvision.models.resnet50(num_classes=CLASSES).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    images, labels = torch.rand(batch, 3, size, size), torch.randint(CLASSES, (batch,))

    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        loss.item()
        return 1000 * (time.perf_counter() - start)

    return statistics.median([step() for _ in range(steps + 3)][3:])


def run(arguments: argparse.Namespace) -> None:
    if not (paths := sorted(arguments.folder.glob("part_*.json"))):
        sys.exit(f"{arguments.folder} has no saved part")
    parts = []
    for path in paths:
        replay = Replay(path, Options.parse(arguments.options))
        first, error = replay.step(), replay.error()
        median = statistics.median([replay.step() for _ in range(arguments.steps + 2)][2:])
        report = replay.part.report
        parts.append({"part": path.stem, "nodes": report.nodes, "units": report.units, "error": error})
        parts[-1] |= {"first_ms": first, "ms": median, "sent_weight_bytes": report.sent_weight_bytes}
    results = {"parts": parts, "step_ms": sum(part["ms"] for part in parts)}
    if arguments.torch:
        results["torch_ms"] = torch_milliseconds(arguments.torch, arguments.batch, arguments.size, arguments.steps)
    print(json.dumps(results, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["save", "run"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--script", help="to save in place of ResNet-50")
    parser.add_argument("--batch", type=int, default=32, help="of ResNet-50, when it is saved and in PyTorch")
    parser.add_argument("--size", type=int, default=224, help="of its images, likewise")
    parser.add_argument("--options", default="units=gpu,matrix", help="as in TENON_TENSORFLOW")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--torch", metavar="DEVICE", help="also time ResNet-50 in PyTorch")
    arguments = parser.parse_args()
    if arguments.command == "run":
        run(arguments)
    elif arguments.script:
        sys.argv = [arguments.script]
        save(arguments.folder, lambda: runpy.run_path(arguments.script, run_name="__main__"))
    else:
        save(arguments.folder, lambda: fit_resnet(arguments.batch, arguments.size))


if __name__ == "__main__":
    main()
