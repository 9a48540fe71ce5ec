"""Blur every face in a video: python examples/blur_faces.py VIDEO OUTPUT.mp4

Review the output before you share it: a face is not blurred in a frame where it is not detected.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from shapestream import Client

input_path, output_path = sys.argv[1:]
if Path(output_path).exists():
    sys.exit(f"{output_path} already exists")
fps = cv2.VideoCapture(input_path).get(cv2.CAP_PROP_FPS)
writer = cv2.VideoWriter()

with Client() as client:
    for result in client.track(input_path):
        frame = np.array(result.frame)
        for face in result.faces:
            x0, y0, x1, y1 = face.box
            margin = 0.25 * max(x1 - x0, y1 - y0)  # the points exclude the forehead and the ears
            rows = slice(max(int(y0 - 2 * margin), 0), max(int(y1 + margin), 1))
            columns = slice(max(int(x0 - margin), 0), max(int(x1 + margin), 1))
            head = frame[rows, columns]
            downscaled = cv2.resize(head, (5, 5), interpolation=cv2.INTER_AREA)
            head[:] = cv2.resize(downscaled, head.shape[1::-1])
        if not writer.isOpened():
            size = frame.shape[1::-1]
            if not writer.open(output_path, cv2.VideoWriter.fourcc(*"mp4v"), round(fps, 2), size):
                sys.exit(f"cannot write {output_path}")
        writer.write(frame)
writer.release()
