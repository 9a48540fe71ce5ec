"""The `.cat` format of the CAT data set: one file per image."""

from pathlib import Path

import numpy as np

from shapestream_core.annotations.annotation import Label, parse_floats
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_text


def read_cat(path: Path) -> Label:
    """Read a file that contains the point count, then x and y of each point in pixels."""
    cells, origin = read_text(path).replace(",", " ").split(), f"{path}, line 1"
    (point_count,) = parse_floats(cells[:1], 1, origin)
    if len(cells) != 1 + 2 * point_count or point_count % 1:
        raise InvalidInputError(
            f"{origin}: {point_count:g} points, but {len(cells) - 1} numbers follow"
        )
    points = np.reshape(parse_floats(cells[1:], len(cells) - 1, origin), (-1, 2))
    return Label(Path(path.stem), points, path, "line 1")
