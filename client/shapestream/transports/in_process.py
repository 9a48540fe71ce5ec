"""`InProcessTransport`: the inference engine in the caller's process, with no serialization."""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np

from shapestream.crops import convert_crops
from shapestream.media.images import copy_pixels, read_encoded_image, read_full_depth_pixels
from shapestream.results import Face, FaceBatch, create_faces, unwrap_result
from shapestream.runtime import BlockingRuntime, Deadline, Runtime
from shapestream.transports.protocol import (
    FrameRequest,
    ImageRequest,
    Model,
    Options,
    Stream,
    TrackStream,
)
from shapestream_core.arrays import Array
from shapestream_core.cpu_quota import get_usable_core_count
from shapestream_core.errors import ShapeStreamError
from shapestream_core.limits import Limits
from shapestream_inference import types
from shapestream_inference.backends.devices import select_device
from shapestream_inference.engine import Engine
from shapestream_inference.model_repository import DEFAULT_MODEL, ModelRepository
from shapestream_inference.scheduling.operations import Steps, run_steps
from shapestream_inference.scheduling.scheduler import Job
from shapestream_inference.scheduling.threaded import ThreadedRunner
from shapestream_proto.descriptions import describe_model
from shapestream_proto.v1 import landmarks_pb2 as pb

_LIMITS = Limits(message_bytes=1 << 30)
_MAX_THREADS = 4
"""Including the caller's. More threads would only wait for the interpreter lock."""
_CROP_BATCH_SIZE = 256


class InProcessTransport:
    is_in_process = True

    def __init__(self, device: str, backend: str, runtime: Runtime) -> None:
        self._repository = ModelRepository(select_device(device, backend), _LIMITS)
        self._runtime, self._load_lock = runtime, threading.Lock()
        self._worker_count = min(get_usable_core_count(), _MAX_THREADS) - 1

    async def connect(self, deadline: Deadline) -> None:
        """Do nothing: each model is loaded on first use."""

    def describe(self) -> pb.DescribeResponse:
        device = self._repository.device
        models = [
            describe_model(name, engine.manifest, engine.precision)
            for name, engine in list(self._repository.engines.items())
        ]
        return pb.DescribeResponse(
            models=models,
            limits=pb.Limits(**asdict(_LIMITS)),
            provider=device.provider,
            provider_reason=device.reason,
            version=metadata.version("shapestream"),
            backend=device.backend,
            cuda_graphs=self._repository.uses_cuda_graphs,
        )

    async def load_model(self, name: str) -> Model:
        """`name` is a bundled model or a directory."""
        name = name or DEFAULT_MODEL

        def load_engine() -> Engine:
            with self._load_lock:
                return self._repository.engines.get(name) or self._repository.load(name, name)

        return Model(name, (await self._runtime.offload(load_engine)).manifest)

    async def locate(
        self, request: ImageRequest, options: Options, deadline: Deadline
    ) -> list[Face]:
        def start() -> Steps[types.ImageResult]:
            return self._start_locate(options, request)[0]

        return _convert_faces(options, await self._run_single(start, deadline))

    def get_crop_batch_size(self, crops: Array, options: Options) -> int:
        return _CROP_BATCH_SIZE

    async def locate_crops(self, crops: Array, options: Options, deadline: Deadline) -> FaceBatch:
        engine = self._get_engine(options)

        def start() -> Steps[types.FaceBatch]:
            return engine.locate_crops(np.ascontiguousarray(crops), options.omit)

        return _convert_batch(options, await self._run_single(start, deadline))

    def open_locate_stream(self, options: Options) -> Stream[ImageRequest, list[Face]]:
        def get_worker_count(request: ImageRequest) -> int:
            # With no decoding or detection, threads would mostly contend for the interpreter lock.
            has_boxes = request.boxes is not None or request.whole_image
            return 0 if has_boxes and isinstance(request.image, np.ndarray) else self._worker_count

        start, convert = partial(self._start_locate, options), partial(_convert_faces, options)
        return _JobStream(self._runtime, start, convert, get_worker_count)

    def open_crop_stream(self, options: Options) -> Stream[Array, FaceBatch]:
        engine = self._get_engine(options)

        def start(crops: Array) -> tuple[Steps[types.FaceBatch], int]:
            pixels = convert_crops(crops, engine.manifest.channels)
            pixels = pixels.copy() if pixels is crops else pixels
            return engine.locate_crops(pixels, options.omit), pixels.nbytes

        convert = partial(_convert_batch, options)
        return _JobStream(self._runtime, start, convert, lambda _: self._worker_count)

    def open_track_stream(
        self, options: Options, smoothing: float, regions: bool | None
    ) -> TrackStream:
        return _InProcessTrackStream(
            self._get_engine(options), options, smoothing, self._runtime, min(self._worker_count, 1)
        )

    async def close(self) -> None:
        self._repository.engines.clear()

    def _get_engine(self, options: Options) -> Engine:
        return self._repository.get_engine(options.model.name)

    def _start_locate(
        self, options: Options, request: ImageRequest
    ) -> tuple[Steps[types.ImageResult], int]:
        source, byte_count = _convert_image(request, options)
        detection = types.DetectionOptions(options.min_face_size, options.max_faces)
        return self._get_engine(options).locate(source, detection, options.omit), byte_count

    async def _run_single[Result](
        self, start: Callable[[], Steps[Result]], deadline: Deadline
    ) -> Result:
        """Run one request without a scheduler."""
        interrupt = _Interrupt(deadline)

        def run_request() -> Result:
            return unwrap_result(_catch_error(lambda: run_steps(interrupt.wrap(start()))))

        try:
            return await self._runtime.offload(run_request)
        finally:
            interrupt.is_cancelled = True


