"""The reader for dlib's XML data sets, as `imglab` writes them."""

from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from shapestream_core.annotations.annotation import Label, create_named_label, parse_flag
from shapestream_core.annotations.documents import get_origin, parse_attributes, parse_image_size


def read_dlib(path: Path, root: Element) -> list[Label]:
    """Read the parsed XML file at `path`. A box with `ignore='1'` or no parts has no points."""
    labels = []
    for image in root.iterfind("images/image"):
        image_size = parse_image_size(path, image)
        for box in image.iterfind("box"):
            is_ignored = parse_flag(box.get("ignore"), f"{get_origin(path, box)}, ignore")
            named_points = [
                (part.get("name", ""), parse_attributes(path, part, "x", "y"))
                for part in (() if is_ignored else box.iterfind("part"))
            ]
            left, top, width, height = parse_attributes(path, box, "left", "top", "width", "height")
            label = create_named_label(
                image.get("file", ""), named_points, path, box.get("location", "")
            )
            labels.append(
                replace(
                    label,
                    image_size=image_size,
                    category=box.findtext("label", "").strip(),
                    box=(left - 0.5, top - 0.5, left + width - 0.5, top + height - 0.5),
                )
            )
    return labels
