"""Image outputs of `locate`: drawings and aligned crops."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import cv2

from shapestream.results import Face
from shapestream_cli.outputs.records import Crop
from shapestream_core.arrays import Pixels
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import write_atomically

_WRITABLE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}


def get_drawing_path(directory: Path, name: Path) -> Path:
    """Return the path for the input `name`, with `.jpg` appended if its format is read-only."""
    return directory / (name if name.suffix.lower() in _WRITABLE_SUFFIXES else f"{name}.jpg")


def get_crop_path(directory: Path, name: Path, face_index: int) -> Path:
    """Return the path for one face of the input `name`."""
    return directory / f"{name}.{face_index}.png"


def write_image(path: Path, pixels: Pixels) -> None:
    """Replace `path` with BGR `pixels`, in the format of its suffix."""
    is_encoded, encoded = cv2.imencode(path.suffix, pixels)
    if not is_encoded:
        raise InvalidInputError(f"cannot write {path}: the image is too large for that format")
    write_atomically(path, encoded.tobytes(), sync=False)


def write_crops(
    directory: Path, name: Path, pixels: Pixels, faces: Sequence[Face], size: int, margin: float
) -> list[Crop]:
    """Write each face's aligned crop, and delete a previous run's extra crops of this input.

    Args:
        name: The input's relative name in `directory`.
        pixels: The input as BGR.
        size: The crops' width and height in pixels.
        margin: The context on each side, as a fraction of the ArcFace crop.
    """
    crops = []
    for index, face in enumerate(faces):
        path = get_crop_path(directory, name, index)
        write_image(path, face.aligned_crop(pixels, size, margin=margin))
        crops.append(Crop(str(path), face.get_alignment_matrix(size, margin=margin)))
    for index in count(len(faces)):
        if not (stale_path := get_crop_path(directory, name, index)).exists():
            break
        stale_path.unlink()
    return crops
