// One line for each file of operators. It is included once for each meaning of ONNX_FAMILY.
ONNX_FAMILY(activation)
