"""Hard negative mining: shapes that a model predicts where there is no face."""

import heapq
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np
from rich.progress import track

from shapestream_core.arrays import Rois
from shapestream_core.errors import InvalidInputError
from shapestream_core.geometry.rois import (
    boxes_to_rois,
    get_bounding_boxes,
    get_roi_distances,
    get_roi_sizes,
    make_rois,
)
from shapestream_core.image.crops import resample_region
from shapestream_core.image.regions import Region, SparseImage
from shapestream_core.model.manifest import ModelManifest
from shapestream_inference.backends.devices import select_device
from shapestream_inference.backends.predictions import Predictions
from shapestream_inference.pipeline.landmarks import LandmarkPipeline
from shapestream_inference.scheduling.operations import run_steps
from shapestream_training.augmentation.backgrounds import sample_roll
from shapestream_training.datasets.box_sets import read_cat_scenes
from shapestream_training.datasets.label_tables import ShapeRow
from shapestream_training.datasets.public_sets import PublicDatasets

_MIN_PROPOSAL_SCORE = 0.15
_MIN_CONFIDENCE = 0.005
# Most candidates are easy, and would dilute those that the model nearly accepts.
_MAX_NEGATIVE_COUNT = 12_000
# A proposal is a part of a face if it is smaller than this fraction of the face.
_MAX_PART_SIZE = 0.5
_RANDOM_ROIS_PER_SCENE = 25
_BACKGROUND_REPEATS = 4


def find_hard_negatives(model_directory: Path, data: Path) -> list[ShapeRow]:
    """Return the model's most confident predictions on non-faces, ordered by image name."""
    candidates = _predict_on_non_faces(model_directory, data)
    hardest = heapq.nlargest(_MAX_NEGATIVE_COUNT, candidates, key=itemgetter(0))
    return sorted((row for _, row in hardest), key=lambda row: row.name)


def _list_candidates(name: str, faces: Predictions) -> list[tuple[float, ShapeRow]]:
    pairs = zip(faces.confidence.tolist(), faces.points, strict=True)
    return [(confidence, ShapeRow(name, points)) for confidence, points in pairs]


def _predict_on_non_faces(model_directory: Path, data: Path) -> Iterator[tuple[float, ShapeRow]]:
    """Yield confidences and shapes on backgrounds, cats, parts of faces and inverted faces."""
    datasets, manifest = PublicDatasets(data, "train"), ModelManifest.load(model_directory)
    pipeline = LandmarkPipeline(model_directory, manifest, select_device("cpu"))
    rng, detector = np.random.default_rng(0), pipeline.detector
    if detector is None:
        raise InvalidInputError(f"the student {model_directory} has no detector to propose ROIs")

    def predict(region: Region, rois: Rois) -> Predictions:
        images = [SparseImage(*region.size, (region,))] * len(rois)
        faces = run_steps(pipeline.backend.predict_from_boxes(images, rois))
        return faces.take(faces.confidence > _MIN_CONFIDENCE)

    def propose_rois(region: Region, zoom: float) -> Rois:
        zoomed = SparseImage(*region.size, (resample_region(region, 1 / zoom),))
        cells = run_steps(detector.propose(zoomed, 0, _MIN_PROPOSAL_SCORE))
        return run_steps(detector.suppress(cells))[0].rois

    scenes = datasets.read_background_scenes() * _BACKGROUND_REPEATS + datasets.read_wider_scenes()
    for scene in track(scenes, "Scenes"):
        # Random ROIs simulate tracks that have drifted off their face.
        x, y = rng.uniform(0, scene.region.size, (_RANDOM_ROIS_PER_SCENE, 2)).T
        half_sizes = np.array([rng.uniform(15, 70) * sample_roll(rng) for _ in x])
        proposals = propose_rois(scene.region, rng.uniform(0.6, 1.4))
        faces = predict(
            scene.region, np.concatenate([proposals, make_rois(x + 1j * y, half_sizes)])
        )
        true_rois = boxes_to_rois(scene.boxes)
        size_ratios = get_roi_sizes(faces.rois)[:, None] / get_roi_sizes(true_rois)
        is_on_face = (get_roi_distances(faces.rois, true_rois) < 0.7) & (size_ratios < 3)
        yield from _list_candidates(scene.name, faces.take(~is_on_face.any(axis=1)))

    for scene in track(read_cat_scenes(data, "train"), "Cats"):
        rois = np.concatenate([scene.squares, scene.squares * (1, 1.4)])
        yield from _list_candidates(scene.name, predict(scene.region, rois))

    for face in track(datasets.read_300w(), "Parts of faces"):
        true_rois = boxes_to_rois(get_bounding_boxes(face.points[None]))
        parts = propose_rois(face.region, rng.uniform(0.7, 1.2))
        parts = parts[get_roi_sizes(parts) < _MAX_PART_SIZE * get_roi_sizes(true_rois)]
        rotated = true_rois * (1, np.exp(1j * np.pi * rng.uniform(0.5, 1.5)))
        faces = predict(face.region, np.concatenate([parts, rotated]))
        # Further away there may be other, unlabelled faces.
        is_near = get_roi_distances(faces.rois, true_rois)[:, 0] < 0.5
        errors = np.linalg.norm(faces.points - face.points, axis=-1).mean(axis=-1)
        is_wrong = errors > 0.2 * get_roi_sizes(true_rois)
        yield from _list_candidates(face.name, faces.take(is_near & is_wrong))
