"""Reading all labels below a directory: parse, select, match to images, validate and reorder."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from shapestream_core.annotations.annotation import Entry, Label, Skipped
from shapestream_core.annotations.categories import attach_ignored_regions, select_categories
from shapestream_core.annotations.dispatch import LABEL_SUFFIXES, map_all, read_entries
from shapestream_core.annotations.formats.masks import is_mask
from shapestream_core.annotations.formats.unsupported import (
    UNSUPPORTED_SUFFIXES,
    identify_unsupported_format,
)
from shapestream_core.annotations.image_files import IMAGE_SUFFIXES, find_files
from shapestream_core.annotations.image_index import ImageIndex
from shapestream_core.annotations.point_names import PointMatcher, check_spelling
from shapestream_core.annotations.point_order import check_point_order
from shapestream_core.errors import InvalidInputError
from shapestream_core.image.decoding import read_image_size
from shapestream_core.model.schema import KeypointSchema

BACKGROUND_DIRECTORY = "backgrounds"


def read_labels(
    directory: Path,
    schema: KeypointSchema | None = None,
    categories: Sequence[str] = (),
    on_notice: Callable[[str], object] | None = None,
) -> list[Label]:
    """Read the labels below `directory`, all with the same points in the same order.

    Args:
        directory: Contains images, and labels in one format, at any depth.
        schema: The points to return. By default, all points that the labels have.
        categories: The categories to read. Required if the labels have several.
        on_notice: Receives one line for each type of input that was not used as a label.

    Returns:
        The objects with at least two labelled points, in pixels. Other objects of the same image
        are in each label's `ignored_regions`.
    """
    paths = find_files(directory, IMAGE_SUFFIXES | LABEL_SUFFIXES | UNSUPPORTED_SUFFIXES)
    entries = read_entries(paths, schema)
    labels = [entry for entry in entries if isinstance(entry, Label)]
    if not any(label.has_shape for label in labels):
        raise InvalidInputError(_explain_missing_labels(directory, paths, entries))
    labels, skipped = select_categories(labels, categories)
    skipped += [entry for entry in entries if isinstance(entry, Skipped)]

    image_paths = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    if labels[0].outline_count:
        image_paths = [path for path in image_paths if not is_mask(path)]
    shapes, shapeless_labels = _match_images(labels, image_paths)
    skipped += check_spelling(shapes)
    shapes = _reorder_points(shapes, schema, skipped)
    shapeless_labels += [label for label in shapes if not label.has_shape]
    shapes = _remove_duplicates([label for label in shapes if label.has_shape], skipped)
    check_point_order(shapes)

    skipped += [
        Skipped("boxes and objects without keypoints are ignored regions", label.origin)
        if label.box or np.isfinite(label.points).any()
        else Skipped("labels with no points are skipped", label.origin)
        for label in labels
        if not label.has_shape
    ]
    labelled_paths = {label.image_path for label in shapes}
    skipped += [
        Skipped("images with no label are skipped", str(path))
        for path in image_paths
        if path not in labelled_paths and not path.is_relative_to(directory / BACKGROUND_DIRECTORY)
    ]
    if on_notice:
        for notice in _summarize_skipped(skipped):
            on_notice(notice)
    return attach_ignored_regions(shapes, shapeless_labels)


def _summarize_skipped(skipped: Sequence[Skipped]) -> list[str]:
    first_origins = {entry.reason: entry.origin for entry in reversed(skipped)}
    return [
        f"{reason} ({first_origins[reason]}{f', and {count - 1} more' if count > 1 else ''})"
        for reason, count in Counter(entry.reason for entry in skipped).items()
    ]


def _explain_missing_labels(directory: Path, paths: Iterable[Path], entries: list[Entry]) -> str:
    skipped = [entry for entry in entries if isinstance(entry, Skipped)]
    causes = _summarize_skipped(skipped)
    for path in paths:
        if format_name := identify_unsupported_format(path):
            causes = [f"{path} is in an unsupported format: {format_name}"]
            break
    if len(skipped) < len(entries):
        causes.insert(0, "no object has two labelled points")
    supported = (
        "the supported formats are COCO keypoints, CVAT for images, Label Studio JSON, "
        "DeepLabCut CSV, YOLO-pose, dlib XML, CSV, .pts, .cat and NAME_mask.png"
    )
    return f"{directory} contains no labels: {'; '.join([*causes, supported])}"


def _match_images(
    labels: Sequence[Label], image_paths: Iterable[Path]
) -> tuple[list[Label], list[Label]]:
    """Return the labels with a shape and those without, with their images' paths and sizes."""
    index, get_image_size = ImageIndex(image_paths), cache(read_image_size)

    def match_shape(label: Label) -> Label:
        image_path = index.find_image(label)
        label = _assign_image(label, image_path, get_image_size(image_path))
        _validate_coordinates(label)
        return label

    shapes = map_all(match_shape, (label for label in labels if label.has_shape))
    image_sizes = {label.image_path: label.image_size for label in shapes}
    shapeless_labels = []
    for label in labels:
        if not label.has_shape:
            with suppress(InvalidInputError):  # an image without shapes is never opened
                if image_size := image_sizes.get(image_path := index.find_image(label)):
                    shapeless_labels.append(_assign_image(label, image_path, image_size))
    return shapes, shapeless_labels


