"""The gRPC server around the inference engine."""

import shapestream_core  # noqa: F401  (disables ONNX Runtime's telemetry before its import)
