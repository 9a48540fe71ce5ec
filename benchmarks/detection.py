"""Measures recall and false positives with no box given and the default settings.

docs/video-and-photos.md describes each method. `--tuning` replaces the test images with the
validation split, which is the only one that thresholds may be selected on.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import cv2
import numpy as np
import typer

from portraits import Portrait, load_portraits
from shapestream import Client, Face
from shapestream_cli.app import Data, Model
from shapestream_core.arrays import Array, Boxes
from shapestream_core.geometry.metrics import FAILURE_PERCENT, compute_nme
from shapestream_core.geometry.rois import (
    boxes_to_rois,
    get_bounding_boxes,
    get_roi_distances,
    get_roi_sizes,
)
from shapestream_training.datasets.box_sets import read_cat_scenes, read_mask_boxes
from shapestream_training.datasets.public_sets import PublicDatasets

Metrics = Iterator[tuple[str, str]]
"""Each metric's name and formatted value."""
_FPS = 30
_CLIP_FRAME_COUNT = 45
_HD_SIZE = (1280, 720)
_MIN_BOX_SIZE = 32
_MAX_CENTER_DISTANCE = 0.35
_MAX_SIZE_RATIO = 1.7


@dataclass
class Benchmark:
    client: Client
    model: str | None
    datasets: PublicDatasets
    portraits: list[Portrait]


def match_boxes(boxes: Boxes, faces: Sequence[Face]) -> Array:
    """Return whether each of `boxes` (N, 4) has one of `faces` at about its position and size."""
    expected = boxes_to_rois(boxes)
    actual = boxes_to_rois(np.array([face.box for face in faces]).reshape(-1, 4))
    size_errors = np.abs(np.log(get_roi_sizes(expected)[:, None] / get_roi_sizes(actual)))
    is_near = get_roi_distances(expected, actual) < _MAX_CENTER_DISTANCE
    return np.asarray((is_near & (size_errors < np.log(_MAX_SIZE_RATIO))).any(axis=1))


def _select_large_boxes(boxes: Boxes) -> Boxes:
    return np.asarray(boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= _MIN_BOX_SIZE])


def _format_recall(matches: Sequence[bool]) -> str:
    return f"{np.mean(matches):.1%} ({sum(matches)} of {len(matches)})"


def add_black_mask(view: Portrait) -> Portrait:
    """Fill the polygon of jaw points 1 to 15 and nose point 28."""
    polygon = view.points[[*range(1, 16), 28]].round().astype(np.int32)
    return view._replace(pixels=cv2.fillPoly(view.pixels.copy(), [polygon], (0, 0, 0)))


def add_backlight(view: Portrait, gain: float) -> Portrait:
    """Multiply an ellipse around the head by `gain`, and make everything else white."""
    x0, y0, x1, y1 = get_bounding_boxes(view.points)
    rows, columns = np.indices(view.pixels.shape[:2])
    x, y = (columns - x0) / (x1 - x0), (rows - y0) / (y1 - y0)
    is_head = np.hypot((x - 0.5) / 0.65, (y - 0.35) / 0.85) < 1
    pixels = np.where(is_head[..., None], view.pixels * gain, 255)
    return view._replace(pixels=pixels.astype(np.uint8))


def add_half_shadow(view: Portrait) -> Portrait:
    """Multiply everything left of the nose tip by 0.1."""
    gains = np.where(np.arange(view.pixels.shape[1]) < view.points[30, 0], 0.1, 1)
    return view._replace(pixels=(view.pixels * gains[:, None]).astype(np.uint8))


CONDITIONS: dict[str, Callable[[Portrait], Portrait]] = {
    "Black mask": add_black_mask,
    "Head at 20% brightness, on white": partial(add_backlight, gain=0.2),
    "Head at 10% brightness, on white": partial(add_backlight, gain=0.1),
    "Half of the face at 10% brightness": add_half_shadow,
}
PLACEMENTS: dict[str, Callable[[Portrait], Portrait]] = {
    "Rolled 45 degrees": lambda portrait: portrait.place_in_frame(160, roll_degrees=45),
    "Rolled 90 degrees": lambda portrait: portrait.place_in_frame(160, roll_degrees=90),
    "Rolled 180 degrees": lambda portrait: portrait.place_in_frame(160, roll_degrees=180),
    "32 px in 720p": lambda portrait: portrait.place_in_frame(32, _HD_SIZE),
    "64 px in 720p": lambda portrait: portrait.place_in_frame(64, _HD_SIZE),
    "Close-up": lambda portrait: portrait.place_in_frame(460),
    "Truncated by the edge": lambda portrait: portrait.place_in_frame(200, center=(50, 240)),
}