def _assign_image(label: Label, image_path: Path, image_size: tuple[int, int]) -> Label:
    width, height = image_size
    if label.image_size and label.image_size != image_size:
        raise InvalidInputError(
            f"{label.origin} states an image size of {label.image_size[0]}x{label.image_size[1]} "
            f"pixels, but {image_path} is {width}x{height} after EXIF rotation"
        )
    if label.is_normalized:
        box = label.box and tuple((np.multiply(label.box, image_size * 2) - 0.5).tolist())
        label = replace(label, points=label.points * image_size - 0.5, box=box, is_normalized=False)
    return replace(label, image_path=image_path, image_size=image_size)


def _validate_coordinates(label: Label) -> None:
    points, image_size = label.points, label.image_size
    assert image_size
    if np.isinf(points).any() or np.diff(np.isnan(points)).any():
        raise InvalidInputError(f"{label.origin}: a point is infinite, or has only one coordinate")
    minimum, maximum = np.fmin.reduce(points), np.fmax.reduce(points)
    extent = (maximum - minimum).max()
    if extent <= 1 and not label.outline_count:
        raise InvalidInputError(
            f"{label.origin}: the points span at most one pixel; coordinates must be in pixels"
        )
    if (maximum < 0).any() or (minimum > image_size).any() or extent > 4 * max(image_size):
        raise InvalidInputError(f"{label.origin}: the points are outside {label.image_path}")


def _reorder_points(
    shapes: Sequence[Label], schema: KeypointSchema | None, skipped: list[Skipped]
) -> list[Label]:
    """Return `shapes` with the points of `schema`, and append what is dropped to `skipped`."""
    matcher, origin = PointMatcher(shapes, schema), shapes[0].origin
    reordered = map_all(matcher.reorder_points, shapes)
    if not any(label.has_shape for label in reordered):
        raise InvalidInputError(f"{origin} has none of the points {', '.join(matcher.point_names)}")
    if schema and (point_count := len(reordered[0].points)) != schema.point_count:
        raise InvalidInputError(f"{origin} has {point_count} points, expected {schema.point_count}")
    if matcher.unused_names:
        names = ", ".join(matcher.unused_names)
        skipped.append(Skipped(f"points that the model lacks are skipped: {names}", origin))
    for index, (original, label) in enumerate(zip(shapes, reordered, strict=True)):
        if not label.has_shape:
            box = np.append(np.fmin.reduce(original.points), np.fmax.reduce(original.points))
            reordered[index] = replace(label, box=label.box or tuple(box.tolist()))
            reason = "objects with fewer than two of the model's points are ignored regions"
            skipped.append(Skipped(reason, label.origin))
    return reordered


def _remove_duplicates(shapes: Sequence[Label], skipped: list[Skipped]) -> list[Label]:
    """Return each label once, and append the repetitions to `skipped`."""
    unique: dict[tuple[Path, bytes], Label] = {}
    for label in shapes:
        if unique.setdefault((label.image_path, label.points.tobytes()), label) is not label:
            skipped.append(Skipped("duplicate labels are skipped", label.origin))
    return list(unique.values())
