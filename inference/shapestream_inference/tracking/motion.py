"""The motion model that predicts a tracked ROI."""

from typing import NamedTuple

from shapestream_inference.tracking.config import MotionConfig

type Roi = tuple[complex, complex]
"""Center and half-size vector, in image pixels."""


class Motion(NamedTuple):
    """Model B is steadiest when every crop frames the face alike, so prediction has no lag."""

    roi: Roi
    time: float
    crop_roi: Roi
    """Where the latest frame was cropped."""
    velocity: complex = 0j
    acceleration: complex = 0j
    average_velocity: complex = 0j
    age_seconds: float = 0.0

    def predict(self, time: float, config: MotionConfig) -> Roi:
        """Return the ROI at which to crop the frame at `time`."""
        (center, half_size), (crop_center, crop_half_size) = self.roi, self.crop_roi
        seconds = min(time - self.time, config.max_prediction_seconds)
        step = (self.velocity + self.acceleration * seconds) * seconds
        shift = max(abs(center - crop_center), abs(half_size - crop_half_size), abs(step) / 2)
        if shift > config.min_crop_shift * 2 * abs(half_size):
            return center + step, half_size
        return self.crop_roi

    def extrapolate(self, time: float) -> Roi:
        """Return where a lost face would be at `time`, at its average velocity."""
        return self.roi[0] + self.average_velocity * (time - self.time), self.roi[1]

    def get_speed(self) -> float:
        """Return the larger of the latest and the average speed, in pixels per second."""
        return max(abs(self.velocity), abs(self.average_velocity))

    def is_leaving(self, frame_size: tuple[int, int], config: MotionConfig) -> bool:
        """Return whether the ROI is about to cross an edge of a frame of (width, height) pixels."""
        center = self.roi[0] + self.velocity * config.max_prediction_seconds
        width, height = frame_size
        clearance = min(center.real, center.imag, width - center.real, height - center.imag)
        return clearance < abs(self.roi[1])

    def update(self, roi: Roi, time: float, is_continuous: bool, config: MotionConfig) -> Motion:
        """Return the state after observing `roi`; `is_continuous` is false for a new detection."""
        if (seconds := time - self.time) <= 0:
            return self
        velocity, acceleration = (roi[0] - self.roi[0]) / seconds, 0j
        if is_continuous and self.age_seconds:
            change = (velocity - self.velocity) / seconds - self.acceleration
            gain = seconds / (seconds + config.acceleration_seconds)
            acceleration = self.acceleration + change * gain
        gain = seconds / (seconds + min(self.age_seconds, config.average_velocity_seconds))
        average = self.average_velocity + (velocity - self.average_velocity) * gain
        return Motion(
            roi,
            time,
            self.predict(time, config),
            velocity if is_continuous else average,
            acceleration,
            average,
            self.age_seconds + seconds,
        )