def measure_placements(benchmark: Benchmark) -> Metrics:
    """A face counts only if its landmark error is under `FAILURE_PERCENT`."""
    for name, place_portrait in PLACEMENTS.items():
        matches = [
            any(
                compute_nme(face.points, view.points, face.model.scheme) < FAILURE_PERCENT
                for face in benchmark.client.locate(view.pixels, model=benchmark.model)
            )
            for view in map(place_portrait, benchmark.portraits)
        ]
        yield name, _format_recall(matches)


def measure_conditions(benchmark: Benchmark) -> Metrics:
    """A face in a 1.5 s clip counts if it is in every frame from 0.5 s on."""
    client, model, rng = benchmark.client, benchmark.model, np.random.default_rng(0)
    for name, add_condition in CONDITIONS.items():
        image_matches, video_matches = [], []
        for portrait in benchmark.portraits:
            view = add_condition(portrait.place_in_frame(150))
            boxes = get_bounding_boxes(view.points[None])
            image_matches.append(match_boxes(boxes, client.locate(view.pixels, model=model))[0])
            # Generating noise costs more than tracking, so the clip cycles through five frames.
            frames = [view.encode_with_noise(rng) for _ in range(5)] * (_CLIP_FRAME_COUNT // 5)
            results = list(client.track(frames, _FPS, model=model))[_FPS // 2 :]
            video_matches.append(all(match_boxes(boxes, result.faces)[0] for result in results))
        yield f"{name}: image", _format_recall(image_matches)
        yield f"{name}: video", _format_recall(video_matches)


def measure_yaw(benchmark: Benchmark) -> Metrics:
    frontal_matches: list[bool] = []
    profile_matches: list[bool] = []
    for label in benchmark.datasets.read_merl_rav():
        assert label.pose
        faces = benchmark.client.locate(benchmark.datasets.root / label.name, model=benchmark.model)
        matches = frontal_matches if abs(label.pose.yaw) < 45 else profile_matches
        matches.extend(match_boxes(get_bounding_boxes(label.points[None]), faces))
    yield "MERL-RAV, yaw under 45 degrees", _format_recall(frontal_matches)
    yield "MERL-RAV, yaw of 45 degrees and more", _format_recall(profile_matches)


def measure_masks(benchmark: Benchmark) -> Metrics:
    root, split = benchmark.datasets.root, benchmark.datasets.split
    matches: list[bool] = []
    for name, boxes in read_mask_boxes(root, split, masked_only=True).items():
        faces = benchmark.client.locate(root / name, model=benchmark.model)
        matches.extend(match_boxes(_select_large_boxes(boxes), faces))
    yield f"Masked faces of {_MIN_BOX_SIZE} px and more", _format_recall(matches)


def measure_wider(benchmark: Benchmark) -> Metrics:
    """Every large face counts, however occluded or blurred it is."""
    datasets = benchmark.datasets
    matches: list[bool] = []
    for scene in datasets.read_wider_scenes("val" if datasets.split == "held-out" else "train"):
        faces = benchmark.client.locate(scene.region.pixels, model=benchmark.model)
        matches.extend(match_boxes(_select_large_boxes(scene.boxes), faces))
    yield f"WIDER faces of {_MIN_BOX_SIZE} px and more", _format_recall(matches)


def measure_false_positives(benchmark: Benchmark) -> Metrics:
    datasets = benchmark.datasets
    for name, scenes in (
        ("scenes with no face", datasets.read_background_scenes()),
        ("cat photos", read_cat_scenes(datasets.root, datasets.split)),
    ):
        images = [scene.region.pixels for scene in scenes]
        face_count = sum(map(len, benchmark.client.locate_many(images, model=benchmark.model)))
        yield f"False positives in {name}", f"{face_count} in {len(images)} images"


_EXPERIMENTS = {
    "placements": measure_placements,
    "conditions": measure_conditions,
    "yaw": measure_yaw,
    "masks": measure_masks,
    "wider": measure_wider,
    "false-positives": measure_false_positives,
}


def main(
    data: Data,
    experiments: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(_EXPERIMENTS)}. Default: all.")
    ] = None,
    tuning: Annotated[bool, typer.Option(help="Use the validation split.")] = False,
    model: Model = None,
) -> None:
    if unknown := set(experiments or ()) - set(_EXPERIMENTS):
        raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(_EXPERIMENTS)}")
    datasets = PublicDatasets(data, "validation" if tuning else "held-out")
    with Client() as client:
        benchmark = Benchmark(client, model, datasets, load_portraits(data, tuning))
        for experiment in experiments or _EXPERIMENTS:
            for name, value in _EXPERIMENTS[experiment](benchmark):
                print(f"{name:<44}{value}", flush=True)


if __name__ == "__main__":
    typer.run(main)
