"""Choosing the reader for each label file."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from shapestream_core.annotations.annotation import Entry, Label, Skipped
from shapestream_core.annotations.documents import parse_json, parse_xml
from shapestream_core.annotations.formats.cat import read_cat
from shapestream_core.annotations.formats.coco import is_coco, read_coco
from shapestream_core.annotations.formats.cvat import read_cvat
from shapestream_core.annotations.formats.deeplabcut import is_deeplabcut_header, read_deeplabcut
from shapestream_core.annotations.formats.dlib import read_dlib
from shapestream_core.annotations.formats.label_studio import read_label_studio
from shapestream_core.annotations.formats.masks import OUTLINE_POINT_COUNT, is_mask, read_masks
from shapestream_core.annotations.formats.point_table import is_point_header, read_point_table
from shapestream_core.annotations.formats.pts import read_pts
from shapestream_core.annotations.formats.yolo_pose import YoloPoseReader
from shapestream_core.annotations.image_files import IMAGE_SUFFIXES
from shapestream_core.annotations.tables import find_table
from shapestream_core.errors import InvalidInputError
from shapestream_core.model.schema import KeypointSchema

_SIDECAR_SUFFIXES = {".pts", ".cat"}
_DOCUMENT_SUFFIXES = {".csv", ".tsv", ".json", ".xml"}
LABEL_SUFFIXES = _SIDECAR_SUFFIXES | _DOCUMENT_SUFFIXES | {".txt"}
_MAX_REPORTED_ERRORS = 5


def map_all[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Apply `function` to every item, and raise one error that lists the first failures."""
    results, messages = [], []
    for item in items:
        try:
            results.append(function(item))
        except InvalidInputError as error:
            messages.append(str(error))
    messages = list(dict.fromkeys(messages))
    if omitted_count := len(messages[_MAX_REPORTED_ERRORS:]):
        messages[_MAX_REPORTED_ERRORS:] = [f"and {omitted_count} more"]
    if messages:
        raise InvalidInputError("; ".join(messages))
    return results


def read_entries(paths: Sequence[Path], schema: KeypointSchema | None) -> list[Entry]:
    """Read the labels in `paths`, which must have one format.

    The precedence is: .pts and .cat files; CSV, JSON and XML files; YOLO-pose; masks. `schema`
    sets the number of outlines per mask.
    """

    def select_paths(suffixes: set[str]) -> list[Path]:
        return [path for path in paths if path.suffix.lower() in suffixes]

    documents = select_paths(_DOCUMENT_SUFFIXES)
    if sidecars := select_paths(_SIDECAR_SUFFIXES):
        reason = "CSV, JSON and XML files are skipped, because there are .pts or .cat files"
        return _read_files(sidecars) + [Skipped(reason, str(path)) for path in documents]
    entries = _read_files(documents)
    if not _contains_shape(entries):
        files = map_all(YoloPoseReader().read_file, select_paths({".txt"}))
        entries = _prefer_shapes(entries, [entry for file in files for entry in file])
    if not _contains_shape(entries):
        outline_count = max(schema.point_count // OUTLINE_POINT_COUNT, 1) if schema else None
        mask_paths = list(filter(is_mask, select_paths(IMAGE_SUFFIXES)))
        entries = _prefer_shapes(entries, read_masks(mask_paths, outline_count))
    return entries


def _contains_shape(entries: Iterable[Entry]) -> bool:
    return any(isinstance(entry, Label) and entry.has_shape for entry in entries)


def _prefer_shapes(earlier: list[Entry], later: Sequence[Entry]) -> list[Entry]:
    """Concatenate two formats' entries, without the earlier format's boxes if shapes follow."""
    if _contains_shape(later):
        earlier = [entry for entry in earlier if isinstance(entry, Skipped)]
    return [*earlier, *later]


def _read_files(paths: Sequence[Path]) -> list[Entry]:
    entries: list[Entry] = []
    paths_by_format: dict[str, Path] = {}
    for path, (format_name, file_entries) in zip(paths, map_all(_read_file, paths), strict=True):
        if _contains_shape(file_entries):
            paths_by_format.setdefault(format_name, path)
        entries += file_entries or [Skipped("files with no keypoint labels are skipped", str(path))]
    if len(paths_by_format) > 1:
        listing = " and ".join(f"{path} ({name})" for name, path in paths_by_format.items())
        raise InvalidInputError(f"the labels have several formats: {listing}; keep only one")
    return entries


def _read_file(path: Path) -> tuple[str, Sequence[Entry]]:
    """Return the name of the file's format and its entries; no entries if it is not labels."""
    match path.suffix.lower():
        case ".pts":
            return ".pts", [read_pts(path)]
        case ".cat":
            return ".cat", [read_cat(path)]
        case ".xml":
            root = parse_xml(path)
            if root.tag == "dataset":
                return "dlib", read_dlib(path, root)
            return "CVAT", read_cvat(path, root)
        case ".json":
            return _read_json_file(path)
    table = find_table(path, lambda cells: is_deeplabcut_header(cells) or is_point_header(cells))
    if table and is_deeplabcut_header(table.header):
        return "DeepLabCut", read_deeplabcut(table)
    return "CSV", read_point_table(table) if table else []


def _read_json_file(path: Path) -> tuple[str, Sequence[Entry]]:
    document = parse_json(path)
    format_name, read = (
        ("COCO", read_coco) if is_coco(document) else ("Label Studio", read_label_studio)
    )
    try:
        return format_name, read(path, document)
    except InvalidInputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"missing key {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{path} is not a valid {format_name} export: {cause}") from None
