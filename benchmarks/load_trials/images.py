"""The images and requests of the load trials, rendered from a bundled portrait."""

from functools import cache

import cv2
import numpy as np

from shapestream.media.demo import load_portrait
from shapestream.media.images import encode_jpeg
from shapestream_core.arrays import Pixels
from shapestream_proto.v1 import landmarks_pb2 as pb

FACE_BOX = (178, 80, 270, 176)
"""The face in `render_frame`, as x0, y0, x1, y1."""
CROWD_FACE_SIZE = 32
"""A `smallest_face` that includes every face of `encode_crowd`."""


@cache
def render_frame() -> Pixels:
    """Return a 640x480 BGR frame with one face."""
    portrait = load_portrait("eileen-collins.jpg")
    return cv2.copyMakeBorder(portrait[:480], 0, 0, 0, 128, cv2.BORDER_REFLECT)


@cache
def encode_frame(size: tuple[int, int] = (640, 480)) -> bytes:
    """Return `render_frame` as a JPEG, resized to `size` (width, height)."""
    return encode_jpeg(cv2.resize(render_frame(), size))


@cache
def encode_crowd() -> bytes:
    """Return a 720p JPEG of 240 faces, each about 40 px wide."""
    head = cv2.resize(render_frame()[58:193, 152:296], (64, 60), interpolation=cv2.INTER_AREA)
    return encode_jpeg(np.tile(head, (12, 20, 1)))


def create_raw_pixels(pixels: Pixels) -> pb.RawPixels:
    """`pixels` is (height, width, 3) BGR."""
    height, width, _ = pixels.shape
    return pb.RawPixels(data=pixels.tobytes(), width=width, height=height, format=pb.RawPixels.BGR)


def create_box_request(box_count: int, model: str = "fast") -> pb.LocateRequest:
    """Return a request for `box_count` copies of `FACE_BOX` in the frame."""
    x0, y0, x1, y1 = FACE_BOX
    boxes = pb.Boxes(boxes=[pb.Box(x0=x0, y0=y0, x1=x1, y1=y1)] * box_count)
    return pb.LocateRequest(pictures=[pb.Picture(encoded=encode_frame(), boxes=boxes)], model=model)


def create_crop_batch(crop_count: int, size: int, model: str = "fast") -> pb.CropBatch:
    """Return `crop_count` gray crops of `FACE_BOX`, each `size` pixels wide and high."""
    x0, y0, x1, y1 = FACE_BOX
    data = cv2.resize(render_frame()[y0:y1, x0:x1, 1], (size, size)).tobytes() * crop_count
    return pb.CropBatch(
        data=data, count=crop_count, width=size, height=size, format=pb.RawPixels.GREY, model=model
    )
