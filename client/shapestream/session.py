"""`Session`: every client call, written once. `Client` and `AsyncClient` document the arguments."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import aclosing, closing
from time import perf_counter
from typing import Any, Literal, NamedTuple

import numpy as np

from shapestream import pipelining
from shapestream.arguments import Omit, create_image_request, create_options, pair_with_boxes
from shapestream.crops import Crops, validate_crops
from shapestream.media.images import BoxList, Image, is_image_collection
from shapestream.media.sources import DEFAULT_FPS, Frame, Source, open_source
from shapestream.results import Face, FaceBatch, FrameResult, unwrap_result
from shapestream.runtime import Deadline, Inputs, Runtime, is_in_memory, validate_timeout
from shapestream.tracker import TrackSession, validate_fps
from shapestream.transports.protocol import Model, Options, Transport
from shapestream_core.arrays import Array
from shapestream_core.errors import (
    DeadlineExceededError,
    InvalidInputError,
    LimitError,
    ShapeStreamError,
)
from shapestream_core.extras import require_extra

type Device = Literal["auto", "cpu", "cuda", "tensorrt"]
type Backend = Literal["auto", "adaptive", "fused"]
type Tls = bool | str | os.PathLike[str] | None
type VideoLocation = Source | int | str | os.PathLike[str]


class ClientSettings(NamedTuple):
    """The arguments of `Client`."""

    address: str | None
    token: str | None
    tls: Tls
    device: Device
    backend: Backend
    reconnect_seconds: float
    timeout: float | None


class CallSettings(NamedTuple):
    """The arguments that all calls share."""

    model: str | None
    omit: Omit
    timeout: float | None
    smallest_face: float | None = None
    max_faces: int | None = None


class _SentFrame(NamedTuple):
    frame: Frame
    dropped_frames: int
    start_time: float
    faces: list[Face] | None
    """None while the result is pending."""


async def _create_transport(settings: ClientSettings, runtime: Runtime) -> Transport:
    """Each transport is imported only when it is used: gRPC and ONNX Runtime both load slowly."""
    if settings.address is None:

        def create_in_process() -> Transport:
            with require_extra("cpu", "Running models in this process"):
                from shapestream.transports.in_process import InProcessTransport
            return InProcessTransport(settings.device, settings.backend, runtime)

        return await runtime.offload(create_in_process)
    from shapestream.transports.remote.connection import create_connection
    from shapestream.transports.remote.transport import RemoteTransport

    return RemoteTransport(
        create_connection(
            settings.address, settings.token, settings.tls, settings.reconnect_seconds, runtime
        )
    )


class Session:
    def __init__(self, transport: Transport, runtime: Runtime, timeout: float | None) -> None:
        self.transport, self._runtime, self._timeout = transport, runtime, timeout
        self._models: dict[str, Model] = {}
        self._is_closed = False

    @classmethod
    async def connect(cls, settings: ClientSettings, runtime: Runtime) -> Session:
        """Return a session whose server, if it has one, is ready."""
        timeout = validate_timeout(settings.timeout)
        transport = await _create_transport(settings, runtime)
        try:
            await transport.connect(Deadline(timeout))
        except BaseException:
            await transport.close()
            raise
        return cls(transport, runtime, timeout)

    async def close(self) -> None:
        self._is_closed = True
        self._models.clear()
        await self.transport.close()

    async def load_model(self, model: str | None) -> Model:
        if self._is_closed:
            raise InvalidInputError("the client is closed")
        name = os.fspath(model or "")
        if name not in self._models:
            self._models[name] = await self.transport.load_model(name)
        return self._models[name]

    async def locate(
        self, image: Image, boxes: BoxList | None, whole_image: bool, call: CallSettings
    ) -> list[Face]:
        options, timeout = await self._resolve_settings(call)
        request = create_image_request(image, boxes, whole_image, is_borrowed=True)
        return await self.transport.locate(request, options, Deadline(timeout))

    async def locate_many(
        self,
        images: Inputs[Image],
        boxes: Iterable[BoxList | None] | None,
        whole_image: bool,
        on_error: Callable[[ShapeStreamError], None] | None,
        call: CallSettings,
    ) -> AsyncGenerator[list[Face]]:
        if not (isinstance(images, AsyncIterable) or is_image_collection(images)):
            raise InvalidInputError("locate_many takes a list of images; for one, use locate")
        options, timeout = await self._resolve_settings(call)
        stream = self.transport.open_locate_stream(options)

        # An image's handle is the error that kept it from being sent, if any.
        async def send(pair: tuple[Image, BoxList | None]) -> tuple[ShapeStreamError | None, int]:
            try:
                return None, await stream.send(create_image_request(*pair, whole_image))
            except (InvalidInputError, LimitError) as error:
                return error, 0

        async def poll(error: ShapeStreamError | None, seconds: float) -> bool:
            return error is not None or await stream.poll(seconds, Deadline(timeout))

        handles = pipelining.pipeline_requests(
            pair_with_boxes(self._runtime.iterate(images), boxes),
            send,
            pipelining.IMAGE_PIPELINE,
            None if is_in_memory(images) else poll,
        )
        with closing(stream):
            async with aclosing(handles):
                async for error in handles:
                    result = error or await stream.receive(Deadline(timeout))
                    if on_error and isinstance(result, ShapeStreamError):
                        if isinstance(result, DeadlineExceededError):
                            raise result
                        on_error(result)
                        result = []
                    yield unwrap_result(result)

    async def locate_crops(self, crops: Crops, call: CallSettings) -> FaceBatch:
        options, timeout = await self._resolve_settings(call)
        array = validate_crops(crops)
        if 0 < len(array) <= self.transport.get_crop_batch_size(array, options):
            return await self.transport.locate_crops(array, options, Deadline(timeout))
        (batch,) = [batch async for batch in self.locate_crop_batches([array], call)]
        return batch

    async def locate_crop_batches(
        self, arrays: Inputs[Crops], call: CallSettings
    ) -> AsyncGenerator[FaceBatch]:
        options, timeout = await self._resolve_settings(call)
        stream = self.transport.open_crop_stream(options)

        async def split_arrays() -> AsyncGenerator[tuple[Array, bool]]:
            """Yield each request's crops, and whether they are the last ones of their array."""
            async with aclosing(self._runtime.iterate(arrays)) as inputs:
                async for crops in inputs:
                    array = validate_crops(crops)
                    size = self.transport.get_crop_batch_size(array, options)
                    for start in range(0, max(len(array), 1), size):
                        yield array[start : start + size], start + size >= len(array)

        async def send(chunk: tuple[Array, bool]) -> tuple[tuple[int, bool], int]:
            crops, is_last = chunk
            return (len(crops), is_last), await stream.send(crops) if len(crops) else 0

        async def poll(handle: tuple[int, bool], seconds: float) -> bool:
            return handle[0] == 0 or await stream.poll(seconds, Deadline(timeout))

        handles = pipelining.pipeline_requests(
            split_arrays(), send, pipelining.CROP_PIPELINE, None if is_in_memory(arrays) else poll
        )
        parts: list[FaceBatch] = []
        with closing(stream):
            async with aclosing(handles):
                async for crop_count, is_last in handles:
                    if crop_count:
                        parts.append(unwrap_result(await stream.receive(Deadline(timeout))))
                    if is_last:
                        yield FaceBatch.concatenate(parts or [_create_empty_batch(options)])
                        parts = []

    async def open_tracker(
        self, fps: float | None, smoothing: float, regions: bool | None, call: CallSettings
    ) -> TrackSession:
        validate_fps(fps)
        options, timeout = await self._resolve_settings(call)
        stream = self.transport.open_track_stream(options, smoothing, regions)
        return TrackSession(stream, fps, timeout)

    async def track(
        self,
        frames: VideoLocation | Inputs[Image],
        fps: float | None,
        smoothing: float,
        regions: bool | None,
        first_boxes: BoxList | None,
        call: CallSettings,
    ) -> AsyncGenerator[FrameResult]:
        previous_index = -1

        async def send(frame: Frame) -> tuple[_SentFrame, int]:
            nonlocal first_boxes, previous_index
            boxes, first_boxes = first_boxes, None
            dropped_frames, previous_index = max(frame.index - previous_index - 1, 0), frame.index
            start_time = perf_counter()
            faces = await tracker.submit(
                frame.image,
                frame.time,
                boxes,
                False,
                dropped_frames,
                frame.outage_count,
                wait=not is_pipelined,
            )
            sent = _SentFrame(frame, dropped_frames, start_time, None if is_pipelined else faces)
            return sent, getattr(frame.image, "nbytes", 0)

        with closing(await self.open_tracker(fps, smoothing, regions, call)) as tracker:
            source_frames, is_pipelined = await self._open_frames(frames, fps)
            config = pipelining.RECORDING_PIPELINE if is_pipelined else pipelining.NO_PIPELINE
            async with aclosing(pipelining.pipeline_requests(source_frames, send, config)) as sent:
                async for frame, dropped_frames, start_time, faces in sent:
                    yield FrameResult(
                        index=frame.index,
                        time=frame.time,
                        frame=frame.image,
                        faces=await tracker.receive() if faces is None else faces,
                        latency=perf_counter() - start_time,
                        dropped_frames=dropped_frames,
                        source_outages=frame.outage_count,
                    )

    async def _open_frames(
        self, frames: VideoLocation | Inputs[Image], fps: float | None
    ) -> tuple[AsyncGenerator[Frame], bool]:
        """Return the frames, and whether to read them ahead of their results."""
        if isinstance(frames, AsyncIterable):
            return _number_frames(self._runtime.iterate(frames), fps or DEFAULT_FPS), False
        source = await self._runtime.offload(open_source, frames, fps)
        # In process, frames that are already in memory leave no work to overlap.
        is_pipelined = source.is_stored and not (
            self.transport.is_in_process and is_in_memory(frames)
        )
        return self._runtime.iterate(source.frames, source.frames.close), is_pipelined

    async def _resolve_settings(self, call: CallSettings) -> tuple[Options, float | None]:
        model = await self.load_model(call.model)
        options = create_options(model, call.omit, call.smallest_face, call.max_faces)
        return options, self._timeout if call.timeout is None else validate_timeout(call.timeout)


async def _number_frames(images: AsyncGenerator[Image], fps: float) -> AsyncGenerator[Frame]:
    index = 0
    async with aclosing(images):
        async for image in images:
            yield Frame(index, index / fps, image)
            index += 1


def _create_empty_batch(options: Options) -> FaceBatch:
    """Return a batch of no faces. It has every signal that is not omitted."""
    manifest = options.model.manifest
    point_count = manifest.scheme.point_count
    shapes = {
        "points": (point_count, 2),
        "confidence": (),
        "visibility": (point_count,),
        "pose": (3,),
        "openness": (len(manifest.scheme.openings),),
        "pupils": (2, 2),
        "blendshapes": (len(manifest.blendshape_names),),
    }
    arrays: dict[str, Any] = {
        name: np.empty((0, *shape), np.float32)
        for name, shape in shapes.items()
        if name not in options.omit
    }
    return FaceBatch(model=manifest, **arrays)
