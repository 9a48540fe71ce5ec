"""The interface that both transports implement, in plain values."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from shapestream.media.images import Image
from shapestream.results import Face, FaceBatch
from shapestream.runtime import Deadline
from shapestream_core.arrays import Array, Boxes
from shapestream_core.errors import ShapeStreamError
from shapestream_core.model.manifest import ModelManifest
from shapestream_core.model.signals import Signal
from shapestream_proto.v1.landmarks_pb2 import DescribeResponse


class Model(NamedTuple):
    name: str
    """The name that the transport resolved; never empty."""
    manifest: ModelManifest


@dataclass(frozen=True, slots=True)
class Options:
    """The settings that all requests of one call share."""

    model: Model
    omit: frozenset[Signal] = frozenset()
    min_face_size: float | None = None
    max_faces: int | None = None


class ImageRequest(NamedTuple):
    image: Image
    boxes: Boxes | None = None
    """(faces, 4) float32. None runs the detector, unless `whole_image` is set."""
    whole_image: bool = False
    is_borrowed: bool = False
    """The caller waits for the result and leaves the array unchanged, so it needs no copy."""


class FrameRequest(NamedTuple):
    content: ImageRequest
    time: float
    """Seconds."""
    dropped_frames: int = 0
    source_outages: int = 0


class Stream[Request, Result](Protocol):
    """Requests that each get one result, in order. Several may be in flight.

    A call that raises on a timeout or a cancellation leaves the stream unchanged.
    """

    async def send(self, request: Request) -> int:
        """Copy and queue `request`, and return its size in bytes. Invalid input may raise."""

    async def poll(self, seconds: float, deadline: Deadline) -> bool:
        """Return whether the oldest result is ready within `seconds`.

        In process, the waiting thread does the work, which only `deadline` interrupts.
        """

    async def receive(self, deadline: Deadline) -> Result | ShapeStreamError:
        """Return the oldest result or that request's error; raise if the stream has failed."""

    def close(self) -> None:
        """Cancel the requests in flight."""


class TrackStream(Protocol):
    """A `Stream` of one video's frames. A failure is the result of every frame in flight."""

    @property
    def bytes_sent(self) -> int: ...

    async def send(self, request: FrameRequest, deadline: Deadline) -> None: ...

    async def receive(self, deadline: Deadline) -> list[Face] | ShapeStreamError: ...

    def close(self) -> None: ...


class Transport(Protocol):
    """Crops are (count, height, width) or (count, height, width, 3) uint8 arrays, not empty."""

    is_in_process: bool

    async def connect(self, deadline: Deadline) -> None: ...

    def describe(self) -> DescribeResponse: ...

    async def load_model(self, name: str) -> Model:
        """Return the model of that name, or the default model for an empty name."""

    async def locate(
        self, request: ImageRequest, options: Options, deadline: Deadline
    ) -> list[Face]: ...

    def get_crop_batch_size(self, crops: Array, options: Options) -> int:
        """Return how many of `crops` go into one request."""

    async def locate_crops(self, crops: Array, options: Options, deadline: Deadline) -> FaceBatch:
        """Process `crops` that fit into one request, without the cost of opening a stream."""

    def open_locate_stream(self, options: Options) -> Stream[ImageRequest, list[Face]]: ...

    def open_crop_stream(self, options: Options) -> Stream[Array, FaceBatch]: ...

    def open_track_stream(
        self, options: Options, smoothing: float, regions: bool | None
    ) -> TrackStream: ...

    async def close(self) -> None: ...
