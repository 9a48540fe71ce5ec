"""Crop faces for a recognition model: python examples/align_portraits.py IMAGES OUTPUT"""

import sys
from pathlib import Path

import cv2

from shapestream import Client

SUFFIXES = (".jpg", ".jpeg", ".png")

input_directory, output_directory = map(Path, sys.argv[1:])
paths = sorted(path for path in input_directory.iterdir() if path.suffix.lower() in SUFFIXES)
output_directory.mkdir(parents=True, exist_ok=True)

with Client() as client:
    results = client.locate_many(paths, max_faces=1, on_error=print)
    for path, faces in zip(paths, results, strict=True):
        if faces:
            _, png = cv2.imencode(".png", faces[0].aligned_crop(path))
            (output_directory / f"{path.name}.png").write_bytes(png.tobytes())
        else:
            print(f"no face in {path.name}")
