"""A short clip for machines with no camera, rendered from two public-domain portraits."""

import math
from importlib.resources import files

import cv2
import numpy as np

from shapestream.media.sources import Source, open_source
from shapestream_core.arrays import Pixels
from shapestream_core.image.decoding import decode_image

# By file name: the center of the face and its width, in pixels.
PORTRAITS = {"eileen-collins.jpg": ((224, 130), 88), "grace-hopper.jpg": ((264, 240), 156)}
_FPS = 30
_SECONDS = 8
_TILE_SIZE = (400, 450)


def load_portrait(name: str) -> Pixels:
    """Return the portrait `name`, a key of `PORTRAITS`, as (height, width, 3) BGR."""
    return decode_image((files(__package__) / "portraits" / name).read_bytes(), channels=3)


def render_demo_frame(portraits: dict[str, Pixels], time: float) -> Pixels:
    """Return the portraits side by side at `time` seconds, each translated, rotated and scaled."""
    tiles = []
    for index, (name, (center, width)) in enumerate(PORTRAITS.items()):
        phase = time + 2.0 * index
        scale = (165 + 25 * math.sin(0.9 * phase)) / width
        matrix = cv2.getRotationMatrix2D(center, 16 * math.sin(1.3 * phase), scale)
        position = (200 + 45 * math.sin(1.7 * phase), 250 + 18 * math.cos(1.1 * phase))
        matrix[:, 2] += np.subtract(position, center)
        tiles.append(
            cv2.warpAffine(portraits[name], matrix, _TILE_SIZE, borderMode=cv2.BORDER_REPLICATE)
        )
    return np.hstack(tiles)


def open_demo_source() -> Source:
    """Return the demo clip, whose frames are rendered on demand."""
    portraits = {name: load_portrait(name) for name in PORTRAITS}
    frames = (render_demo_frame(portraits, index / _FPS) for index in range(_SECONDS * _FPS))
    return Source("the demo", open_source(frames, _FPS).frames, _FPS)
