"""Measures tracking stability, confidence, visibility and pose with the default settings.

docs/video-and-photos.md describes each method. `--tuning` replaces the test images with the
validation split, which is the only one that settings may be selected on.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
import typer

from portraits import Portrait, jitter_box, load_portraits
from shapestream import Client, Face
from shapestream_cli.app import Data, Model
from shapestream_cli.local_server import start_local_server
from shapestream_core.arrays import Array, Points
from shapestream_core.geometry.metrics import FAILURE_PERCENT, compute_nme
from shapestream_core.geometry.rois import boxes_to_rois, get_bounding_boxes, get_roi_sizes
from shapestream_core.image.regions import Region
from shapestream_training.augmentation.eyelids import close_eyelid
from shapestream_training.datasets.public_sets import PublicDatasets

Metrics = Iterator[tuple[str, str]]
"""Each metric's name and formatted value."""
_FPS = 30


def _compute_error(face: Face, expected_points: Points) -> float:
    return float(compute_nme(face.points, expected_points, face.model.scheme))


@dataclass
class Benchmark:
    client: Client
    model: str | None
    datasets: PublicDatasets
    portraits: list[Portrait]

    def track_face(
        self, frames: list[bytes], expected_points: list[Points], smoothing: float = 1.0
    ) -> list[Face]:
        """Return each frame's face nearest to `expected_points`. A lost face is an error."""
        results = self.client.track(
            frames, _FPS, model=self.model, smoothing=smoothing, regions=True
        )
        return [
            min(result.faces, key=lambda face: _compute_error(face, points))
            for result, points in zip(results, expected_points, strict=True)
        ]


def _format_auc(positives: Array | list[float], negatives: Array | list[float]) -> str:
    """Format the area under the ROC curve: the probability that a positive outranks a negative."""
    ordered = np.sort(negatives)
    ranks = sum(np.searchsorted(ordered, positives, side) for side in ("left", "right")) / 2
    return f"{np.mean(ranks) / len(ordered):.4f} ({len(positives)} against {len(negatives)})"


def measure_stability(benchmark: Benchmark) -> Metrics:
    for name, amplitude in (("Jitter on a still face", 0), ("Slip on a swaying face", 60)):
        rng, deviations = np.random.default_rng(0), []
        offsets = amplitude * np.sin(2 * np.pi * np.arange(60) / _FPS)
        for portrait in benchmark.portraits:
            views = [portrait.place_in_frame(150, center=(320 + x, 240)) for x in offsets]
            expected_points = [view.points for view in views]
            faces = benchmark.track_face([v.encode_with_noise(rng) for v in views], expected_points)
            residuals = np.subtract([face.points for face in faces], expected_points)[10:]
            deviation = np.sqrt(np.square(residuals - residuals.mean(axis=0)).sum(axis=-1).mean())
            deviations.append(100 * deviation / views[0].eye_distance)
        yield name, f"{np.mean(deviations):.3f}% of the eye distance"


def measure_blink(benchmark: Benchmark) -> Metrics:
    """Divide the amplitude of a synthetic 150 ms blink with smoothing by that without."""
    rng, ratios = np.random.default_rng(0), []
    schema = benchmark.client.model_card(benchmark.model).scheme
    for portrait in benchmark.portraits:
        view, frames = portrait.place_in_frame(150), []
        for frame_index in range(20):
            region, points = Region(view.pixels), view.points
            closure = 0.9 * np.cos(np.pi * np.clip((frame_index - 15) / _FPS / 0.15, -0.5, 0.5))
            for eyelid in schema.eyelids:
                region, points = close_eyelid(region, points, eyelid, closure)
            frames.append(Portrait(region.pixels, points).encode_with_noise(rng))
        amplitudes = []
        for smoothing in (1.0, 0.0):
            faces = benchmark.track_face(frames, [view.points] * len(frames), smoothing)
            openness = np.array([f.openness["left_eye"] + f.openness["right_eye"] for f in faces])
            amplitudes.append(openness[5:12].mean() - openness.min())
        ratios.append(amplitudes[0] / amplitudes[1])
    mean_ratio, min_ratio = np.nanmean(ratios), np.nanmin(ratios)
    yield "Amplitude kept of a 150 ms blink", f"{mean_ratio:.1%} (minimum: {min_ratio:.1%})"
    yield "Blinks excluded for a NaN openness", f"{np.isnan(ratios).sum()} of {len(ratios)}"


