"""Matching points by name across labels, and detecting misspelled names."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import combinations
from unicodedata import normalize

import numpy as np

from shapestream_core.annotations.annotation import MISSING_POINT, Label, Skipped
from shapestream_core.errors import InvalidInputError
from shapestream_core.model.schema import KeypointSchema

_NUMBERED_NAME = re.compile(r"(\D*)(\d+)")
_SIDE_OR_NUMBER = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])|\d+")


@dataclass(frozen=True)
class SpellingConfig:
    """When two names that never occur in one label are two spellings of one point."""

    min_similarity: float = 0.8
    """The `difflib` ratio from which they are, unless one name contains the other."""
    min_rare_similarity: float = 0.6
    """The same, if one of them is rare."""
    max_rare_fraction: float = 0.25
    """A name is rare if its count is at most this fraction of the other name's."""
    max_reported_fraction: float = 0.05
    """Any name that occurs in at most this fraction of the labels is reported."""


_SPELLING = SpellingConfig()


@lru_cache(maxsize=4096)
def _normalize_name(name: str) -> str:
    """Ignore letter case, character width, the word separator and leading zeros."""
    words = re.sub(r"[\s_-]+", "_", normalize("NFKC", name).casefold())
    return re.sub(r"(?<!\d)0+(?=\d)", "", words)


def _are_numbered(keys: Sequence[str]) -> bool:
    matches = [_NUMBERED_NAME.fullmatch(key) for key in keys]
    return all(matches) and len({match[1] for match in matches if match}) == 1


def collect_point_names(labels: Sequence[Label]) -> tuple[str, ...]:
    """Return all point names: by number if they are numbered, else as in the largest label."""
    spellings: dict[str, str] = {}
    name_lists = dict.fromkeys(label.point_names for label in labels)
    for names in sorted(name_lists, key=len, reverse=True):
        for name in names:
            spellings.setdefault(_normalize_name(name), normalize("NFC", name))
    keys = list(spellings)
    if _are_numbered(keys):
        keys.sort(key=lambda key: int(re.sub(r"\D", "", key)))
    return tuple(spellings[key] for key in keys)


def check_spelling(labels: Sequence[Label]) -> list[Skipped]:
    """Raise if a point name is a misspelling of another; return a record of other rare names."""
    occurrences: defaultdict[str, set[int]] = defaultdict(set)
    spellings: dict[str, str] = {}
    for index, label in enumerate(labels):
        for name in label.point_names:
            occurrences[key := _normalize_name(name)].add(index)
            spellings.setdefault(key, name)
    keys = sorted(occurrences, key=lambda key: len(occurrences[key]))
    for rarer, commoner in combinations(keys, 2):
        if not occurrences[rarer].isdisjoint(occurrences[commoner]):
            continue
        rare_count, common_count = len(occurrences[rarer]), len(occurrences[commoner])
        is_rare = rare_count <= _SPELLING.max_rare_fraction * common_count
        threshold = _SPELLING.min_rare_similarity if is_rare else _SPELLING.min_similarity
        shorter, longer = sorted((rarer, commoner), key=len)
        is_similar = (len(shorter) >= 3 and shorter in longer) or (
            SequenceMatcher(None, rarer, commoner).ratio() >= threshold
        )
        if is_similar and _SIDE_OR_NUMBER.sub("#", rarer) != _SIDE_OR_NUMBER.sub("#", commoner):
            raise InvalidInputError(
                f"{labels[min(occurrences[rarer])].origin}: the point name {spellings[rarer]!r} "
                f"(count {rare_count}) appears to be a misspelling of {spellings[commoner]!r} "
                f"(count {common_count}); no label has both"
            )
    return [
        Skipped(f"the point name {spellings[key]!r} is rare; check its spelling", labels[i].origin)
        for key in keys
        if len(occurrences[key]) <= _SPELLING.max_reported_fraction * len(labels)
        for i in sorted(occurrences[key])
    ]


class PointMatcher:
    """Puts the points of every label in one order: the schema's, if there is one."""

    def __init__(self, labels: Sequence[Label], schema: KeypointSchema | None) -> None:
        label_names = collect_point_names(labels)
        self.point_names = (schema and schema.point_names) or label_names
        """The names of the output points. Empty if neither the labels nor the schema have any."""
        self._lookup_names = self.point_names
        label_keys = list(map(_normalize_name, label_names))
        output_keys = set(map(_normalize_name, self.point_names))
        # Numbered points, and the 68 points of a face under any names, have a standard order.
        if schema and len(label_names) == schema.point_count and set(label_keys) != output_keys:
            is_numbered = _are_numbered(label_keys) and output_keys.isdisjoint(label_keys)
            if is_numbered or schema.name == "face68":
                self._lookup_names = label_names
        lookup_keys = set(map(_normalize_name, self._lookup_names))
        self.unused_names = [n for n in label_names if _normalize_name(n) not in lookup_keys]
        """The names in the labels that the schema lacks."""
        ((self._modal_count, _),) = Counter(len(label.points) for label in labels).most_common(1)

    def reorder_points(self, label: Label) -> Label:
        """Return `label` with the points `point_names`; those that it lacks are NaN."""
        names, point_count = label.point_names, len(label.points)
        if not names:
            if point_count != self._modal_count:
                raise InvalidInputError(
                    f"{label.origin}: {point_count} points, but most labels have "
                    f"{self._modal_count}"
                )
            # A schema selects a subset of unnamed points by using their indexes as names.
            is_subset = 0 < len(self.point_names) < point_count
            if not (is_subset and all(map(str.isdecimal, self.point_names))):
                if self.point_names and len(self.point_names) != point_count:
                    raise InvalidInputError(
                        f"{label.origin} has {point_count} points, expected {len(self.point_names)}"
                    )
                return replace(label, point_names=self.point_names)
            names = tuple(map(str, range(point_count)))
        if names == self.point_names:
            return label
        indexes = {_normalize_name(name): index for index, name in enumerate(names)}
        if len(indexes) < len(names):
            raise InvalidInputError(
                f"{label.origin}: two point names differ only in letter case or separators"
            )
        order = [indexes.get(_normalize_name(name), -1) for name in self._lookup_names]
        new_indexes = {old: new for new, old in enumerate(order) if old >= 0}
        edges = tuple(
            (new_indexes[start], new_indexes[end])
            for start, end in label.edges
            if start in new_indexes and end in new_indexes
        )
        points = np.vstack([label.points, MISSING_POINT])[order]
        return replace(label, points=points, point_names=self.point_names, edges=edges)
