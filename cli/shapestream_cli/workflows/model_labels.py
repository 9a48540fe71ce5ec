"""Model-labelled training data: the teachers' predictions on faces of the training split."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from rich.progress import track

from shapestream_cli.workflows.teachers import Teachers
from shapestream_core.arrays import Points
from shapestream_core.geometry.rois import crop_to_image, enclosing_square, get_roi_sizes
from shapestream_core.model.schema import load_builtin_schema
from shapestream_training.datasets.box_sets import read_mask_scenes
from shapestream_training.datasets.label_tables import ShapeRow
from shapestream_training.datasets.public_sets import PublicDatasets
from shapestream_training.datasets.samples import Face
from shapestream_training.datasets.shapes import align_shapes

# Limits for accepting a label, as fractions of the ROI size.
_MAX_DISAGREEMENT = 0.022
_MAX_ANCHOR_ERROR = 0.05
_MAX_ROI_SHIFT = 0.3
_MIN_CONFIDENCE = 0.5
_MIN_FACE_PIXELS = 36
_MAX_RELABELLED_YAW = 50
_REFINEMENT_PASSES = 2
_BATCH_SIZE = 128


def read_unlabelled_faces(data: Path, mean_shape: Points) -> list[Face]:
    """Return the training faces that lack 68 points: MTFL's, and the large ones of box datasets.

    A face with only a box gets `mean_shape` as its initial points.
    """
    datasets, unit_shape = PublicDatasets(data, "train"), align_shapes(mean_shape, mean_shape)
    scenes = [s for s in datasets.read_wider_scenes() if not datasets.has_wflw_test_faces(s)]
    return datasets.read_mtfl() + [
        Face(scene.name, scene.region, crop_to_image(unit_shape, roi))
        for scene in scenes + read_mask_scenes(data, "train")
        for roi in scene.squares[scene.clear & (get_roi_sizes(scene.squares) >= _MIN_FACE_PIXELS)]
    ]


def read_labelled_faces(data: Path) -> list[Face]:
    """Return the training faces whose noisy published labels a student also sees relabelled."""
    datasets = PublicDatasets(data, "train")
    views = [f for f in datasets.read_300w_lp() if f.pose and abs(f.pose.yaw) < _MAX_RELABELLED_YAW]
    return datasets.read_300w() + datasets.read_wflw() + views


def label_faces(teachers: Teachers, faces: Sequence[Face]) -> list[ShapeRow]:
    """Return the teachers' mean prediction for each of `faces` on which they agree."""
    batches = list(batched(faces, _BATCH_SIZE, strict=False))
    return [row for batch in track(batches, "Faces") for row in _label_batch(teachers, batch)]


def _label_batch(teachers: Teachers, faces: Sequence[Face]) -> list[ShapeRow]:
    regions, given = [face.region for face in faces], np.array([face.points for face in faces])
    rois = initial_rois = enclosing_square(given, teachers.mean_shape)
    for _ in range(_REFINEMENT_PASSES):
        rois = enclosing_square(teachers.members[0](regions, rois)["points"], teachers.mean_shape)
    predictions = [predict(regions, rois) for predict in teachers.members]
    names = set.intersection(*map(set, predictions))
    means = {name: np.mean([outputs[name] for outputs in predictions], axis=0) for name in names}

    points, sizes = means["points"], get_roi_sizes(rois)
    deviations = np.array([outputs["points"] for outputs in predictions]) - points
    anchor_offsets = load_builtin_schema("face68").get_anchor_points(points - given)
    has_wrong_anchors = np.linalg.norm(anchor_offsets, axis=-1).mean(-1) > _MAX_ANCHOR_ERROR * sizes
    is_accepted = (
        (np.linalg.norm(deviations, axis=-1).mean(axis=(0, 2)) < _MAX_DISAGREEMENT * sizes)
        & (np.abs(rois[:, 0] - initial_rois[:, 0]) < _MAX_ROI_SHIFT * sizes)
        & (means.get("confidence", 1) > _MIN_CONFIDENCE)
        & ~(has_wrong_anchors & [face.anchors_only for face in faces])
    )
    optional_names = [name for name in ("pupils", "visibility") if name in means]
    return [
        ShapeRow(faces[i].name, points[i], **{name: means[name][i] for name in optional_names})
        for i in np.flatnonzero(is_accepted).tolist()
    ]
