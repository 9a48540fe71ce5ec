"""Matching the image names in label files to image files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from shapestream_core.annotations.annotation import Label
from shapestream_core.annotations.image_files import HEIF_SUFFIXES, fold_case
from shapestream_core.errors import InvalidInputError

# Label Studio prefixes each upload with a UUID, or with its first 8 digits.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-(([0-9a-f]{4}-){3}[0-9a-f]{12}-)?")

type _Parts = tuple[str, ...]


def _split_path(path: Path) -> _Parts:
    return tuple(map(fold_case, path.parts))


def _sanitize_upload_name(name: str) -> str:
    """Apply Label Studio's renaming: `IMG 1 (2).jpg` becomes `IMG_1_2.jpg`."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


class ImageIndex:
    """Finds an image by a path from another machine, or by a name without directory or suffix.

    The image with the longest common path suffix wins; among equals, the one closest to the label
    file. The time per lookup does not depend on the number of images.
    """

    def __init__(self, image_paths: Iterable[Path]) -> None:
        self._paths = set(image_paths)
        self._directories = {path.parent for path in self._paths}
        self._directory_names = {fold_case(path.name) for path in self._directories}
        self._by_suffix: defaultdict[_Parts, list[Path]] = defaultdict(list)
        self._by_upload_name: defaultdict[_Parts, list[Path]] = defaultdict(list)
        self._by_ancestor: dict[tuple[bool, _Parts], dict[_Parts, list[Path]]] = {}
        self._stated_directories: dict[Path, str] = {}
        for path in sorted(self._paths):
            *directories, name = _split_path(path)
            self._by_upload_name[(_sanitize_upload_name(name),)].append(path)
            for start in range(len(directories) + 1):
                for last_part in (name, fold_case(path.stem)):
                    self._by_suffix[(*directories[start:], last_part)].append(path)

    def find_image(self, label: Label) -> Path:
        """Return the path of the image of `label`, or raise if there is none or several."""
        stated_path = label.image_path
        relative_path = label.source_path.parent / stated_path
        matches = [relative_path] if relative_path in self._paths else self._find_matches(label)
        # Few labelling tools open HEIF, so a converted copy takes precedence over its original.
        matches = [x for x in matches if x.suffix.lower() not in HEIF_SUFFIXES] or matches
        if not matches:
            raise InvalidInputError(f"{label.origin}: no image is named {stated_path}")
        if len(matches) > 1:
            raise InvalidInputError(
                f"{label.origin}: {stated_path} is ambiguous: matches {matches[0]} and {matches[1]}"
            )
        if self._is_namesake(stated_path, matches[0]):
            raise InvalidInputError(
                f"{label.origin}: {stated_path} is missing; {matches[0]} has the same name, but "
                "belongs to another directory"
            )
        return matches[0]

    def _is_namesake(self, stated_path: Path, match: Path) -> bool:
        """Return whether `match` is, for example, night/1.jpg for a missing day/1.jpg.

        That is assumed if `day` contains other images, or if another label states `night/1.jpg`.
        """
        stated_directory = fold_case(stated_path.parent.name)
        if stated_directory in ("", ".."):
            return False
        if self._stated_directories.setdefault(match, stated_directory) != stated_directory:
            return True
        is_ancestor = stated_directory in _split_path(match.parent)
        return not is_ancestor and stated_directory in self._directory_names

    def _find_matches(self, label: Label) -> list[Path]:
        parts, label_directory = _split_path(label.image_path), label.source_path.parent
        if not parts:
            return []
        # A sidecar file in a directory of images refers only to an image in that directory.
        if (
            len(parts) == 1
            and label.source_path.stem.startswith(label.image_path.name)
            and label_directory in self._directories
        ):
            matches = self._by_suffix.get((*_split_path(label_directory), *parts), [])
            return [path for path in matches if path.parent == label_directory]
        upload_name = _UPLOAD_PREFIX.sub("", parts[-1])
        keys = [
            *((False, parts[start:]) for start in range(len(parts))),
            *((False, (*parts[start:-1], upload_name)) for start in range(len(parts))),
        ]
        if upload_name != parts[-1] or "upload" in parts:
            # `IMG 1.jpg` and `IMG_1.jpg` have one upload name, so together they are ambiguous.
            keys.insert(len(parts), (True, (upload_name,)))
        for key in keys:
            if by_ancestor := self._group_by_ancestor(*key):
                ancestor = label_directory.parts
                while ancestor not in by_ancestor:
                    ancestor = ancestor[:-1]
                return by_ancestor[ancestor]
        return []

    def _group_by_ancestor(self, is_upload_name: bool, suffix: _Parts) -> dict[_Parts, list[Path]]:
        """Return the images that match `suffix`, keyed by each of their ancestor directories."""
        paths = (self._by_upload_name if is_upload_name else self._by_suffix).get(suffix)
        if paths and (is_upload_name, suffix) not in self._by_ancestor:
            groups = self._by_ancestor[is_upload_name, suffix] = {}
            for path in paths:
                for length in range(len(path.parts)):
                    groups.setdefault(path.parts[:length], []).append(path)
        return self._by_ancestor.get((is_upload_name, suffix), {})
