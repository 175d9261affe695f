"""Other Vulkan runtimes, in fp16, from host memory to host memory.

Each function converts a case, and returns a loader for each setting that might be the runtime's fastest. A loader
returns a function that runs the model once. Imports are local, since each runtime is optional.
"""

import itertools
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import data
from data import Array

Runner = Callable[[], Array]
Settings = dict[str, Callable[[], Runner]]


def convert_for_ncnn(case: str, batch_size: int, scratch: Path) -> None:
    """From TorchScript, pnnx's best-supported source."""
    import pnnx
    import torch

    import zoo

    model, batch = zoo.build(case)
    batch = batch[:batch_size]
    torch.jit.trace(model, batch, check_trace=False).save(scratch / "model.pt")
    shape = ",".join(map(str, batch.shape))
    command = [pnnx.EXEC_PATH, "model.pt", f"inputshape=[{shape}]{'f32' if batch.is_floating_point() else 'i64'}"]
    if subprocess.run(command, cwd=scratch, check=False).returncode != 0:
        raise RuntimeError("pnnx could not convert the model")


def ncnn_settings(case: str, folder: Path, scratch: Path) -> Settings:
    import ncnn

    if ncnn.get_gpu_count() == 0:
        raise RuntimeError("ncnn finds no Vulkan device")
    x = data.read(folder, "input_0")
    # ncnn crashes on what pnnx makes of a batch of sentences, so it gets them one at a time.
    batches = np.split(x.astype(np.int32), len(x)) if x.dtype == np.int64 else [x]
    convert_for_ncnn(case, len(batches[0]), scratch)

    def load(subgroups: bool, winograd: bool) -> Runner:
        net = ncnn.Net()
        net.opt.use_vulkan_compute = True
        net.opt.use_subgroup_ops = subgroups
        net.opt.use_winograd_convolution = winograd
        if net.load_param(str(scratch / "model.ncnn.param")) or net.load_model(str(scratch / "model.ncnn.bin")):
            raise RuntimeError("ncnn could not load what pnnx wrote")

        def run(batch: Array) -> Array:
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(batch, batch_index=0))
                status, output = extractor.extract("out0")
                if status != 0:
                    raise RuntimeError(f"ncnn's run returned {status}")
                return np.asarray(output.numpy(batch_index=0))

        return lambda: run(batches[0]) if len(batches) == 1 else np.concatenate([run(batch) for batch in batches])

    # Cooperative matrices stay on: the Python package has no switch for them.
    return {
        f"subgroups={subgroups} winograd={winograd}": partial(load, subgroups, winograd)
        for subgroups, winograd in itertools.product((True, False), repeat=2)
    }


def mnn_settings(case: str, folder: Path, scratch: Path) -> Settings:
    import MNN

    config = {"backend": "VULKAN", "precision": "low"}
    # Without this check, MNN would run on the CPU and say nothing.
    if not all(MNN.Interpreter.createRuntime((config,))[1]):
        raise RuntimeError("this build of MNN has no Vulkan back end")
    import _tools  # the converter itself; MNN.tools.mnnconvert would also send usage reports

    converted = str(scratch / f"{case}.mnn")
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", str(folder / "model.onnx"), "--MNNModel", converted])
    x, shape = data.read(folder, "input_0"), data.read(folder, "output_0").shape
    x, element = (x.astype(np.int32), MNN.Halide_Type_Int) if x.dtype == np.int64 else (x, MNN.Halide_Type_Float)

    def load(tuning: int) -> Runner:
        net = MNN.Interpreter(converted)
        session = net.createSession(config | {"numThread": tuning})
        source = MNN.Tensor(x.shape, element, x, MNN.Tensor_DimensionType_Caffe)
        target = MNN.Tensor(shape, MNN.Halide_Type_Float, np.zeros(shape, np.float32), MNN.Tensor_DimensionType_Caffe)

        def run() -> Array:
            net.getSessionInput(session).copyFrom(source)
            net.runSession(session)
            net.getSessionOutput(session).copyToHostTensor(target)
            return np.asarray(target.getNumpyData())

        return run

    # On a GPU, MNN reads the thread count as flags: 4 tunes widely, and 512 records the whole model at once.
    return {"tuned": partial(load, 4), "tuned, one recording": partial(load, 4 | 512)}


def webgpu_settings(case: str, folder: Path, scratch: Path) -> Settings:
    # The provider picks the GPU itself, but is offered only where one shows in /sys, unless this is set.
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import onnxruntime_ep_webgpu as webgpu
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnxruntime.register_execution_provider_library("webgpu", webgpu.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == webgpu.get_ep_name()]
    if not devices:
        raise RuntimeError("ONNX Runtime finds no WebGPU device")
    models = {"fp16": scratch / f"{case}.onnx", "fp32": folder / "model.onnx"}
    onnx.save(convert_float_to_float16(onnx.load(models["fp32"]), keep_io_types=True), models["fp16"])
    feeds = {"input": data.read(folder, "input_0")}

    def load(precision: str, layout: str) -> Runner:
        options = onnxruntime.SessionOptions()
        choices = {"preferredLayout": layout, "validationMode": "disabled", "enableInt64": "1"}
        options.add_provider_for_devices(devices[:1], choices)
        session = onnxruntime.InferenceSession(models[precision], options, enable_fallback=False)
        if session.get_providers()[0] != webgpu.get_ep_name():
            raise RuntimeError("ONNX Runtime fell back to the CPU")
        return lambda: np.asarray(session.run(None, feeds)[0])

    # fp32 too, since WebGPU offers fp16 only on some drivers.
    return {" ".join(pair): partial(load, *pair) for pair in itertools.product(models, ("NHWC", "NCHW"))}


SETTINGS = {"ncnn": ncnn_settings, "mnn": mnn_settings, "webgpu": webgpu_settings}
