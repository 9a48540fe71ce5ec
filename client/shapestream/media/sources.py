"""Opens any frame source: images, a video file, a local camera or a URL.

PyAV is imported on first use, because it adds to the start-up time of programs that read no video.
"""

import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from shapestream.media.camera import open_camera
from shapestream.media.frames import (
    DEFAULT_FPS,
    AudioReference,
    Frame,
    Frames,
    Source,
    SourceStats,
)
from shapestream.media.images import Image, is_image_collection
from shapestream.media.live import LiveConfig, read_live_frames
from shapestream_core.errors import InvalidInputError

if TYPE_CHECKING:
    from shapestream.media.video_reader import VideoReader

__all__ = [
    "DEFAULT_FPS",
    "Frame",
    "Frames",
    "Source",
    "open_source",
    "open_url",
    "parse_source_argument",
    "redact_url",
]


def open_source(
    source: Source | Iterable[Image] | int | str | os.PathLike[str], fps: float | None = None
) -> Source:
    """Open images, a local camera's index, a video's path or a URL. A `Source` is returned as is.

    `fps` is the frame rate of images (default 30). It overrides a stored video's timestamps.
    """
    if isinstance(source, Source):
        return source
    if isinstance(source, int):
        return open_camera(source)
    if isinstance(source, str) and "://" in source:
        return open_url(source, fps)
    if isinstance(source, str | os.PathLike):
        return _open_file(Path(source), fps)
    if not is_image_collection(source):
        raise InvalidInputError(
            f"cannot track this {type(source).__name__}: pass a list or generator of frames, a "
            "video's path, a URL or a camera's index. For one image, use locate"
        )
    rate = fps or DEFAULT_FPS
    frames = (Frame(index, index / rate, image) for index, image in enumerate(source))
    return Source("images", frames, rate, is_stored=isinstance(source, Sequence))


def open_url(
    url: str,
    fps: float | None = None,
    *,
    name: str | None = None,
    config: LiveConfig | None = None,
    stop: threading.Event | None = None,
    on_outage: Callable[[str], None] | None = None,
) -> Source:
    """Open a recording or a live stream, or raise `UnavailableError`.

    Args:
        fps: Overrides a recording's timestamps.
        name: The source's name. The default is the URL's scheme and host.
        config: Timeouts, buffering and reconnection.
        stop: Another thread may set this to end a live stream.
        on_outage: Called on the reader thread, with the cause, when a live connection is lost.
    """
    from shapestream.media.network import NetworkStream

    name, config = name or redact_url(url), config or LiveConfig()
    stream = NetworkStream(url, name, config, on_outage)
    reader = stream.connect()
    if reader.is_stored:
        return _create_stored_source(name, reader, fps, url, stream.stats)
    frames = read_live_frames(partial(stream.read_captures, reader), config, stream.stats, stop)
    return Source(name, frames, reader.fps, is_live=True, stats=stream.stats)


def parse_source_argument(text: str) -> int | str:
    """Convert a command-line argument to a camera's index if it is a number, else a path or URL."""
    return int(text) if text.isdecimal() else os.path.expanduser(text)  # noqa: PTH111  (or a URL)


def redact_url(url: str) -> str:
    """Return only the scheme and the host, because the path and query may hold credentials too."""
    scheme, _, remainder = url.partition("://")
    # If an @ follows a / or ?, either side of it may be the secret, so the host is omitted.
    host = re.fullmatch(r"(?:[^/?#]*@)?([\w.:\[\]-]*)(?:[/?#][^@]*)?", remainder)
    return f"{scheme}://{host[1] if host else '...'}"


def _open_file(path: Path, fps: float | None) -> Source:
    from shapestream.media.video_reader import VideoReader

    if not path.exists():
        raise InvalidInputError(f"no such file: {path}")
    if path.is_dir():
        raise InvalidInputError(f"{path} is a directory; pass a video, or a list of images")
    stats = SourceStats()
    reader = VideoReader(path, str(path), stats)
    # A pipe cannot be opened a second time for its audio.
    return _create_stored_source(str(path), reader, fps, path if path.is_file() else None, stats)


def _create_stored_source(
    name: str,
    reader: VideoReader,
    fps: float | None,
    audio_location: Path | str | None,
    stats: SourceStats,
) -> Source:
    def read_frames() -> Frames:
        with closing(reader.read_frames()) as frames:
            for index, (seconds, pixels) in enumerate(frames):
                yield Frame(index, index / fps if fps else seconds, pixels)

    return Source(
        name,
        read_frames(),
        fps or reader.fps,
        reader.estimate_frame_count(),
        is_stored=True,
        audio=AudioReference(audio_location, reader.start_time) if audio_location else None,
        stats=stats,
    )
