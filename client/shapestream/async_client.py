"""`AsyncClient`: the calls of `Client` for asyncio, on grpc.aio."""

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import asynccontextmanager, closing
from typing import Self

from shapestream.arguments import Omit
from shapestream.crops import Crops
from shapestream.media.images import BoxList, Image
from shapestream.results import Face, FaceBatch, FrameResult
from shapestream.runtime import AsyncioRuntime, Inputs
from shapestream.session import (
    Backend,
    CallSettings,
    ClientSettings,
    Device,
    Session,
    Tls,
    VideoLocation,
)
from shapestream.tracker import AsyncTracker
from shapestream_core.errors import InvalidInputError, ShapeStreamError
from shapestream_core.model.manifest import ModelManifest
from shapestream_proto.v1.landmarks_pb2 import DescribeResponse


class AsyncClient:
    """Use it in `async with`. The arguments are those of `Client`, and inputs may be async.

    In-process models, blocking sources and the conversion of large images run on threads.
    Cancelling a call also cancels its work.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls = None,
        device: Device = "auto",
        backend: Backend = "auto",
        reconnect_seconds: float = 10.0,
        timeout: float | None = None,
    ) -> None:
        self._settings = ClientSettings(
            address, token, tls, device, backend, reconnect_seconds, timeout
        )
        self._open_session: Session | None = None

    async def __aenter__(self) -> Self:
        self._open_session = await Session.connect(self._settings, AsyncioRuntime())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @property
    def _session(self) -> Session:
        if self._open_session is None:
            raise InvalidInputError("AsyncClient is not connected; use it in `async with`")
        return self._open_session

    async def describe(self, model: str | None = None) -> DescribeResponse:
        """See `Client.describe`."""
        await self._session.load_model(model)
        return self._session.transport.describe()

    async def model_card(self, model: str | None = None) -> ModelManifest:
        """See `Client.model_card`."""
        return (await self._session.load_model(model)).manifest

    async def locate(
        self,
        image: Image,
        boxes: BoxList | None = None,
        *,
        whole_image: bool = False,
        model: str | None = None,
        smallest_face: float | None = None,
        max_faces: int | None = None,
        omit: Omit = (),
        timeout: float | None = None,
    ) -> list[Face]:
        """See `Client.locate`. Any number may be awaited at once; the client throttles them."""
        call = CallSettings(model, omit, timeout, smallest_face, max_faces)
        return await self._session.locate(image, boxes, whole_image, call)

    def locate_many(
        self,
        images: Inputs[Image],
        boxes: Iterable[BoxList | None] | None = None,
        *,
        whole_image: bool = False,
        on_error: Callable[[ShapeStreamError], None] | None = None,
        model: str | None = None,
        smallest_face: float | None = None,
        max_faces: int | None = None,
        omit: Omit = (),
        timeout: float | None = None,
    ) -> AsyncGenerator[list[Face]]:
        """See `Client.locate_many`."""
        call = CallSettings(model, omit, timeout, smallest_face, max_faces)
        return self._session.locate_many(images, boxes, whole_image, on_error, call)

    async def locate_crops(
        self,
        crops: Crops,
        *,
        model: str | None = None,
        omit: Omit = (),
        timeout: float | None = None,
    ) -> FaceBatch:
        """See `Client.locate_crops`."""
        return await self._session.locate_crops(crops, CallSettings(model, omit, timeout))

    def locate_crop_batches(
        self,
        arrays: Inputs[Crops],
        *,
        model: str | None = None,
        omit: Omit = (),
        timeout: float | None = None,
    ) -> AsyncGenerator[FaceBatch]:
        """See `Client.locate_crop_batches`."""
        return self._session.locate_crop_batches(arrays, CallSettings(model, omit, timeout))

    @asynccontextmanager
    async def tracker(
        self,
        *,
        fps: float | None = None,
        smoothing: float = 1.0,
        regions: bool | None = None,
        model: str | None = None,
        smallest_face: float | None = None,
        max_faces: int | None = None,
        omit: Omit = (),
        timeout: float | None = None,
    ) -> AsyncGenerator[AsyncTracker]:
        """See `Client.tracker`. Use it in `async with`."""
        call = CallSettings(model, omit, timeout, smallest_face, max_faces)
        with closing(await self._session.open_tracker(fps, smoothing, regions, call)) as session:
            yield AsyncTracker(session)

    def track(
        self,
        frames: VideoLocation | Inputs[Image],
        fps: float | None = None,
        *,
        smoothing: float = 1.0,
        regions: bool | None = None,
        first_boxes: BoxList | None = None,
        model: str | None = None,
        smallest_face: float | None = None,
        max_faces: int | None = None,
        omit: Omit = (),
        timeout: float | None = None,
    ) -> AsyncGenerator[FrameResult]:
        """See `Client.track`."""
        call = CallSettings(model, omit, timeout, smallest_face, max_faces)
        return self._session.track(frames, fps, smoothing, regions, first_boxes, call)
