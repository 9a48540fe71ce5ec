"""The reader for DeepLabCut's `CollectedData_*.csv`, for one animal or several."""

from collections import defaultdict
from dataclasses import replace

from shapestream_core.annotations.annotation import Entry, Skipped, create_named_label
from shapestream_core.annotations.tables import Table
from shapestream_core.errors import InvalidInputError

# DeepLabCut stores the body parts that occur once per image under this individual.
_UNIQUE_INDIVIDUAL = "single"


def is_deeplabcut_header(cells: list[str]) -> bool:
    """Return whether `cells` are the first header row of a DeepLabCut table."""
    return len(cells) > 2 and cells[0].lower() == "scorer"


def read_deeplabcut(table: Table) -> list[Entry]:
    """Read one label per row and individual. A table of predictions is reported as skipped.

    With several individuals, the categories are `individuals` and, for unique parts, `single`.
    """
    rows, headers = table.iterate_rows(), {}
    for _, row in rows:
        headers[row[0].lower()] = row
        if "coords" in headers:
            break
    origin = table.get_origin(table.header_line_number)
    if not {"bodyparts", "coords"} <= set(headers):
        raise InvalidInputError(f"{origin}: expected the header rows 'bodyparts' and 'coords'")
    axes = [cell.lower() for cell in headers["coords"]]
    if "likelihood" in axes:
        return [Skipped("DeepLabCut predictions are skipped", str(table.path))]
    columns = _find_point_columns(headers, axes, origin)
    first_index = min(
        index for parts in columns.values() for pair in parts.values() for index in pair
    )

    entries: list[Entry] = []
    for line_number, row in rows:
        if any(row[len(axes) :]):
            raise InvalidInputError(
                f"{table.get_origin(line_number)} has {len(row)} cells, expected {len(axes)}"
            )
        image_name = "/".join(filter(None, row[:first_index]))
        row += [""] * (len(axes) - len(row))
        if not any(row[first_index:]):
            entries.append(
                Skipped("rows with no points are skipped", table.get_origin(line_number))
            )
        for individual, parts in columns.items():
            cells = {name: [row[x], row[y]] for name, (x, y) in parts.items()}
            if any(map(any, cells.values())):
                points = [(name, table.parse_point(xy, line_number)) for name, xy in cells.items()]
                label = create_named_label(image_name, points, table.path, f"line {line_number}")
                is_unique = individual.lower() == _UNIQUE_INDIVIDUAL
                category = _UNIQUE_INDIVIDUAL if is_unique else "individuals"
                entries.append(replace(label, category=category))
    return entries


def _find_point_columns(
    headers: dict[str, list[str]], axes: list[str], origin: str
) -> dict[str, dict[str, tuple[int, int]]]:
    """Return the x and y column indexes, by individual and body part."""
    indexes: defaultdict[tuple[str, str], defaultdict[str, list[int]]] = defaultdict(
        lambda: defaultdict(list)
    )
    individuals = headers.get("individuals", [""] * len(axes))
    for index, (individual, part, axis) in enumerate(
        zip(individuals, headers["bodyparts"], axes, strict=False)
    ):
        if axis in ("x", "y"):
            indexes[individual, part][axis].append(index)
    if not indexes:
        raise InvalidInputError(f"{origin}: the 'coords' row has no x and y columns")
    columns: defaultdict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for (individual, part), by_axis in indexes.items():
        if not part or len(by_axis["x"]) != 1 or len(by_axis["y"]) != 1:
            raise InvalidInputError(
                f"{origin}: the body part {part!r} needs a name, one x column and one y column"
            )
        columns[individual][part] = by_axis["x"][0], by_axis["y"][0]
    return columns
