"""Measures track ids and openness with the default settings.

docs/tracking.md describes each method. `--tuning` uses the training and validation images, and
skips the trials that have only test data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from harness.report import TrialNames, Tuning, format_target, print_table, select_trials
from portraits import load_portraits
from shapestream import Client, Face
from shapestream_cli.app import Data, Model
from shapestream_cli.local_server import start_local_server
from shapestream_core.annotations.directory import read_labels
from shapestream_core.arrays import Array, Points
from shapestream_core.geometry.rois import get_bounding_boxes
from shapestream_training.datasets.label_tables import LabelTable
from shapestream_training.datasets.splits import get_file_split

type Rows = Iterator[tuple[str, str, str]]
"""Each metric's name, formatted value and target."""

_EYES = ("left_eye", "right_eye")
_FOUR_PEOPLE_CLIP = "videos/FourPeople_1280x720_60.mp4"
_MAX_FRONTAL_YAW = 20
_MIN_OPEN_EYE = 0.2
_MAX_EYE_OPENNESS = 0.8
_MIN_YAWN_AUC = 0.98


@dataclass
class Benchmark:
    client: Client
    model: str | None
    data: Path
    tuning: bool
    three_people_clip: Path | None
    _tracked_faces: dict[Path, list[list[Face]]] = field(default_factory=dict)

    @cached_property
    def person_counts(self) -> dict[Path, int]:
        """The number of people in each clip whose ids are counted."""
        counts = {self.three_people_clip: 3} if self.three_people_clip else {}
        return counts | {self.data / _FOUR_PEOPLE_CLIP: 4}

    def track_clip(self, clip: Path) -> list[list[Face]]:
        """Return the faces in each frame, tracked in process once per clip."""
        if clip not in self._tracked_faces:
            results = self.client.track(clip, model=self.model)
            self._tracked_faces[clip] = [result.faces for result in results]
        return self._tracked_faces[clip]

    def locate_face(self, image: Path | Array, points: Points) -> Face:
        """Return the face in the bounding box of the labelled `points`."""
        return self.client.locate(image, get_bounding_boxes(points[None]), model=self.model)[0]

    def is_in_split(self, path: Path) -> bool:
        return (get_file_split(path.relative_to(self.data).as_posix()) != "held-out") == self.tuning

    def read_table(self, name: str) -> tuple[LabelTable, list[Path]]:
        """Return the labels of the data set `name`, and the path of each row's image."""
        table = LabelTable.read(self.data / name / "labels.csv")
        column = "file" if name == "300w-lp" else "image"
        return table, [self.data / name / image for image in table.get_strings(column)]


def measure_ids(benchmark: Benchmark) -> Rows:
    flags = ("--model", benchmark.model) if benchmark.model else ()
    with start_local_server(*flags) as server, Client(server.address, token=server.token) as remote:
        for clip, expected in benchmark.person_counts.items():
            from_regions = [result.faces for result in remote.track(clip, regions=True)]
            counts = [
                len({face.id for faces in frames for face in faces})
                for frames in (benchmark.track_clip(clip), from_regions)
            ]
            yield (
                f"Ids in `{clip.name}`: in process; from regions",
                f"{counts[0]}; {counts[1]}",
                format_target(str(expected), counts == [expected] * 2),
            )


def measure_clips(benchmark: Benchmark) -> Rows:
    clips = {*benchmark.person_counts, *(benchmark.data / "videos").iterdir()}
    faces = [face for clip in clips for frame in benchmark.track_clip(clip) for face in frame]
    openness = np.array([face.openness[eye] for face in faces for eye in _EYES])
    maximum = float(np.nanmax(openness))
    yield (
        f"Largest openness of {len(openness)} eyes in {len(clips)} clips",
        f"{maximum:.2f} ({np.isnan(openness).mean():.1%} NaN)",
        format_target(f"at most {_MAX_EYE_OPENNESS}", maximum <= _MAX_EYE_OPENNESS),
    )
    signer_faces = [
        min(frame, key=lambda face: face.box[0])
        for frame in benchmark.track_clip(benchmark.data / "videos/bird.mkv")[39:42]
    ]
    mouths = [face.openness["mouth"] for face in signer_faces]
    yield (
        "Mouth behind a hand: `bird.mkv`, frames 39 to 41",
        ", ".join("NaN" if math.isnan(value) else f"{value:.2f}" for value in mouths),
        format_target("NaN", all(map(math.isnan, mouths))),
    )


