"""The `Track` stream: regions, the resending of full frames, and ids across reconnections."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from shapestream.media.images import copy_pixels
from shapestream.results import Face
from shapestream.runtime import Deadline
from shapestream.transports.protocol import FrameRequest, Options
from shapestream.transports.remote.connection import Connection, ReconnectingStream
from shapestream.transports.remote.messages import pack_image, pack_options, unpack_faces
from shapestream.transports.remote.regions import RegionConfig, RegionEncoder
from shapestream_core.arrays import Pixels
from shapestream_core.errors import DeadlineExceededError, ShapeStreamError
from shapestream_proto.v1 import landmarks_pb2 as pb

_CONFIG = RegionConfig()


@dataclass(slots=True)
class _Frame:
    message: pb.TrackRequest
    pixels: Pixels | None = None
    """Set if the region encoder is to write the image into `message`."""
    allows_regions: bool = False
    is_sent_as_regions: bool = False


class RemoteTrackStream:
    """A frame moves from `_unsent` to `_in_flight`, and its outcome to `_results`.

    When the server requests a full frame, it rejects the later regions too. Those frames return to
    `_unsent`, and their entries in `_in_flight` become None until the rejections have arrived.
    """

    def __init__(
        self,
        connection: Connection,
        limits: pb.Limits,
        options: Options,
        smoothing: float,
        regions: bool | None,
    ) -> None:
        self._runtime, self._limits, self._options = connection.runtime, limits, options
        self._regions = regions
        uses_regions = regions is not False and options.model.manifest.detector is not None
        self._encoder = RegionEncoder(options, _CONFIG) if uses_regions else None
        self._settings = pb.TrackSettings(
            smoothing=smoothing, resends_whole_pictures=uses_regions, **pack_options(options)
        )
        self._stream = ReconnectingStream[pb.TrackRequest, pb.TrackResponse](
            connection, "Track", lambda first: first.settings.CopyFrom(self._settings)
        )
        self._unsent: deque[_Frame] = deque()
        self._in_flight: deque[_Frame | None] = deque()
        self._results: deque[list[Face] | ShapeStreamError] = deque()
        self._previous_shape: tuple[int, ...] | None = None
        self._previous_time = 0.0
        self._needs_full_frame = True
        self.bytes_sent = 0

    async def send(self, request: FrameRequest, deadline: Deadline) -> None:
        frame = await self._runtime.offload(self._prepare_frame, request)
        shape = None if frame.pixels is None else frame.pixels.shape
        frame.allows_regions = (
            shape is not None
            and shape == self._previous_shape
            and _CONFIG.min_step_seconds
            <= request.time - self._previous_time
            <= _CONFIG.max_step_seconds
        )
        await self._flush_unsent()
        while self._unsent or not self._can_transmit(frame):
            await self._process_response(deadline)
            await self._flush_unsent()
        await self._transmit(frame)
        self._previous_shape, self._previous_time = shape, request.time

    async def receive(self, deadline: Deadline) -> list[Face] | ShapeStreamError:
        await self._flush_unsent()
        while not self._results:
            await self._process_response(deadline)
            await self._flush_unsent()
        return self._results.popleft()

    def close(self) -> None:
        self._stream.close()

    def _prepare_frame(self, request: FrameRequest) -> _Frame:
        """Copy the caller's image: into the message, or as pixels for the region encoder."""
        content, channels = request.content, self._options.model.manifest.channels
        message = pb.TrackRequest(
            time=request.time,
            dropped_frames=request.dropped_frames,
            source_outages=request.source_outages,
        )
        runs_detector = content.boxes is None and not content.whole_image
        if (
            self._encoder
            and runs_detector
            and (self._regions or isinstance(content.image, np.ndarray))
        ):
            pixels = copy_pixels(content.image, channels)
            # JPEG has 8 bits, and a huge frame could exceed the message limit even as JPEG.
            if pixels.itemsize == 1 and pixels.size <= self._limits.message_bytes:
                return _Frame(message, pixels)
        pack_image(message.picture, content, channels, self._limits.message_bytes)
        return _Frame(message)

    def _uses_regions(self, frame: _Frame) -> bool:
        # The downscaled frame counts toward the server's limit on regions.
        max_faces = min(_CONFIG.max_faces, self._limits.boxes_per_picture - 1)
        return (
            frame.allows_regions
            and not self._needs_full_frame
            and self._encoder is not None
            and self._encoder.face_count <= max_faces
        )

    def _can_transmit(self, frame: _Frame) -> bool:
        """Regions need the result of a preceding full frame, and nothing may overtake a resend."""
        previous = self._in_flight[-1] if self._in_flight else None
        if previous is None:
            return True
        if not self._uses_regions(frame):
            return not previous.is_sent_as_regions
        return previous.is_sent_as_regions and len(self._in_flight) < _CONFIG.max_frames_in_flight

    async def _flush_unsent(self) -> None:
        while self._unsent and self._can_transmit(self._unsent[0]):
            await self._transmit(self._unsent[0])
            self._unsent.popleft()

    async def _transmit(self, frame: _Frame) -> None:
        message, pixels = frame.message, frame.pixels
        frame.is_sent_as_regions = self._uses_regions(frame)
        if self._encoder and pixels is not None:
            if frame.is_sent_as_regions:
                self._encoder.encode_regions(message.picture.regions, pixels, message.time)
            else:
                message.picture.encoded = await self._runtime.offload(
                    self._encoder.encode_full_frame, pixels, message.time
                )
                frame.pixels, self._needs_full_frame = None, False
        self._stream.send(message)
        self._in_flight.append(frame)
        self.bytes_sent += message.ByteSize()

    async def _process_response(self, deadline: Deadline) -> None:
        try:
            result = (await self._stream.receive(deadline)).result
        except DeadlineExceededError:
            raise
        except ShapeStreamError as error:
            self._results += [error for frame in (*self._in_flight, *self._unsent) if frame]
            self._in_flight.clear()
            self._unsent.clear()
            self._needs_full_frame = True
            return
        if (frame := self._in_flight.popleft()) is None:
            return
        if result.wants_whole_picture and frame.is_sent_as_regions:
            self._requeue_rejected_frames(frame)
            return
        faces = unpack_faces(result, self._options)
        self._results.append(faces)
        if isinstance(faces, ShapeStreamError):
            self._needs_full_frame = True  # the same regions could fail again
            return
        # If the stream restarts on another server, ids continue from here.
        next_id = max((face.id + 1 for face in faces if face.id is not None), default=0)
        self._settings.first_id = max(self._settings.first_id, next_id)
        if self._encoder:
            self._encoder.update(faces, frame.message.time)

    def _requeue_rejected_frames(self, first: _Frame) -> None:
        """Queue `first` as a full frame, and the later frames in flight as they were."""
        first.allows_regions = False
        # New messages leave out the drop and outage counts, which the server has received.
        self._unsent.extendleft(
            _Frame(pb.TrackRequest(time=frame.message.time), frame.pixels, frame.allows_regions)
            for frame in reversed([first, *self._in_flight])
            if frame
        )
        self._in_flight = deque([None] * len(self._in_flight))
