"""Geometry, images, model metadata and annotations, shared by training, serving and the client."""

import os

# ONNX Runtime uploads telemetry unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