class _Interrupt:
    """Ends a request between two of its operations, after a deadline or a cancellation."""

    def __init__(self, deadline: Deadline) -> None:
        self.deadline, self.is_cancelled = deadline, False

    def wrap[Result](self, steps: Steps[Result]) -> Steps[Result]:
        with closing(steps):
            try:
                operation = next(steps)
                while not self.is_cancelled and self.deadline.remaining_seconds != 0:
                    try:
                        output = yield operation
                    except Exception as error:
                        operation = steps.throw(error)
                    else:
                        operation = steps.send(output)
            except StopIteration as stop:
                result: Result = stop.value
                return result
        raise self.deadline.create_error()


def _catch_error[Result](function: Callable[[], Result]) -> Result | ShapeStreamError:
    """Return the result of `function`, or its error as a server would report it."""
    try:
        return function()
    except ShapeStreamError as error:
        return error
    except Exception as cause:
        internal_error = ShapeStreamError(f"the engine failed on this input: {cause!r}")
        internal_error.__cause__ = cause
        return internal_error


def _convert_image(request: ImageRequest, options: Options) -> tuple[types.ImageInput, int]:
    """Return the engine's input for `request`, and its size in bytes."""
    image, channels = request.image, options.model.manifest.channels
    if (encoded := read_encoded_image(image)) is not None:
        return types.ImageInput(encoded, request.boxes, request.whole_image), len(encoded)
    if request.is_borrowed and isinstance(image, np.ndarray):
        # The engine converts BGR to gray only where it reads.
        pixels = read_full_depth_pixels(image, 3 if image.shape[2:] == (3,) else channels)
    else:
        pixels = copy_pixels(image, channels)
    return types.ImageInput(pixels, request.boxes, request.whole_image), pixels.nbytes


def _convert_faces(options: Options, result: types.ImageResult) -> list[Face]:
    return create_faces(result.faces, options.model.manifest, result.ids)


def _convert_batch(options: Options, faces: types.FaceBatch) -> FaceBatch:
    return FaceBatch(model=options.model.manifest, **faces._asdict())


