"""Write model-labelled blendshapes with MediaPipe Face Landmarker (Google, Apache-2.0).

MediaPipe brings its own build of OpenCV, so run this in a separate environment that has
`mediapipe`, `pillow`, `pydantic`, `pyyaml` and `typer`, with `core/` and `training/` on PYTHONPATH.
Every split is labelled: training reads only its own, and the others measure the agreement.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import mediapipe
import numpy as np
import typer

from shapestream_core.geometry.rois import enclosing_square, image_to_crop, scale_rois
from shapestream_core.image.crops import crop_roi
from shapestream_core.model.schema import load_builtin_schema
from shapestream_training.blendshapes import BLENDSHAPE_NAMES
from shapestream_training.datasets.label_tables import write_blendshape_table
from shapestream_training.datasets.public_sets import PublicDatasets
from shapestream_training.datasets.samples import Face
from shapestream_training.datasets.shapes import fit_mean_shape

_CROP_SIZE, _CROP_MARGIN = 256, 2.0
# MediaPipe's points at the schema's anchors: the irises, the nose tip and the mouth corners.
_ANCHOR_INDICES = (468, 473, 4, 61, 291)
# A prediction whose anchors are further from the labels, as a fraction of the face size, failed.
_MAX_ANCHOR_ERROR = 0.05


def read_faces(data: Path) -> Iterator[list[Face]]:
    """Yield the faces to label, in color, by dataset and split."""
    for split in ("train", "validation"):
        datasets = PublicDatasets(data, split, channels=3)
        yield datasets.read_300w()
        yield datasets.read_wflw()
    yield PublicDatasets(data, "train", channels=3).read_mtfl()
    yield PublicDatasets(data, "held-out", channels=3).read_300w_test_sets()


def label_faces(landmarker: Any, faces: list[Face]) -> Iterator[Face]:
    """Yield the `faces` that MediaPipe fits, with their blendshapes."""
    schema = load_builtin_schema("face68")
    mean_shape = fit_mean_shape(np.array([face.points for face in faces]), schema)
    for face in faces:
        roi = scale_rois(enclosing_square(face.points, mean_shape), _CROP_MARGIN)
        rgb = np.ascontiguousarray(crop_roi(face.region, roi, _CROP_SIZE)[..., ::-1])
        result = landmarker.detect(mediapipe.Image(mediapipe.ImageFormat.SRGB, rgb))
        if not result.face_landmarks:
            continue
        anchors = [result.face_landmarks[0][index] for index in _ANCHOR_INDICES]
        predicted = np.array([(anchor.x, anchor.y) for anchor in anchors]) * 2 - 1
        expected = schema.get_anchor_points(image_to_crop(face.points, roi))
        error = np.linalg.norm(predicted - expected, axis=1).mean() * _CROP_MARGIN / 2
        if error < _MAX_ANCHOR_ERROR:
            scores = {entry.category_name: entry.score for entry in result.face_blendshapes[0]}
            yield replace(face, blendshapes=np.array([scores[name] for name in BLENDSHAPE_NAMES]))


def main(data: Path, model_file: Path, table: Path) -> None:
    """Label the faces in DATA with MODEL_FILE (face_landmarker.task), and write TABLE."""
    options = mediapipe.tasks.vision.FaceLandmarkerOptions(
        mediapipe.tasks.BaseOptions(model_asset_path=str(model_file)), output_face_blendshapes=True
    )
    labelled: list[Face] = []
    with mediapipe.tasks.vision.FaceLandmarker.create_from_options(options) as landmarker:
        for faces in read_faces(data):
            fitted = list(label_faces(landmarker, faces))
            print(f"{faces[0].name}, ...: labelled {len(fitted)} of {len(faces)} faces", flush=True)
            labelled += fitted
    write_blendshape_table(table, labelled)


if __name__ == "__main__":
    typer.run(main)
