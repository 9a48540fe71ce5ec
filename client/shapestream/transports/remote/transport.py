"""`RemoteTransport`: the `Transport` for a server."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from shapestream.media.images import Image
from shapestream.results import Face, FaceBatch, unwrap_result
from shapestream.runtime import Deadline
from shapestream.transports.protocol import ImageRequest, Model, Options, Stream, TrackStream
from shapestream.transports.remote import messages
from shapestream.transports.remote.channels import Method
from shapestream.transports.remote.connection import Connection, ReconnectingStream
from shapestream.transports.remote.throttle import Throttle
from shapestream.transports.remote.track_stream import RemoteTrackStream
from shapestream_core.arrays import Array
from shapestream_core.errors import LimitError, ShapeStreamError, UnknownModelError
from shapestream_core.limits import MIB
from shapestream_core.model.manifest import ModelManifest
from shapestream_proto.v1 import landmarks_pb2 as pb


@dataclass(frozen=True)
class RemoteConfig:
    describe_timeout_seconds: float = 10.0
    max_concurrent_calls: int = 32
    max_concurrent_bytes: int = 24 * MIB
    """Unary calls beyond either limit wait in the client, before their images are copied."""
    assumed_image_bytes: int = 2 * MIB
    """What a path or a PIL image counts toward `max_concurrent_bytes`."""
    crop_batch_size: int = 256
    crop_batch_bytes: int = 4 * MIB
    """A crop message is at most this large: enough to fill a GPU, and small enough to pipeline."""
    max_inline_bytes: int = MIB // 2
    """On an event loop, larger inputs are converted on a thread."""


_CONFIG = RemoteConfig()


def _estimate_bytes(image: Image) -> int:
    if isinstance(image, bytes | bytearray):
        return len(image)
    return getattr(image, "nbytes", _CONFIG.assumed_image_bytes)


class RemoteTransport:
    is_in_process = False

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._description = pb.DescribeResponse()
        self._throttle = Throttle(
            _CONFIG.max_concurrent_calls, _CONFIG.max_concurrent_bytes, connection.runtime
        )

    async def connect(self, deadline: Deadline) -> None:
        self._description = await self.connection.call(
            "Describe", pb.DescribeRequest(), deadline, _CONFIG.describe_timeout_seconds
        )

    def describe(self) -> pb.DescribeResponse:
        return self._description

    async def load_model(self, name: str) -> Model:
        for model in self._description.models:
            if name in ("", model.name):
                return Model(model.name, ModelManifest.model_validate_json(model.card_json))
        names = ", ".join(model.name for model in self._description.models)
        raise UnknownModelError(f"unknown model {name!r}; {self.connection.address} has: {names}")

    async def locate(
        self, request: ImageRequest, options: Options, deadline: Deadline
    ) -> list[Face]:
        async with self._throttle.reserve(_estimate_bytes(request.image), deadline):
            message, _ = await self._pack_image(options, request)
            response = await self.connection.call("Locate", message, deadline)
        return unwrap_result(_unpack_locate_response(response, options))

    def get_crop_batch_size(self, crops: Array, options: Options) -> int:
        limits, (height, width) = self._description.limits, crops.shape[1:3]
        crop_bytes = height * width * (options.model.manifest.channels if crops.ndim == 4 else 1)
        if (max_count := (limits.message_bytes - messages.HEADER_BYTES) // crop_bytes) < 1:
            raise LimitError(
                f"one {width}x{height} crop has {crop_bytes} bytes, which does not fit into the "
                f"server's message limit of {limits.message_bytes} bytes; downscale the crops"
            )
        preferred_count = min(_CONFIG.crop_batch_size, _CONFIG.crop_batch_bytes // crop_bytes)
        return int(max(min(preferred_count, max_count, limits.crops_per_message), 1))

    async def locate_crops(self, crops: Array, options: Options, deadline: Deadline) -> FaceBatch:
        async with self._throttle.reserve(crops.nbytes, deadline):
            message, _ = await self._pack_crops(options, crops)
            response = await self.connection.call("LocateCrops", message, deadline)
        return unwrap_result(messages.unpack_face_batch(response, options))

    def open_locate_stream(self, options: Options) -> Stream[ImageRequest, list[Face]]:
        pack = partial(self._pack_image, options)
        unpack = partial(_unpack_locate_response, options=options)
        return _MessageStream(self.connection, "LocateStream", pack, unpack)

    def open_crop_stream(self, options: Options) -> Stream[Array, FaceBatch]:
        pack = partial(self._pack_crops, options)
        unpack = partial(messages.unpack_face_batch, options=options)
        return _MessageStream(self.connection, "LocateCrops", pack, unpack)

    def open_track_stream(
        self, options: Options, smoothing: float, regions: bool | None
    ) -> TrackStream:
        limits = self._description.limits
        return RemoteTrackStream(self.connection, limits, options, smoothing, regions)

    async def close(self) -> None:
        await self.connection.channel.close()

    async def _pack_image(
        self, options: Options, request: ImageRequest
    ) -> tuple[pb.LocateRequest, int]:
        def pack() -> tuple[pb.LocateRequest, int]:
            message = pb.LocateRequest(**messages.pack_options(options))
            channels = options.model.manifest.channels
            max_bytes = self._description.limits.message_bytes
            return message, messages.pack_image(
                message.pictures.add(), request, channels, max_bytes
            )

        return await self._convert(pack, _estimate_bytes(request.image))

    async def _pack_crops(self, options: Options, crops: Array) -> tuple[pb.CropBatch, int]:
        return await self._convert(partial(messages.pack_crops, crops, options), crops.nbytes)

    async def _convert[Result](self, pack: Callable[[], Result], byte_count: int) -> Result:
        if byte_count <= _CONFIG.max_inline_bytes:
            return pack()
        return await self.connection.runtime.offload(pack)


def _unpack_locate_response(
    response: pb.LocateResponse, options: Options
) -> list[Face] | ShapeStreamError:
    return messages.unpack_error(response) or messages.unpack_faces(response.results[0], options)


class _MessageStream[Request, Result]:
    """A `Stream` whose requests share no state: each is one message, and has one response."""

    def __init__(
        self,
        connection: Connection,
        method: Method,
        pack: Callable[[Request], Awaitable[tuple[Any, int]]],
        unpack: Callable[[Any], Result | ShapeStreamError],
    ) -> None:
        self._stream = ReconnectingStream[Any, Any](connection, method)
        self._pack, self._unpack = pack, unpack

    async def send(self, request: Request) -> int:
        message, byte_count = await self._pack(request)
        self._stream.send(message)
        return byte_count

    async def poll(self, seconds: float, deadline: Deadline) -> bool:
        return await self._stream.poll(seconds)

    async def receive(self, deadline: Deadline) -> Result | ShapeStreamError:
        return self._unpack(await self._stream.receive(deadline))

    def close(self) -> None:
        self._stream.close()