class _JobStream[Request, Result]:
    """A `Stream` whose requests the engine's scheduler batches, on workers and in `receive`."""

    def __init__(
        self,
        runtime: Runtime,
        start: Callable[[Request], tuple[Steps[Any], int]],
        convert: Callable[[Any], Result],
        get_worker_count: Callable[[Request], int],
        is_sequential: bool = False,
    ) -> None:
        """`get_worker_count` is called with the first request. A sequential job awaits the last."""
        self._runtime, self._start, self._convert = runtime, start, convert
        self._get_worker_count = get_worker_count
        self._stream_key = object() if is_sequential else None
        self._runner: ThreadedRunner | None = None
        self._jobs: deque[tuple[Job[Any], _Interrupt]] = deque()

    def __len__(self) -> int:
        return len(self._jobs)

    async def send(self, request: Request) -> int:
        steps, byte_count = await self._runtime.offload(self._start, request)
        if self._runner is None:
            self._runner = ThreadedRunner(self._get_worker_count(request))
            # Stop the workers of a stream that is never closed. Garbage collection may run on a
            # worker that holds the runner's lock, so another thread has to do it.
            closer = threading.Thread(target=self._runner.close, daemon=True)
            self._finalizer = weakref.finalize(self, closer.start)
            self._finalizer.atexit = False
        interrupt = _Interrupt(Deadline())
        job = self._runner.submit(Job(interrupt.wrap(steps), self._stream_key))
        self._jobs.append((job, interrupt))
        return byte_count

    async def poll(self, seconds: float, deadline: Deadline) -> bool:
        if seconds > 0:
            await self._finish_oldest(deadline)
        return self._jobs[0][0].is_done

    async def receive(self, deadline: Deadline) -> Result | ShapeStreamError:
        result = await self._finish_oldest(deadline)
        self._jobs.popleft()
        return result if isinstance(result, ShapeStreamError) else self._convert(result)

    async def _finish_oldest(self, deadline: Deadline) -> Any:
        assert self._runner is not None
        job, interrupt = self._jobs[0]
        interrupt.deadline = deadline
        wait = partial(_catch_error, partial(self._runner.wait, job))
        return wait() if job.is_done else await self._runtime.offload(wait)

    def close(self) -> None:
        if self._runner is not None:
            self._finalizer.detach()
            self._runner.close()
        self._jobs.clear()


class _InProcessTrackStream:
    bytes_sent = 0

    def __init__(
        self,
        engine: Engine,
        options: Options,
        smoothing: float,
        runtime: Runtime,
        worker_count: int,
    ) -> None:
        detection = types.DetectionOptions(options.min_face_size, options.max_faces)
        video = engine.open_stream(types.TrackOptions(detection, smoothing, omit=options.omit))

        def start(request: FrameRequest) -> tuple[Steps[types.ImageResult], int]:
            source, byte_count = _convert_image(request.content, options)
            return video.track(source, request.time), byte_count

        self._start, self._convert = start, partial(_convert_faces, options)
        self._jobs = _JobStream(runtime, start, self._convert, lambda _: worker_count, True)
        self._can_run_inline = isinstance(runtime, BlockingRuntime)
        self._inline_results: deque[list[Face] | ShapeStreamError] = deque()

    async def send(self, request: FrameRequest, deadline: Deadline) -> None:
        if self._can_run_inline and request.content.is_borrowed and not self._jobs:
            steps = _Interrupt(deadline).wrap(self._start(request)[0])
            self._inline_results.append(_catch_error(lambda: self._convert(run_steps(steps))))
        else:
            await self._jobs.send(request)

    async def receive(self, deadline: Deadline) -> list[Face] | ShapeStreamError:
        if self._inline_results:
            return self._inline_results.popleft()
        return await self._jobs.receive(deadline)

    def close(self) -> None:
        self._jobs.close()
