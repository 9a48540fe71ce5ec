"""The immutable state of one track."""

from enum import Enum, auto
from typing import NamedTuple

from shapestream_inference.tracking.appearance import Appearance
from shapestream_inference.tracking.motion import Motion
from shapestream_inference.tracking.smoothing import FilterState


class TrackState(Enum):
    """Between frames, a track is `TRACKED` or `LOST`. The other states last for one frame."""

    TRACKED = auto()
    """The face was found at its predicted ROI."""
    UNSTABLE = auto()
    """It was found there, but its confidence has just dropped: the face may have jumped away."""
    DETECTED = auto()
    """The face came from the detector or from a caller's box."""
    LOST = auto()
    """The face was not found. Its id is kept for `TrackerConfig.max_lost_seconds`."""


class Track(NamedTuple):
    id: int
    state: TrackState
    motion: Motion
    trusted_at: float
    """The time of the last frame with at least `TrackerConfig.trusted_confidence`."""
    appearance: Appearance = Appearance()
    filter_state: FilterState | None = None

    def with_observation(self, state: TrackState, appearance: Appearance) -> Track:
        return Track(self.id, state, self.motion, self.trusted_at, appearance, self.filter_state)
