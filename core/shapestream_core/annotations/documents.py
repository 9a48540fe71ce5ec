"""JSON, XML and YAML parsing, with errors that name the file and the line."""

import json
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import yaml

from shapestream_core.annotations.annotation import parse_floats
from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_bytes, read_text


def parse_json(path: Path) -> Any:
    """Parse a JSON file."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"{path}, line {error.lineno}: invalid JSON: {error.msg}") from None


def parse_yaml(path: Path) -> Any:
    """Parse a YAML file. Every scalar stays a string, so a class named `no` is not False."""
    try:
        return yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InvalidInputError(f"{path}: invalid YAML: {' '.join(str(error).split())}") from None


def parse_xml(path: Path) -> Element:
    """Parse an XML file. Each element gains a `location` attribute, such as "line 12"."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: builder.start(
        tag, attributes | {"location": f"line {parser.CurrentLineNumber}"}
    )
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(read_bytes(path), True)
    except (expat.ExpatError, ValueError, LookupError) as error:  # the last two: its encoding
        raise InvalidInputError(f"{path}: invalid XML: {error}") from None
    return builder.close()


def get_origin(path: Path, element: Element) -> str:
    """Return the file and line of an element from `parse_xml`, for messages."""
    return f"{path}, {element.get('location')}"


def parse_attributes(path: Path, element: Element, *names: str) -> list[float]:
    """Parse the numeric attributes `names` of an element of the XML file at `path`."""
    cells = [element.get(name, "") for name in names]
    return parse_floats(cells, len(names), f"{get_origin(path, element)} ({', '.join(names)})")


def parse_image_size(path: Path, image: Element) -> tuple[int, int] | None:
    """Parse the `width` and `height` attributes of an image element, if it has both."""
    if not (image.get("width") and image.get("height")):
        return None
    width, height = parse_attributes(path, image, "width", "height")
    return int(width), int(height)
