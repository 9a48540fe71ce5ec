"""Runs the peers' jobs for `against_peers.py`, in an environment that has MediaPipe or dlib.

Each line on standard input is a job's name and keyword arguments, as JSON. The response is a line
with the job's CPU seconds and face count. A job is set up once, so loading is not timed.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import mediapipe
import numpy as np

type Job = Callable[[], int]

_DOWNSCALE_FLAGS = {1: 0, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4}
_FRAME_INTERVAL_MS = 33


def read_jpegs(directory: str) -> list[Any]:
    return [np.fromfile(path, np.uint8) for path in sorted(Path(directory).glob("*.jpg"))]


def create_rgb_job(
    count_faces: Callable[[Any], int], directory: str, raw: bool = False, downscale: int = 1
) -> Job:
    """Apply `count_faces` to each image in `directory`. With `raw`, decoding is not timed."""

    def decode(jpeg: Any) -> Any:
        return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB | _DOWNSCALE_FLAGS[downscale])

    jpegs = read_jpegs(directory)
    arrays = list(map(decode, jpegs)) if raw else None
    return lambda: sum(map(count_faces, arrays or map(decode, jpegs)))


def create_face_mesh_job(max_faces: int, video: bool, **options: Any) -> Job:
    mesh = mediapipe.solutions.face_mesh.FaceMesh(not video, max_num_faces=max_faces)
    return create_rgb_job(lambda rgb: len(mesh.process(rgb).multi_face_landmarks or ()), **options)


def create_face_landmarker_job(model: str, max_faces: int, video: bool, **options: Any) -> Job:
    vision = mediapipe.tasks.vision
    landmarker = vision.FaceLandmarker.create_from_options(
        vision.FaceLandmarkerOptions(
            base_options=mediapipe.tasks.BaseOptions(model_asset_path=model),
            running_mode=vision.RunningMode.VIDEO if video else vision.RunningMode.IMAGE,
            num_faces=max_faces,
        )
    )
    timestamps = itertools.count(step=_FRAME_INTERVAL_MS)

    def count_faces(rgb: Any) -> int:
        image = mediapipe.Image(mediapipe.ImageFormat.SRGB, rgb)
        if video:
            return len(landmarker.detect_for_video(image, next(timestamps)).face_landmarks)
        return len(landmarker.detect(image).face_landmarks)

    return create_rgb_job(count_faces, **options)


@cache
def load_dlib() -> tuple[Any, Any]:
    """Return the module and its 68-point predictor. Face Landmarker's environment lacks both."""
    import dlib
    import face_recognition_models

    return dlib, dlib.shape_predictor(face_recognition_models.pose_predictor_model_location())


def create_dlib_detection_job(directory: str) -> Job:
    (dlib, predictor), jpegs = load_dlib(), read_jpegs(directory)
    detector = dlib.get_frontal_face_detector()

    def count_faces(jpeg: Any) -> int:
        gray = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
        return len([predictor(gray, box) for box in detector(gray)])

    return lambda: sum(map(count_faces, jpegs))


def create_dlib_predictor_job(archive: str) -> Job:
    """`archive` is an .npz file of gray images and of `boxes`, with one box per image."""
    dlib, predictor = load_dlib()
    with np.load(archive) as arrays:
        pairs = [
            (arrays[f"arr_{index}"], dlib.rectangle(*map(round, box)))
            for index, box in enumerate(arrays["boxes"].tolist())
        ]
    return lambda: len([predictor(*pair) for pair in pairs])


_JOB_FACTORIES: dict[str, Callable[..., Job]] = {
    "face_mesh": create_face_mesh_job,
    "face_landmarker": create_face_landmarker_job,
    "dlib_detection": create_dlib_detection_job,
    "dlib_predictor": create_dlib_predictor_job,
}


@cache
def get_job(line: str) -> Job:
    name, arguments = json.loads(line)
    return _JOB_FACTORIES[name](**arguments)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for job in map(get_job, sys.stdin):
        started, face_count = time.process_time(), job()
        print(time.process_time() - started, face_count, flush=True)
