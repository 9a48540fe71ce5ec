"""Camera names, from command-line arguments or from a CSV file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shapestream.media.sources import redact_url
from shapestream_core.annotations.tables import find_table
from shapestream_core.errors import InvalidInputError


@dataclass(frozen=True)
class Camera:
    """A live source and the name that its rows carry."""

    name: str
    address: int | str = field(repr=False)
    """A local camera's index, or a URL, which may hold a password."""

    @property
    def file_stem(self) -> str:
        """The name without a URL scheme, in characters that are valid in any file system."""
        return re.sub(r"[^\w.-]+", "-", self.name.split("://")[-1]).strip("._-")[:60] or "camera"


def name_cameras(addresses: Sequence[int | str]) -> list[Camera]:
    """Name each camera by its scheme and host. Cameras on one host are numbered in order."""
    cameras, counts = [], Counter[str]()
    for address in addresses:
        name = f"camera {address}" if isinstance(address, int) else redact_url(address)
        counts[stem := Camera(name, address).file_stem.casefold()] += 1
        cameras.append(Camera(name if counts[stem] == 1 else f"{name} #{counts[stem]}", address))
    return cameras


def read_cameras(path: Path) -> list[Camera]:
    """Read a CSV file with the columns `name` and `url`. No error message quotes a cell."""
    table = find_table(path, lambda names: {"name", "url"} <= set(map(str.lower, names)))
    if table is None:
        raise InvalidInputError(f"{path} has no header row with the columns name, url")
    header = [name.lower() for name in table.header]
    cameras: list[Camera] = []
    lines_by_stem: dict[str, int] = {}
    for line, row in table.iterate_rows():
        name, url = " ".join(row[header.index("name")].split()), row[header.index("url")]
        location = table.get_origin(line)
        if any(row[len(header) :]):
            raise InvalidInputError(
                f"{location} has more cells than the header; quote a cell that has a separator"
            )
        if not name or "://" in name:
            raise InvalidInputError(f"{location}: name is empty or is a URL")
        if not (url.isdecimal() or re.match(r"\w+://", url)):
            raise InvalidInputError(f"{location}: url is not a URL or a camera's index")
        cameras.append(camera := Camera(name, int(url) if url.isdecimal() else url))
        if (first_line := lines_by_stem.setdefault(camera.file_stem.casefold(), line)) != line:
            raise InvalidInputError(f"{location}: name gives the same file as line {first_line}")
    if not cameras:
        raise InvalidInputError(f"{path} lists no cameras")
    return cameras
