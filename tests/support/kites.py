"""A synthetic dataset of a non-face shape: kites in 16-bit images with a narrow value range."""

import cv2
import numpy as np

from shapestream_core.geometry.rois import as_complex, as_points

NAMES = ("top", "left_wing", "right_wing", "tail")
KITE = np.array([(0, -1), (-0.8, -0.3), (0.8, -0.3), (0, 1)])
SIZE = 96


def render_kite(rng, relative_size, center=None):
    """Return a thermal-like image and the points of a kite, `relative_size` of the image wide."""
    half_size = relative_size * SIZE / 2
    center = center or complex(*rng.uniform(half_size, SIZE - half_size, 2))
    shape = as_complex(KITE + rng.normal(0, 0.1, KITE.shape)) * np.exp(1j * rng.normal(0, 0.15))
    points = as_points(center + half_size * shape)
    temperature = np.zeros((SIZE, SIZE), np.uint8)
    cv2.fillPoly(
        temperature, [np.round(points[[0, 1, 3, 2]] * 16).astype(np.int32)], 80, cv2.LINE_AA, 4
    )
    pixels = (29000 + temperature.astype(float) + rng.normal(0, 4, temperature.shape)).astype(
        np.uint16
    )
    pixels[0, 0] = 65535  # a hot pixel
    return pixels, points


def write_kites(directory, count, relative_size, missing_fraction=0.0):
    """Write `count` labelled images. The tail is unlabelled in `missing_fraction` of them."""
    rng, rows = np.random.default_rng(0), ["file," + ",".join(f"{n}_x,{n}_y" for n in NAMES)]
    directory.mkdir(exist_ok=True)
    for index in range(count):
        pixels, points = render_kite(rng, relative_size)
        cv2.imwrite(str(directory / f"{index}.png"), pixels)
        points[3] = np.nan if rng.random() < missing_fraction else points[3]
        rows.append(",".join([f"{index}.png", *map(str, points.ravel())]))
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory
