"""Validation of the callers' arguments, and their conversion to transport requests."""

import itertools
from collections.abc import AsyncGenerator, Iterable, Sized
from contextlib import aclosing

import numpy as np

from shapestream.media.images import BoxList, Image
from shapestream.transports.protocol import ImageRequest, Model, Options
from shapestream_core.errors import InvalidInputError
from shapestream_core.model.signals import SIGNALS, Signal

type Omit = Signal | Iterable[Signal]
"""The signals to leave out of the results."""


def create_options(
    model: Model, omit: Omit, smallest_face: float | None = None, max_faces: int | None = None
) -> Options:
    """Return the `Options` for a call's arguments; raise `InvalidInputError` if one is invalid."""
    signals = frozenset[Signal]([omit] if isinstance(omit, str) else omit)
    for signal in signals.difference(SIGNALS):
        raise InvalidInputError(f"omit has {signal!r}; the signals are: {', '.join(SIGNALS)}")
    if max_faces is not None and not 1 <= max_faces < 1 << 32:
        raise InvalidInputError(f"max_faces must be 1 or more, not {max_faces}")
    return Options(model, signals, smallest_face, max_faces)


def create_image_request(
    image: Image, boxes: BoxList | None, whole_image: bool, is_borrowed: bool = False
) -> ImageRequest:
    """Return the request for `image`, with `boxes` copied into an array."""
    if boxes is None:
        return ImageRequest(image, None, whole_image, is_borrowed)
    if whole_image:
        raise InvalidInputError("pass either boxes or whole_image, not both")
    try:
        rows = [(float(x0), float(y0), float(x1), float(y1)) for x0, y0, x1, y1 in boxes]
    except TypeError, ValueError:
        raise InvalidInputError(
            "boxes must be a list of (x0, y0, x1, y1), even for one box"
        ) from None
    # float32 is the precision on the wire, so both transports give the same result.
    with np.errstate(over="ignore"):
        return ImageRequest(image, np.array(rows, np.float32).reshape(-1, 4), False, is_borrowed)


async def pair_with_boxes(
    images: AsyncGenerator[Image], boxes: Iterable[BoxList | None] | None
) -> AsyncGenerator[tuple[Image, BoxList | None]]:
    """Yield each image with its boxes. Only `boxes` without a length may outnumber the images."""
    box_lists, image_count = itertools.repeat(None) if boxes is None else iter(boxes), 0
    async with aclosing(images):
        async for image in images:
            try:
                image_boxes = next(box_lists)
            except StopIteration:
                raise InvalidInputError(
                    f"boxes needs a list for each image, but ends after {image_count}"
                ) from None
            image_count += 1
            yield image, image_boxes
    if isinstance(boxes, Sized) and len(boxes) > image_count:
        raise InvalidInputError(f"boxes has {len(boxes)} lists for {image_count} images")
