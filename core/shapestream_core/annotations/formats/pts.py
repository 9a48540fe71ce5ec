"""The `.pts` format of 300-W and Menpo: one file per image, one point per line."""

from pathlib import Path

import numpy as np

from shapestream_core.annotations.annotation import Label, parse_floats, parse_point
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_text


def read_pts(path: Path) -> Label:
    """Read a file of 1-based pixel coordinates. The header and the braces are optional."""
    points, declared_count, header_origin, location = [], None, "", ""
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        origin = f"{path}, line {line_number}"
        key, colon, value = line.partition(":")
        cells = line.strip("{} \t").replace(";", " ").split()
        if colon and key.strip().lower() == "n_points":
            (declared_count,), header_origin = parse_floats([value], 1, origin), origin
        elif cells and not colon and not cells[0].startswith("#"):
            # "1,5 2,5" has decimal commas; in "1,2" and "1, 2" the comma is the delimiter.
            has_decimal_commas = len(cells) == 2 and all(cell.strip(",") == cell for cell in cells)
            cells = " ".join(cells).replace(",", "." if has_decimal_commas else " ").split()
            points.append(parse_point(cells, origin))
            location = f"line {line_number}"
    if not points:
        raise InvalidInputError(f"{path} contains no points")
    if declared_count not in (None, len(points)):
        raise InvalidInputError(
            f"{header_origin}: n_points is {declared_count:g}, but {len(points)} points follow"
        )
    return Label(Path(path.stem), np.subtract(points, 1), path, location)