def measure_box_sensitivity(benchmark: Benchmark) -> Metrics:
    rng, deviations = np.random.default_rng(0), []
    for portrait in benchmark.portraits[:40]:
        boxes = [jitter_box(get_bounding_boxes(portrait.points), rng, 0.2, 4 / 3) for _ in range(8)]
        faces = benchmark.client.locate(portrait.pixels, np.array(boxes), model=benchmark.model)
        points = np.array([face.points for face in faces])
        deviation = np.linalg.norm(points - points.mean(axis=0), axis=-1).mean()
        deviations.append(100 * deviation / portrait.eye_distance)
    yield "Box spread", f"{np.mean(deviations):.3f}% of the eye distance"


def measure_signing(benchmark: Benchmark) -> Metrics:
    """Track the signer, whose face is in the central half and the top two fifths of the frame.

    The face at the right edge of bird.mkv is a real person, so it is not a false positive.
    """
    frame_count = detected_count = false_positive_count = id_count = 0
    clips = sorted((benchmark.datasets.root / "videos").glob("*.mkv"))
    for clip in clips:
        signer_ids = set()
        for result in benchmark.client.track(clip, model=benchmark.model):
            centers = {face.id: face.points.mean(axis=0) for face in result.faces}
            ids = {face_id for face_id, (x, y) in centers.items() if 160 < x < 480 and y < 192}
            bystander_count = sum(clip.stem == "bird" and x > 560 for x, _ in centers.values())
            signer_ids |= ids
            frame_count += 1
            detected_count += bool(ids)
            false_positive_count += len(centers) > bool(ids) + bystander_count
        id_count += len(signer_ids)
    yield "Signing: frames with the face", f"{detected_count / frame_count:.1%} of {frame_count}"
    yield "Signing: frames with a false positive", f"{false_positive_count / frame_count:.1%}"
    yield "Signing: ids per person", f"{id_count / len(clips):.2f}"


def measure_confidence(benchmark: Benchmark) -> Metrics:
    """Failed predictions come from boxes far off the face, rolled by up to 90 degrees."""
    rng = np.random.default_rng(0)

    def get_confidences(pixels: Array, boxes: Array) -> list[float]:
        return [f.confidence for f in benchmark.client.locate(pixels, boxes, model=benchmark.model)]

    on_faces: list[float] = []
    on_background: list[float] = []
    on_successes: list[float] = []
    on_failures: list[float] = []
    for portrait in benchmark.portraits:
        box = get_bounding_boxes(portrait.points)
        boxes = np.array([jitter_box(box, rng, 0.1, 1.1) for _ in range(4)])
        on_faces += get_confidences(portrait.pixels, boxes)
        for _ in range(12):
            view = portrait.place_in_frame(rng.uniform(40, 160), roll_degrees=rng.uniform(-90, 90))
            box = jitter_box(get_bounding_boxes(view.points), rng, 0.6, 2)
            (face,) = benchmark.client.locate(view.pixels, box[None], model=benchmark.model)
            is_success = _compute_error(face, view.points) <= FAILURE_PERCENT
            (on_successes if is_success else on_failures).append(face.confidence)
    for scene in benchmark.datasets.read_background_scenes():
        size = np.array(scene.region.size)
        corners, widths = rng.uniform(0, 0.7, (10, 2)) * size, rng.uniform(0.1, 0.4, (10, 1))
        boxes = np.hstack([corners, corners + widths * size.min()])
        on_background += get_confidences(scene.region.pixels, boxes)
    yield "AUC: confidence against non-faces", _format_auc(on_faces, on_background)
    yield "AUC: confidence against errors over 10%", _format_auc(on_successes, on_failures)


