"""Compares Tenon with ONNX Runtime on real models. See __main__.py."""
