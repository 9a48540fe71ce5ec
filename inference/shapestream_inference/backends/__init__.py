"""Execution of the landmark networks on ONNX Runtime."""
