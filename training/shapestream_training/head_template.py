"""Fitting the rigid 3-D template for head pose estimation, from views with known poses."""

from collections.abc import Sequence

import numpy as np

from shapestream_core.geometry.head_pose import HeadTemplate, Pose
from shapestream_core.model.schema import KeypointSchema
from shapestream_training.datasets.samples import Face
from shapestream_training.datasets.shapes import flip_points

_ITERATIONS = 5
# The prediction error added to the label noise, in vertical standard deviations of the points.
_POINT_NOISE = 0.1


def fit_head_template(faces: Sequence[Face], schema: KeypointSchema) -> HeadTemplate:
    """Fit the template and each view's scale to `faces` by alternating least squares."""
    views, poses = [], []
    for face in faces:
        assert face.pose is not None
        yaw, pitch, roll = face.pose
        views += [face.points, flip_points(face.points, schema)]
        poses += [face.pose, Pose(-yaw, pitch, -roll)]
    observed = np.array(views) - np.mean(views, axis=1, keepdims=True)
    cameras = np.array([pose.rotation[:2] for pose in poses])
    scales = observed[..., 1].std(axis=1)
    for _ in range(_ITERATIONS):
        unscaled = (
            (observed / scales[:, None, None]).transpose(0, 2, 1).reshape(-1, schema.point_count)
        )
        head = np.linalg.lstsq(cameras.reshape(-1, 3), unscaled, rcond=None)[0].T
        projected = head @ cameras.transpose(0, 2, 1)
        scales = (projected * observed).sum(axis=(1, 2)) / np.square(projected).sum(axis=(1, 2))

    # Generalized least squares gives less weight to points that expression and identity move.
    residuals = unscaled - cameras.reshape(-1, 3) @ head.T
    weighted = np.linalg.solve(np.cov(residuals.T) + _POINT_NOISE**2 * np.eye(len(head)), head)
    to_camera = np.linalg.solve(head.T @ weighted, weighted.T)
    _, pitches, rolls = np.array(poses).T
    return HeadTemplate(
        positions=head.round(4).tolist(),
        to_camera=to_camera.round(5).tolist(),
        usual_pitch=pitches.mean().round(2),
        pitch_spread=max(pitches.std().round(2), 1),
        roll_spread=max(rolls.std().round(2), 1),
    )
