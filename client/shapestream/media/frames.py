"""The types that all frame sources share."""

from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from shapestream.media.images import Image

DEFAULT_FPS = 30.0


class Frame(NamedTuple):
    """One frame of a source."""

    index: int  # type: ignore[assignment]  # shadows tuple.index
    """Counts from 0. Frames that a live source dropped leave gaps."""
    time: float
    """Seconds from the start of the source; strictly increasing."""
    image: Image
    outage_count: int = 0
    """Number of times a live source lost its connection since the previous frame."""
    wall_time: float | None = None
    """For a live source, the Unix time at which the frame was received."""


Frames = Generator[Frame]


class AudioReference(NamedTuple):
    """Where the audio of a stored video can be read."""

    location: Path | str
    start_time: float
    """The container timestamp, in seconds, that corresponds to `Frame.time` 0."""


@dataclass
class SourceStats:
    """Counters that a source updates while it is read."""

    corrupt_frames: int = 0
    """Frames that were skipped because they could not be decoded."""
    dropped_frames: int = 0
    """Live frames that were skipped because the consumer was too slow."""
    outages: int = 0


@dataclass(frozen=True)
class Source:
    """An open sequence of frames. Closing `frames` releases it."""

    name: str
    """Contains no credentials, so it is safe to print."""
    frames: Frames
    fps: float = DEFAULT_FPS
    frame_count: int | None = None
    """An estimate for progress bars, if the length is known."""
    is_stored: bool = False
    """All frames exist already, so reading ahead adds no latency."""
    is_live: bool = False
    audio: AudioReference | None = field(default=None, repr=False)  # a URL may hold a password
    stats: SourceStats = field(default_factory=SourceStats)
