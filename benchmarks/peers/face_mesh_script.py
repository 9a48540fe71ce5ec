"""The plain Face Mesh script that `shapestream locate` and `track` are timed against.

Usage: face_mesh_script.py DIRECTORY|VIDEO OUTPUT.jsonl. It writes 68 points and a box per face.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import mediapipe


def read_images(source: Path) -> Iterator[tuple[Path, Any]]:
    if source.is_dir():
        yield from ((path, cv2.imread(str(path))) for path in sorted(source.glob("*.jpg")))
        return
    video = cv2.VideoCapture(str(source))
    while (frame := video.read()[1]) is not None:
        yield source, frame


source, output_path = map(Path, sys.argv[1:])
mesh = mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=source.is_dir())
with output_path.open("w") as file:
    for index, (path, pixels) in enumerate(read_images(source)):
        (height, width), faces = pixels.shape[:2], []
        result = mesh.process(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
        for face in result.multi_face_landmarks or ():
            points = [(round(p.x * width, 3), round(p.y * height, 3)) for p in face.landmark[:68]]
            xs, ys = zip(*points, strict=True)
            faces.append({"box": [min(xs), min(ys), max(xs), max(ys)], "points": points})
        print(json.dumps({"source": str(path), "index": index, "faces": faces}), file=file)
