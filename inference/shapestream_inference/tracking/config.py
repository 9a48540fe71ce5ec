"""The tracker's tuning parameters."""

from dataclasses import dataclass

from shapestream_core.model.detection_defaults import DETECTION_INTERVAL_SECONDS


@dataclass(frozen=True)
class MotionConfig:
    acceleration_seconds: float = 0.025
    """The time constant of the acceleration estimate."""
    average_velocity_seconds: float = 0.3
    """The time constant of the average velocity, which extrapolates a lost track."""
    max_prediction_seconds: float = 0.12
    """The latest velocity is extrapolated for at most this long."""
    min_crop_shift: float = 0.012
    """A face that moves by less than this fraction of its size is cropped at the same ROI, so that
    the crop does not follow landmark noise."""


@dataclass(frozen=True)
class AppearanceConfig:
    min_visibility: float = 0.95
    """A face with a lower mean visibility is occluded, and gets no descriptor."""
    refresh_seconds: float = 0.2
    """The maximum age of a descriptor while the face's shape is unchanged."""
    max_unchanged_distance: float = 0.04
    """The RMS distance between aligned shapes, in half sizes, below which a shape is unchanged."""
    max_pose_distance: float = 0.15
    """The mean distance between aligned shapes above which descriptors are not comparable."""
    min_similarity: float = 0.6
    """The cosine similarity from which two descriptors are the same person."""
    min_median_change: float = 0.06
    """The median difference of two descriptors' values below which a change is only local."""
    average_seconds: float = 1.0
    """The time constant of the average descriptor."""


@dataclass(frozen=True)
class SmoothingConfig:
    head_noise: float = 0.006
    """The head motion, as a fraction of the face size, that passes the filter by half."""
    part_noise: float = 0.012
    """The same for a part's own motion."""
    blendshape_noise: float = 0.06
    """The same for a blendshape coefficient."""
    averaging_seconds: float = 0.5
    """The time constant of averaging a static face."""
    activity_seconds: float = 0.1
    """How long a part that has moved keeps passing small changes, as at the end of a blink."""


@dataclass(frozen=True)
class TrackerConfig:
    detection_interval_seconds: float = DETECTION_INTERVAL_SECONDS
    """How often the detector runs on the changed part of the frame."""
    full_detection_interval_seconds: float = 2.0
    """How often it runs on the full frame while no track is lost."""
    max_lost_seconds: float = 1.5
    """A lost face that is detected again within this time keeps its id."""
    trusted_confidence: float = 0.9
    """A tracked face with this confidence is always kept."""
    min_occluded_confidence: float = 0.3
    """The confidence that keeps a face that was recently trusted, such as one behind a hand."""
    max_occluded_seconds: float = 1.0
    """How long after it was last trusted a face is kept at `min_occluded_confidence`."""
    max_occluded_displacement: float = 0.12
    """Its maximum offset from the predicted ROI, as a fraction of its size."""
    unstable_confidence: float = 0.75
    """A track that drops from trusted to below this in one frame is `UNSTABLE`."""
    max_replacement_distance: float = 1.0
    """A detection within this many ROI sizes of an unstable track replaces it."""
    association_gate: float = 1.5
    """The maximum association cost, in ROI sizes. It grows by the same amount per second lost."""
    max_maneuver_seconds: float = 0.5
    """For this long, a lost face may keep its speed in any direction, which widens its gate."""
    stopped_track_penalty: float = 0.25
    """Added to the cost of assuming that a lost face stopped instead of moving on."""
    min_size_advantage: float = 1.1
    """Under `max_faces`, how much larger a new face must be to displace a tracked one."""
    decoded_margin: float = 1.6
    """A JPEG is decoded down to this many half extents below the center of the lowest face."""
    motion: MotionConfig = MotionConfig()
    appearance: AppearanceConfig = AppearanceConfig()
    smoothing: SmoothingConfig = SmoothingConfig()