def measure_yaw(benchmark: Benchmark) -> Rows:
    """Compare each eye of a 300W-LP view with the same eye in its frontal AFW photo."""
    frontal_eyes = {}
    for label in read_labels(benchmark.data / "300w/afw"):
        if benchmark.is_in_split(label.image_path):
            face = benchmark.locate_face(label.image_path, label.points)
            assert face.pose
            openings = face.model.scheme.openings
            is_open = min(openings[eye].get_openness(label.points) for eye in _EYES) > _MIN_OPEN_EYE
            if is_open and abs(face.pose.yaw) < _MAX_FRONTAL_YAW:
                frontal_eyes[f"AFW_{label.image_path.stem}"] = face.openness
    table, paths = benchmark.read_table("300w-lp")
    yaws, shapes = table.get_numbers(["yaw"])[:, 0], table.get_points(68, first_index=1)
    pairs = []
    for path, yaw, points in zip(paths, yaws, shapes, strict=True):
        if 30 <= abs(yaw) <= 55 and (frontal := frontal_eyes.get(path.stem.rpartition("_")[0])):
            turned = benchmark.locate_face(path, points).openness
            # A positive yaw turns the left eye toward the camera.
            pairs.append([(turned[eye], frontal[eye]) for eye in _EYES[:: 1 if yaw > 0 else -1]])
    for name, values in zip(("near", "far"), np.swapaxes(pairs, 0, 1), strict=True):
        turned_median, frontal_median = np.nanmedian(values, axis=0)
        ratio = turned_median / frontal_median
        yield (
            f"Median of the {name} eye at 30° to 55° of yaw over frontal, {len(values)} views",
            f"{ratio:.2f} ({np.isnan(values[:, 0]).mean():.0%} NaN)",
            format_target("0.8 to 1.2", abs(ratio - 1) <= 0.2),
        )


def measure_yawns(benchmark: Benchmark) -> Rows:
    """A NaN or a missed face loses every comparison that it is part of."""
    table, paths = benchmark.read_table("yawn")
    is_yawn = table.get_numbers(["yawn"])[:, 0] == 1
    results = [benchmark.client.locate(path, model=benchmark.model, max_faces=1) for path in paths]
    signals = {
        "mouth openness": [faces[0].openness["mouth"] if faces else math.nan for faces in results],
        "`jawOpen`": [
            faces[0].blendshapes.get("jawOpen", math.nan) if faces else math.nan
            for faces in results
        ],
    }
    for name, values in signals.items():
        scores = np.array(values)
        differences = scores[is_yawn, None] - scores[~is_yawn]
        auc = float(np.mean(differences > 0) + np.mean(differences == 0) / 2)
        is_missing = np.isnan(scores)
        yield (
            f"Area under the ROC curve of {name}, {len(scores)} frames of `yawn/`",
            "not in the model" if is_missing.all() else f"{auc:.3f} ({is_missing.sum()} NaN)",
            format_target(str(_MIN_YAWN_AUC), auc >= _MIN_YAWN_AUC),
        )


def measure_sunglasses(benchmark: Benchmark) -> Rows:
    """The lenses are plain ellipses, unlike those of the training augmentation."""
    portraits, counts = load_portraits(benchmark.data, benchmark.tuning), [0, 0]
    for portrait in portraits:
        view = portrait.place_in_frame(150)
        centers, covered = view.points[36:48].reshape(2, 6, 2).mean(axis=1), view.pixels.copy()
        x, y = centers[1] - centers[0]
        size, degrees = (
            (0.55 * view.eye_distance, 0.4 * view.eye_distance),
            np.degrees(np.atan2(y, x)),
        )
        for center in centers.tolist():
            cv2.ellipse(covered, (center, size, degrees), (15, 15, 15), cv2.FILLED, cv2.LINE_AA)
        for index, pixels in enumerate((covered, view.pixels)):
            openness = benchmark.locate_face(pixels, view.points).openness
            counts[index] += sum(math.isnan(openness[eye]) for eye in _EYES)
    yield (
        f"NaN among {2 * len(portraits)} eyes: behind painted sunglasses; without them",
        f"{counts[0]}; {counts[1]}",
        format_target("all; none", counts == [2 * len(portraits), 0]),
    )


def measure_occlusion(benchmark: Benchmark) -> Rows:
    """A part is occluded if at least half of its gap points are, and visible if all of them are."""
    table, paths = benchmark.read_table("merl-rav")
    states = np.array([table.get_strings(f"state{index}") for index in range(68)]).T
    occluded, visible = [], []
    for path, points, state in zip(paths, table.get_points(68, first_index=0), states, strict=True):
        if benchmark.is_in_split(path):
            face = benchmark.locate_face(path, points[state != "s"])
            for name, opening in face.model.scheme.openings.items():
                gap_states = state[[*opening.upper, *opening.lower]]
                if np.mean(gap_states == "o") >= 0.5:
                    occluded.append(math.isnan(face.openness[name]))
                elif np.all(gap_states == "v"):
                    visible.append(math.isnan(face.openness[name]))
    yield (
        f"NaN among MERL-RAV's eyes and mouths: {len(occluded)} occluded; {len(visible)} visible",
        f"{np.mean(occluded):.0%}; {np.mean(visible):.1%}",
        "",
    )


_TUNING_TRIALS = {
    "yaw": measure_yaw,
    "sunglasses": measure_sunglasses,
    "occlusion": measure_occlusion,
}
_TRIALS = {"ids": measure_ids, "clips": measure_clips, "yawns": measure_yawns} | _TUNING_TRIALS


def main(
    data: Data,
    trials: TrialNames = None,
    model: Model = None,
    three_people_clip: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="OpenFace's sample clip of three people."),
    ] = None,
    tuning: Tuning = False,
) -> None:
    selected = select_trials(_TUNING_TRIALS if tuning else _TRIALS, trials, None)
    with Client() as client:
        benchmark = Benchmark(client, model, data, tuning, three_people_clip)
        rows = (row for measure in selected.values() for row in measure(benchmark))
        print_table(("What", "Result", "Target"), rows)


if __name__ == "__main__":
    typer.run(main)
