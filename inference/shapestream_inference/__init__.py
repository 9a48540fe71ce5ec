"""The inference engine, shared by the server and the in-process client."""

import shapestream_core  # noqa: F401  (disables ONNX Runtime's telemetry before its import)
