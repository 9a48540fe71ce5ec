"""Export of checkpoints to ONNX graphs in fp32, fp16 and int8, with a parity check."""

import shapestream_core  # noqa: F401  (disables ONNX Runtime's telemetry before its import)
