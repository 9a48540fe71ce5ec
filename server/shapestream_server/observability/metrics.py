"""Prometheus metrics. Every label value comes from a fixed set, never from a caller."""

import os

from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    multiprocess,
    start_http_server,
)

from shapestream_core.errors import ERROR_CLASSES, SetupError
from shapestream_inference.model_repository import ModelRepository
from shapestream_inference.pipeline.postprocessing import Postprocessor
from shapestream_inference.scheduling.scheduler import Slice
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_server.settings import ServerSettings

MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_SECONDS_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)
_IMAGES = Counter("shapestream_pictures", "Images, frames and crops processed")
_FACES = Counter("shapestream_faces", "Faces returned")
_BATCH_SIZES = Histogram(
    "shapestream_batch_pictures", "Requests per batch", buckets=[1 << n for n in range(9)]
)
_STAGES = Histogram(
    "shapestream_stage_seconds", "Latency by stage", ["stage"], buckets=_SECONDS_BUCKETS
)
_QUEUE, _DECODE, _PIPELINE = (_STAGES.labels(stage) for stage in ("queue", "decode", "pipeline"))
_MODELS = Gauge(
    "shapestream_model",
    "Workers that run this model",
    ["model", "provider", "precision"],
    multiprocess_mode="livesum",
)
SKIPPED_FRAMES = Counter("shapestream_skipped_frames", "Stale frames skipped in live streams")
DROPPED_FRAMES = Counter("shapestream_client_dropped_frames", "Frames that clients did not send")
SOURCE_OUTAGES = Counter("shapestream_source_outages", "Camera outages that clients reported")
ERRORS = Counter("shapestream_errors", "Rejected calls, requests and images", ["status"])
OPEN_CALLS = Gauge("shapestream_open_calls", "Open calls and streams", multiprocess_mode="livesum")

_is_enabled = False


def enable(repository: ModelRepository) -> None:
    """Start recording per-result metrics, and initialize every label so that rates start at 0."""
    global _is_enabled
    _is_enabled = True
    for status in ERROR_CLASSES:
        ERRORS.labels(status)
    for name, engine in repository.engines.items():
        _MODELS.labels(name, repository.device.provider, engine.precision).set(1)


def count_slice(batch: Slice) -> None:
    """Every successful request passes the postprocessor once, so its batches are counted."""
    if isinstance(batch.stage, Postprocessor):
        _BATCH_SIZES.observe(len(batch.jobs))


def count_result(result: pb.Result | pb.PackedFaces) -> None:
    if _is_enabled:
        _IMAGES.inc(1 if isinstance(result, pb.Result) else result.count)
        _FACES.inc(len(result.faces) if isinstance(result, pb.Result) else result.count)
        _QUEUE.observe(result.times.queue_ms / 1000)
        _DECODE.observe(result.times.decode_ms / 1000)
        _PIPELINE.observe(result.times.pipeline_ms / 1000)


def start_metrics_server(settings: ServerSettings) -> None:
    """Serve this process's metrics over HTTP or, in a supervisor, the sum of its workers'."""
    if settings.metrics_port is None:
        return
    registry = REGISTRY
    if MULTIPROCESS_DIRECTORY_VARIABLE in os.environ:
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)
    try:
        start_http_server(settings.metrics_port, settings.host.strip("[]"), registry)
    except OSError as error:
        address = settings.format_address(settings.metrics_port)
        raise SetupError(f"cannot serve metrics on {address}: {error.strerror}") from None
