"""Test images made from the two public-domain portraits."""

import cv2
import numpy as np

from shapestream.media.demo import PORTRAITS, load_portrait
from shapestream_proto.v1 import landmarks_pb2 as pb

COLLINS, HOPPER = PORTRAITS
PIXELS = {name: load_portrait(name) for name in PORTRAITS}
# The pupils, the nose tip and the mouth corners: model-labelled from enlarged views.
ANCHORS = {
    COLLINS: np.array([[203, 101], [246, 103], [225, 126], [203, 139], [244, 141]]),
    HOPPER: np.array([[223, 190], [304, 187], [268, 233], [230, 280], [305, 277]]),
}
BOX = (178, 80, 270, 176)
"""Around Collins's face."""


def get_placement_matrix(name, x, y, width=120, degrees=0):
    center, portrait_width = PORTRAITS[name]
    matrix = cv2.getRotationMatrix2D(center, degrees, width / portrait_width)
    matrix[:, 2] += np.subtract((x, y), center)
    return matrix


def render_scene(*heads, size=(640, 480)):
    """Each head is (name, x, y[, width[, degrees]]). Later heads are drawn in front."""
    columns, rows = np.meshgrid(np.linspace(60, 150, size[0]), np.linspace(0, 50, size[1]))
    canvas = np.dstack([(columns + rows).astype(np.uint8)] * 3)
    for head in heads:
        (x, y), width = PORTRAITS[head[0]]
        mask = np.zeros(PIXELS[head[0]].shape[:2], np.uint8)
        cv2.ellipse(
            mask, (x, y - width // 8), (int(width * 0.68), int(width * 0.9)), 0, 0, 360, 1, -1
        )
        is_face = cv2.warpAffine(mask, get_placement_matrix(*head), size).astype(bool)
        canvas[is_face] = cv2.warpAffine(PIXELS[head[0]], get_placement_matrix(*head), size)[
            is_face
        ]
    return canvas


def compute_anchor_error(face, name, matrix=None):
    """The mean error of the five anchors, as a fraction of the distance between the pupils."""
    expected = ANCHORS[name] if matrix is None else ANCHORS[name] @ matrix[:, :2].T + matrix[:, 2]
    distances = np.linalg.norm(face.model.scheme.get_anchor_points(face.points) - expected, axis=1)
    return distances.mean() / np.linalg.norm(expected[0] - expected[1])


def fits_portrait(face, *head):
    return (
        compute_anchor_error(face, head[0], get_placement_matrix(*head) if head[1:] else None) < 0.1
    )


def encode_image(pixels, suffix=".jpg"):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def create_boxed_image(content, *boxes):
    messages = [pb.Box(x0=x0, y0=y0, x1=x1, y1=y1) for x0, y0, x1, y1 in boxes]
    return pb.Picture(encoded=content, boxes=pb.Boxes(boxes=messages))


def write_video(path, frames, fps=30, codec="MJPG"):
    frames = list(frames)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), fps, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path