def measure_visibility(benchmark: Benchmark) -> Metrics:
    """The occluders are rectangles from background scenes outside the training split."""
    rng, on_visible, on_occluded = np.random.default_rng(0), [], []
    textures = [scene.region.pixels for scene in benchmark.datasets.read_background_scenes()]
    for portrait in benchmark.portraits * 4:
        pixels, points = portrait.place_in_frame(150)
        width, height = rng.integers(40, 90, 2)
        left, top = rng.integers((250, 170), (390, 310)) - (width // 2, height // 2)
        texture = cv2.resize(textures[rng.integers(len(textures))], (180, 180))[45:, 45:]
        pixels[top : top + height, left : left + width] = texture[:height, :width, None]
        boxes = get_bounding_boxes(points[None])
        (face,) = benchmark.client.locate(pixels, boxes, model=benchmark.model)
        is_occluded = ((points >= (left, top)) & (points < (left + width, top + height))).all(1)
        on_visible += list(face.visibility[~is_occluded])
        on_occluded += list(face.visibility[is_occluded])
    yield "AUC: visibility against pasted occluders", _format_auc(on_visible, on_occluded)


def measure_pose(benchmark: Benchmark) -> Metrics:
    pose_errors, successes = [], []
    for view in benchmark.datasets.read_300w_lp():
        box, path = get_bounding_boxes(view.points), benchmark.datasets.root / view.name
        (face,) = benchmark.client.locate(path, box[None], model=benchmark.model)
        assert face.pose and view.pose
        pose_errors.append(np.abs((np.subtract(face.pose, view.pose) + 180) % 360 - 180))
        if abs(view.pose.yaw) >= 45:
            inner_error = np.linalg.norm(face.points - view.points, axis=1)[17:].mean()
            successes.append(inner_error < 0.1 * get_roi_sizes(boxes_to_rois(box)))
    yaw, pitch, roll = mean_errors = np.mean(pose_errors, axis=0)
    yield (
        f"Pose on {len(pose_errors)} views of 300W-LP",
        f"{mean_errors.mean():.2f} degrees (yaw {yaw:.2f}, pitch {pitch:.2f}, roll {roll:.2f})",
    )
    yield "Yaw of 45 to 90 degrees", f"{np.mean(successes):.1%} of {len(successes)} within 10%"


_EXPERIMENTS = {
    "stability": measure_stability,
    "blink": measure_blink,
    "box-spread": measure_box_sensitivity,
    "signing": measure_signing,
    "confidence": measure_confidence,
    "visibility": measure_visibility,
    "pose": measure_pose,
}


def main(
    data: Data,
    experiments: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(_EXPERIMENTS)}. Default: all.")
    ] = None,
    tuning: Annotated[bool, typer.Option(help="Use the validation split.")] = False,
    model: Model = None,
    regions: Annotated[bool, typer.Option(help="Track through a server, from regions.")] = False,
) -> None:
    if unknown := set(experiments or ()) - set(_EXPERIMENTS):
        raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(_EXPERIMENTS)}")
    with ExitStack() as stack:
        server = stack.enter_context(start_local_server()) if regions else None
        client = stack.enter_context(
            Client(server.address, token=server.token) if server else Client()
        )
        datasets = PublicDatasets(data, "validation" if tuning else "held-out")
        benchmark = Benchmark(client, model, datasets, load_portraits(data, tuning))
        for experiment in experiments or _EXPERIMENTS:
            for name, value in _EXPERIMENTS[experiment](benchmark):
                print(f"{name:<44}{value}", flush=True)


if __name__ == "__main__":
    typer.run(main)
