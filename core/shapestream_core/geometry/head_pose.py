"""Head pose from landmarks, by fitting a rigid 3-D template under a weak-perspective camera.

Axes: x to the image's right, y down, z away from the camera. Angles follow 300W-LP: positive yaw
turns the nose to the image's left, positive pitch lifts it, and positive roll rotates clockwise.
"""

import math
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from shapestream_core.arrays import Array, Points
from shapestream_core.geometry.rois import as_complex

_ROTATION_NOISE_DEGREES = 2.5
"""The typical error of a fitted rotation."""


class Pose(NamedTuple):
    """Degrees. All three are 0 for an upright head that faces the camera."""

    yaw: float
    pitch: float
    roll: float

    @property
    def rotation(self) -> Array:
        """(3, 3), from the head's axes to the camera's: roll first, then yaw, then pitch."""
        (cy, cp, cr), (sy, sp, sr) = np.cos(np.radians(self)), np.sin(np.radians(self))
        pitch = np.array([[1, 0, 0], [0, cp, sp], [0, -sp, cp]])
        yaw = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
        roll = np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])
        return np.asarray(pitch @ yaw @ roll)

    @classmethod
    def from_rotation(cls, rotation: Array | list[list[float]]) -> Pose:
        """Return the pose whose `rotation` this is, with the pitch within ±90°."""
        first_row, second_row, _ = np.asarray(rotation)
        return cls(*map(math.degrees, _get_euler_angles(first_row + 1j * second_row, math)))


class HeadFit(NamedTuple):
    projections: Array
    """(N, 3), complex: the first row of each rotation matrix, plus i times the second."""
    scales: Array
    """(N, 1): image pixels per template unit."""


class HeadTemplate(BaseModel):
    """The mean 3-D head, and priors on its pose. Field names are stored keys."""

    positions: list[tuple[float, float, float]]
    """Each point's position on the mean head, relative to their centroid."""
    to_camera: list[list[float]]
    """(3, points): a weighted pseudo-inverse of `positions`, from points to the camera matrix."""
    usual_pitch: float
    pitch_spread: float
    roll_spread: float
    """The mean pitch and the standard deviations of pitch and roll, in degrees."""

    def estimate_pose(self, points: Points) -> Pose:
        """Return the pose of one shape, (points, 2)."""
        return Pose(*self.get_angles(self.fit(as_complex(points)[None]))[0].tolist())

    def fit(self, shapes: Array) -> HeadFit:
        """Fit a scaled rotation to each of the complex `shapes` (N, points)."""
        # For a large batch, a complex `@` wakes OpenBLAS's threads, which then spin for 0.1 s.
        (x, y, z), _ = _unpack_columns(np.matvec(self._to_centered_camera, shapes))
        # The polar decomposition of a 2 x 3 matrix, in closed form for rows packed as x + iy.
        skew, norm = x * x + y * y + z * z, abs(x) ** 2 + abs(y) ** 2 + abs(z) ** 2
        shear = skew / (norm + abs(norm**2 - abs(skew) ** 2) ** 0.5 + 1e-30)
        x, y, z = x - shear * x.conjugate(), y - shear * y.conjugate(), z - shear * z.conjugate()
        scale = ((abs(x) ** 2 + abs(y) ** 2 + abs(z) ** 2) / 2) ** 0.5 + 1e-30
        columns = np.array([x / scale, y / scale, z / scale, scale]).reshape(4, -1).T
        return HeadFit(columns[:, :3], columns[:, 3:].real)

    def get_angles(self, fit: HeadFit) -> Array:
        """Return (N, 3): yaw, pitch and roll in degrees.

        Near a profile, pitch and roll rotate about the same axis (gimbal lock), and noise would
        decide between them. They are moved toward their priors as far as the rotation allows.
        """
        projections, xp = _unpack_columns(fit.projections)
        yaw, pitch, roll = _get_euler_angles(projections, xp)
        mean_pitch, pitch_weight, roll_weight, noise_weight, max_roll = self._priors
        sin = xp.sin(yaw)
        # A roll far outside the prior comes from a rotated image, so it is clamped.
        bounded_roll = (abs(roll + max_roll) - abs(roll - max_roll)) / 2
        gradient = (pitch - mean_pitch) * pitch_weight + sin * bounded_roll * roll_weight
        step = gradient / (sin * sin * (roll_weight - noise_weight) + (pitch_weight + noise_weight))
        angles = [xp.degrees(angle) for angle in (yaw, pitch - step, roll - sin * step)]
        return np.array(angles).reshape(3, -1).T

    @cached_property
    def _to_centered_camera(self) -> Array:
        matrix = np.array(self.to_camera)
        return np.ascontiguousarray(matrix - matrix.mean(axis=1, keepdims=True), complex)

    @cached_property
    def _priors(self) -> tuple[float, ...]:
        deviations = (self.pitch_spread, self.roll_spread, _ROTATION_NOISE_DEGREES)
        weights = (math.radians(deviation) ** -2 for deviation in deviations)
        return math.radians(self.usual_pitch), *weights, math.radians(3 * self.roll_spread)


def _unpack_columns(array: Array) -> tuple[Any, ModuleType]:
    """Return the columns of `array`, and the module whose functions apply to them.

    A single row becomes Python numbers, for which the same formulas run several times faster.
    """
    return (array[0].tolist(), math) if len(array) == 1 else (array.T, np)


def _get_euler_angles(projections: Any, xp: ModuleType) -> tuple[Any, Any, Any]:
    """Return yaw, pitch and roll in radians, for the three columns of `HeadFit.projections`."""
    x, y, z = projections
    cosines = (x.conjugate() * y).imag  # cos(yaw) * cos(pitch)
    sign = xp.copysign(1.0, cosines)
    yaw = xp.atan2(z.real, sign * xp.hypot(x.real, y.real))
    return yaw, xp.atan2(sign * z.imag, abs(cosines)), xp.atan2(-sign * y.real, sign * x.real)
