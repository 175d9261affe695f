"""What runs a case: Tenon on some units, or ONNX Runtime on the host. Each is made inside its worker process."""

import ctypes

import numpy as np
import onnx

from support import CheckedDevice
from tenon import Error, UnsupportedError

from .suite import judge
from .values import ValueRun

PEER = "onnxruntime"


class Tenon:
    def __init__(self, units, *, index=0, validate=False):
        self.units = units
        self.device = CheckedDevice(units="cpu" if units == "cpu" else "all", index=index, validate=validate)
        self.name = self.device.info.name

    def run(self, case):
        try:
            return judge(case, lambda inputs: self._outputs(case, inputs))
        except Error as error:
            return {"outcome": "refused" if isinstance(error, UnsupportedError) else "failed", "detail": str(error)}

    def _outputs(self, case, inputs):
        run = ValueRun(self.device, case.model, inputs, units=self.units)
        strays = set(run.plan.units) - set(self.units.split(","))
        if strays:
            raise AssertionError(f"a step ran on {', '.join(strays)}")
        return run.outputs


class OnnxRuntime:
    def __init__(self):
        import onnxruntime  # it starts threads, so not before the workers are forked

        onnxruntime.set_default_logger_severity(4)
        self.runtime = onnxruntime
        self.name = f"ONNX Runtime {onnxruntime.__version__}"

    def run(self, case):
        try:
            return judge(case, lambda inputs: self._outputs(case, inputs))
        except Exception as error:  # its errors have no common base
            return {"outcome": "refused", "detail": str(error)[:300]}

    # Values go in and out as raw bytes, since its NumPy bridge has no bfloat16.
    def _outputs(self, case, inputs):
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = 1
        session = self.runtime.InferenceSession(case.model.SerializeToString(), options, ["CPUExecutionProvider"])
        ports = [*case.model.graph.input, *case.model.graph.output]
        if not all(port.type.HasField("tensor_type") for port in ports):
            return session.run(None, {port.name: x for port, x in zip(case.model.graph.input, inputs, strict=True)})
        arrays = [np.require(x, requirements="CA") for x in inputs]
        feeds = {
            port.name: self.runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(x, port.type.tensor_type.elem_type)
            for port, x in zip(case.model.graph.input, arrays, strict=True)
        }
        outputs = []
        for value in session.run_with_ort_values(None, feeds):
            outputs.append(np.empty(value.shape(), onnx.helper.tensor_dtype_to_np_dtype(value.element_type())))
            if outputs[-1].size:
                ctypes.memmove(outputs[-1].ctypes.data, value.data_ptr(), outputs[-1].nbytes)
        return outputs
