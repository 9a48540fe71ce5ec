"""The clips, photos and crops that every contender of a speed benchmark receives."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from portraits import Portrait, load_portraits
from shapestream.media.images import encode_jpeg, read_pixels
from shapestream.media.sources import open_source
from shapestream_cli.workflows.benchmark import PACKED_CROP_SIZE
from shapestream_cli.workflows.evaluation import read_label_boxes
from shapestream_core.annotations.annotation import Label
from shapestream_core.annotations.directory import read_labels
from shapestream_core.arrays import Boxes, Pixels, Points
from shapestream_training.datasets.splits import get_file_split

FPS = 30
_SYNTHETIC_FRAME_COUNT = 150

type Size = tuple[int, int]
"""Width and height in pixels."""


@dataclass(frozen=True)
class ImageSet:
    directory: Path
    """Contains `jpegs` as files, for contenders in other processes."""
    jpegs: list[bytes]
    points: list[Points]
    """Per image, the labelled points in image pixels. Empty for real video."""

    @cached_property
    def arrays(self) -> list[Pixels]:
        """The decoded BGR images."""
        return [read_pixels(jpeg, channels=3) for jpeg in self.jpegs]


@dataclass(frozen=True)
class Inputs:
    data_directory: Path
    scratch_directory: Path
    tuning: bool
    """Use validation faces instead of test faces."""

    @cached_property
    def signing_clips(self) -> list[list[bytes]]:
        """Five 480p clips of one person each, as JPEG frames."""
        paths = sorted(self.data_directory.glob("videos/*.mkv"))
        return [list(map(encode_jpeg, _read_frames(path))) for path in paths]

    @cached_property
    def signing_video(self) -> ImageSet:
        """`signing_clips`, concatenated."""
        return self._save_jpegs("signing", [x for clip in self.signing_clips for x in clip], [])

    @cached_property
    def labels(self) -> list[Label]:
        """Helen's test faces or, with `tuning`, its validation faces."""
        if not self.tuning:
            return read_labels(self.data_directory / "300w/helen/testset")
        return self.read_validation_labels("helen/trainset")

    def read_validation_labels(self, subset: str) -> list[Label]:
        """Return the faces of a 300-W training subset that are held out from training."""
        root = self.data_directory
        return [
            label
            for label in read_labels(root / "300w" / subset)
            if get_file_split(label.image_path.relative_to(root).as_posix()) == "validation"
        ]

    def read_boxes(self, labels: list[Label]) -> list[Boxes]:
        """Return 300-W's (boxes, 4) array for each label, in image pixels."""
        return read_label_boxes(labels, self.data_directory / "300w/boxes.csv")

    def get_labels(self, count: int) -> list[Label]:
        """Return `count` of `labels`, repeated if necessary."""
        return [self.labels[index % len(self.labels)] for index in range(count)]

    def create_crops(self, count: int) -> Pixels:
        """Return (count, 112, 112) gray crops: the boxes of `get_labels(count)`, resized."""
        crops, labels = [], self.get_labels(count)
        for label, boxes in zip(labels, self.read_boxes(labels), strict=True):
            left, top, right, bottom = boxes[0].round().astype(int).clip(0)
            crop = read_pixels(label.image_path, channels=1)[top:bottom, left:right]
            crops.append(cv2.resize(crop, (PACKED_CROP_SIZE,) * 2, interpolation=cv2.INTER_AREA))
        return np.array(crops)

    def create_labelled_photos(self, count: int) -> ImageSet:
        """Return the images of `get_labels(count)`."""
        images = (Portrait(read_pixels(x.image_path, 3), x.points) for x in self.get_labels(count))
        return self._save_images(f"labelled-{count}", images)

    def create_group_photos(
        self, size: Size, face_count: int, face_width: float, photo_count: int
    ) -> ImageSet:
        """Return photos of `face_count` portraits, each `face_width` pixels wide."""
        images = (self._compose(size, face_count, face_width, 0, i) for i in range(photo_count))
        return self._save_images(f"photos-{size[0]}-{face_count}", images)

    def create_swaying_clip(
        self, name: str, size: Size, face_count: int, face_width: float
    ) -> ImageSet:
        """Return 5 seconds of swaying portraits, with new sensor noise in each frame."""
        height, rng = size[1], np.random.default_rng(0)
        noise = rng.normal(0, 2, (height + _SYNTHETIC_FRAME_COUNT, size[0], 1))
        noise = noise.round().astype(np.int16)

        def render_frame(index: int) -> Portrait:
            pixels, points = self._compose(size, face_count, face_width, index / FPS)
            noisy = pixels + noise[index : index + height]
            return Portrait(noisy.clip(0, 255).astype(np.uint8), points)

        return self._save_images(name, map(render_frame, range(_SYNTHETIC_FRAME_COUNT)))

    def _save_images(self, name: str, images: Iterable[Portrait]) -> ImageSet:
        jpegs, points = zip(*((encode_jpeg(x.pixels), x.points) for x in images), strict=True)
        return self._save_jpegs(name, list(jpegs), list(points))

    def _save_jpegs(self, name: str, jpegs: list[bytes], points: list[Points]) -> ImageSet:
        (directory := self.scratch_directory / name).mkdir()
        for index, jpeg in enumerate(jpegs):
            (directory / f"{index:05}.jpg").write_bytes(jpeg)
        return ImageSet(directory, jpegs, points)

    @cached_property
    def _background(self) -> Pixels:
        """A cluttered background: the faceless lower part of a real frame, flipped vertically."""
        frame = next(_read_frames(min(self.data_directory.glob("videos/FourPeople*"))))
        return cv2.flip(cv2.vconcat([frame[400:]] * 2), 0)

    @cached_property
    def _portraits(self) -> list[Portrait]:
        return load_portraits(self.data_directory, self.tuning)

    def _compose(
        self, size: Size, face_count: int, face_width: float, seconds: float, first_index: int = 0
    ) -> Portrait:
        """Paste portraits in a grid on the background, each at its own phase of a sway."""
        canvas, shapes = cv2.resize(self._background, size), []
        column_count = face_count if face_count <= 4 else math.ceil(face_count / 3)
        row_count = math.ceil(face_count / column_count)
        cell_size = np.array([size[0] // column_count, size[1] // row_count])
        tile_size = np.minimum(cell_size, int(1.9 * face_width))
        width, height = tile_size.tolist()
        for index in range(face_count):
            sway = np.array([math.sin(2.5 * seconds + index), math.cos(seconds + index) / 2])
            x, y = tile_size / 2 + 0.12 * face_width * sway
            portrait = self._portraits[(first_index + index) % len(self._portraits)]
            tile = portrait.place_in_frame(face_width, (width, height), (x, y))
            cell_origin = cell_size * (index % column_count, index // column_count)
            left, top = origin = cell_origin + (cell_size - tile_size) // 2
            canvas[top : top + height, left : left + width] = tile.pixels
            shapes.append(tile.points + origin)
        return Portrait(canvas, np.array(shapes))


def _read_frames(path: Path) -> Iterator[Pixels]:
    return (read_pixels(frame.image, channels=3) for frame in open_source(path).frames)
