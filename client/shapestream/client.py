"""`Client`: the blocking interface, to models in this process or on a server."""

from collections.abc import Callable, Generator, Iterable
from typing import Self

from shapestream.arguments import Omit
from shapestream.crops import Crops
from shapestream.media.images import BoxList, Image
from shapestream.results import Face, FaceBatch, FrameResult
from shapestream.runtime import BlockingRuntime, iterate_blocking, run_blocking
from shapestream.session import (
    Backend,
    CallSettings,
    ClientSettings,
    Device,
    Session,
    Tls,
    VideoLocation,
)
from shapestream.tracker import Tracker
from shapestream.transports.protocol import Transport
from shapestream_core.errors import ShapeStreamError
from shapestream_core.model.manifest import ModelManifest
from shapestream_proto.v1.landmarks_pb2 import DescribeResponse


class Client:
    """Predicts landmarks in images, crops and video. Several threads may share one client.

    The calls share these arguments:
        model: A model's name; in process, also a model directory. By default, the first model.
        smallest_face: The minimum face size to detect, in pixels.
        max_faces: Keep only this many faces, the largest.
        omit: The signals to leave out: "pose", "openness", "pupils" or "blendshapes".
        timeout: Overrides the client's `timeout`.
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
        """Connect to a server, or prepare to run models in this process.

        Args:
            address: The server's `host:port`. None runs the models in this process.
            token: The server's token. By default, SHAPESTREAM_TOKEN.
            tls: True to trust the public certificate authorities, or the path of a PEM certificate
                to trust. By default, SHAPESTREAM_TLS (1 or a path).
            device: In process, where the models run.
            backend: In process, how they run. "auto" is "fused" on CUDA, else "adaptive".
            reconnect_seconds: How long to retry while the server is unreachable or full.
            timeout: The maximum wait for each result in seconds, including retries, before
                `DeadlineExceededError`. None sets no limit.
        """
        settings = ClientSettings(address, token, tls, device, backend, reconnect_seconds, timeout)
        self._session = run_blocking(Session.connect(settings, BlockingRuntime()))

    @property
    def transport(self) -> Transport:
        """The internal transport, for the project's own benchmarks."""
        return self._session.transport

    def describe(self, model: str | None = None) -> DescribeResponse:
        """Return the models, limits and execution provider. In process, `model` is loaded first."""
        run_blocking(self._session.load_model(model))
        return self._session.transport.describe()

    def model_card(self, model: str | None = None) -> ModelManifest:
        """Return a model's manifest: its keypoint schema, terms of use, recipes and errors."""
        return run_blocking(self._session.load_model(model)).manifest

    def locate(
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
        """Return the faces in `image`, largest first.

        With `boxes` of (x0, y0, x1, y1) pixels, return one face per box, in order. With
        `whole_image`, the image is the box of one face.
        """
        call = CallSettings(model, omit, timeout, smallest_face, max_faces)
        return run_blocking(self._session.locate(image, boxes, whole_image, call))

    def locate_many(
        self,
        images: Iterable[Image],
        boxes: Iterable[BoxList | None] | None = None,
        *,
        whole_image: bool = False,
        on_error: Callable[[ShapeStreamError], None] | None = None,
        model: str | None = None,
        smallest_face: float | None = None,
        max_faces: int | None = None,
        omit: Omit = (),
        timeout: float | None = None,
    ) -> Generator[list[Face]]:
        """Yield `locate` for each image, pipelined and in order. `boxes` has one list per image.

        An invalid image raises at its position in the results. With `on_error`, that function
        receives the error instead, the image has no faces, and the iteration continues.
        """
        call = CallSettings(model, omit, timeout, smallest_face, max_faces)
        return iterate_blocking(
            self._session.locate_many(images, boxes, whole_image, on_error, call)
        )

    def locate_crops(
        self,
        crops: Crops,
        *,
        model: str | None = None,
        omit: Omit = (),
        timeout: float | None = None,
    ) -> FaceBatch:
        """Return one face per crop, in crop pixels. This call has the highest throughput.

        `crops` is uint8, (N, height, width) for gray or (N, height, width, 3) for BGR, and each
        crop is the box of a face. A large N is split into requests, each with its own `timeout`.
        """
        return run_blocking(self._session.locate_crops(crops, CallSettings(model, omit, timeout)))

    def locate_crop_batches(
        self,
        arrays: Iterable[Crops],
        *,
        model: str | None = None,
        omit: Omit = (),
        timeout: float | None = None,
    ) -> Generator[FaceBatch]:
        """Yield `locate_crops` for each of `arrays`, pipelined and in order."""
        call = CallSettings(model, omit, timeout)
        return iterate_blocking(self._session.locate_crop_batches(arrays, call))

    def tracker(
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
    ) -> Tracker:
        """Return a stream for the caller's own loop over one video.

        Args:
            fps: The rate of frames that are passed without a time.
            smoothing: 0 disables smoothing; more than 1 is steadier and lags more.
            regions: Send a server only the regions around the faces, and periodically a downscaled
                frame. None does so for arrays, True also for encoded frames, and False never.
        """
        call = CallSettings(model, omit, timeout, smallest_face, max_faces)
        return Tracker(run_blocking(self._session.open_tracker(fps, smoothing, regions, call)))

    def track(
        self,
        frames: VideoLocation | Iterable[Image],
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
    ) -> Generator[FrameResult]:
        """Yield the tracked faces in each frame. See `tracker` for `smoothing` and `regions`.

        Args:
            frames: Images, a camera's index, a video's path or a URL. A live source drops the
                frames that arrive while the caller is busy.
            fps: The frame rate. By default, a video's own timestamps, and 30 for images.
            first_boxes: The boxes in the first frame, for a model without a detector.
        """
        call = CallSettings(model, omit, timeout, smallest_face, max_faces)
        return iterate_blocking(
            self._session.track(frames, fps, smoothing, regions, first_boxes, call)
        )

    def close(self) -> None:
        """Close the connection, or unload the in-process models."""
        run_blocking(self._session.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
