"""Runs the node tests that ship in the onnx package. See `python tests/conformance --help`."""
