"""Validation of request messages, and their conversion to inference jobs.

An error in a request as a whole raises. An error in one image goes into that image's result.
"""

import itertools
from collections.abc import Callable
from functools import partial

from shapestream_core.errors import LimitError, ShapeStreamError
from shapestream_inference.engine import Engine, validate_detection_options
from shapestream_inference.model_repository import ModelRepository
from shapestream_inference.pipeline.landmarks import FACES_PER_HOST_SLICE
from shapestream_inference.scheduling.operations import MAX_INLINE_COST, Steps, call_on_host
from shapestream_inference.scheduling.scheduler import Job
from shapestream_inference.types import ImageInput, ImageResult
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_server.observability import metrics
from shapestream_server.rpc import messages
from shapestream_server.rpc.responses import PendingResponse, Target, report_error

_DEFAULT_FPS = 30
_PARTS_PER_SLICE = 1024
"""The boxes or regions that `messages.read_image` converts in about one slice."""
_PIXELS_PER_SLICE = 8e6
"""The pixels that `messages.read_crops` copies in about one slice."""
_MIN_CROP_BATCH_COST = 1 / 128


def accept_locate_request(
    repository: ModelRepository, request: pb.LocateRequest
) -> PendingResponse[pb.LocateResponse]:
    """Return the response to `request`, with one job per image."""
    engine = repository.get_engine(request.model)
    validate_detection_options(options := messages.read_detection_options(request.search))
    if (count := len(request.pictures)) > (max_count := repository.limits.pictures_per_request):
        raise LimitError(f"the request has {count} pictures; the limit is {max_count}")
    omit = messages.read_omitted_signals(request.omit)
    locate = partial(engine.locate, options=options, omit=omit)
    response, jobs = pb.LocateResponse(), dict[Job[None], Target]()
    for picture in request.pictures:
        result = response.results.add()
        jobs[_create_image_job(engine, locate, picture, result)] = result
    return PendingResponse(response, jobs)


def accept_streamed_locate_request(
    repository: ModelRepository, request: pb.LocateRequest
) -> PendingResponse[pb.LocateResponse]:
    """As `accept_locate_request`, but any error goes into the response."""
    try:
        return accept_locate_request(repository, request)
    except ShapeStreamError as error:
        response = pb.LocateResponse()
        report_error(response.error, error)
        return PendingResponse(response, {})


def accept_crop_batch(
    repository: ModelRepository, batch: pb.CropBatch
) -> PendingResponse[pb.PackedFaces]:
    """Return the response to `batch`. Any error goes into the response."""
    response = pb.PackedFaces()
    cost = _MIN_CROP_BATCH_COST + batch.count * batch.width * batch.height / _PIXELS_PER_SLICE
    job = Job(_locate_crops(repository, batch, response), start_cost=min(cost, 1))
    return PendingResponse(response, {job: response})


class TrackSession:
    """The state of one `Track` call, created from its first message."""

    def __init__(self, repository: ModelRepository, settings: pb.TrackSettings) -> None:
        self._engine = repository.get_engine(settings.model)
        self._stream = self._engine.open_stream(messages.read_track_options(settings))
        self._indexes = itertools.count()

    def accept_frame(self, request: pb.TrackRequest) -> PendingResponse[pb.TrackResponse]:
        index = next(self._indexes)
        time = request.time if request.HasField("time") else index / _DEFAULT_FPS
        if request.dropped_frames or request.source_outages:
            metrics.DROPPED_FRAMES.inc(request.dropped_frames)
            metrics.SOURCE_OUTAGES.inc(request.source_outages)
        response = pb.TrackResponse(index=index, time=time)
        track, result = partial(self._stream.track, timestamp=time), response.result
        job = _create_image_job(self._engine, track, request.picture, result, stream=self)
        return PendingResponse(response, {job: result})


def _create_image_job(
    engine: Engine,
    process: Callable[[ImageInput], Steps[ImageResult]],
    picture: pb.Picture,
    target: pb.Result,
    stream: TrackSession | None = None,
) -> Job[None]:
    def run() -> Steps[None]:
        result = yield from process(messages.read_image(picture, engine.limits))
        target.times.decode_ms = 1000 * result.decode_seconds
        face_count = 0 if result.faces is None else len(result.faces.confidence)
        write = partial(messages.write_result, target, result, engine.manifest.scheme.openings)
        yield from call_on_host(write, face_count / FACES_PER_HOST_SLICE)

    return Job(run(), stream, MAX_INLINE_COST + messages.count_parts(picture) / _PARTS_PER_SLICE)


def _locate_crops(
    repository: ModelRepository, batch: pb.CropBatch, response: pb.PackedFaces
) -> Steps[None]:
    engine = repository.get_engine(batch.model)
    crops = messages.read_crops(batch, repository.limits)
    omit = messages.read_omitted_signals(batch.omit)
    del batch  # `crops` holds a copy of its data
    messages.write_packed_faces(response, (yield from engine.locate_crops(crops, omit)))
