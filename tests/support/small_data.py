"""Small stand-ins for the public datasets, in their real layouts."""

import csv

import cv2
import numpy as np

from scenes import COLLINS, HOPPER, PIXELS, encode_image, render_scene
from shapestream_core.annotations.tables import get_point_columns
from shapestream_core.files import write_atomically

FACE_COUNT = 24
# For each of WFLW's 96 contour points, its position along the 68 points.
_WFLW_POSITIONS = [
    *np.arange(0, 16.5, 0.5),
    *(17, 18, 19, 20, 21, 21, 20, 19, 18, 22, 23, 24, 25, 26, 25, 24, 23, 22),
    *range(27, 36),
    *(36, 37, 37.5, 38, 39, 40, 40.5, 41, 42, 43, 43.5, 44, 45, 46, 46.5, 47),
    *range(48, 68),
]


def _write_table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def _get_zero_based_columns(point_count):
    return [f"{axis}{index}" for index in range(point_count) for axis in "xy"]


def _get_wflw_photo(index):
    """The name "photo6" hashes to the validation split."""
    return {0: "0", 23: "photo6"}.get(index, f"photo{index}")


def _write_wflw(root, faces):
    """Every sixth face is a test face. The first is also in the WIDER photo `0.jpg`."""
    rows = []
    for index, face in enumerate(faces):
        contour = np.array([np.interp(_WFLW_POSITIONS, range(68), axis) for axis in face.points.T])
        pupils = face.points[36:48].reshape(2, 6, 2).mean(axis=1) + np.array([1, 0])
        split, photo = "train" if index % 6 else "test", _get_wflw_photo(index)
        coordinates = np.concatenate([contour.T, pupils]).ravel()
        rows.append([f"{index}.jpg", split, photo, 0, int(index % 5 == 1), *coordinates])
    header = ["image", "split", "photo", "pose", "occlusion", *_get_zero_based_columns(98)]
    _write_table(root / "wflw/labels.csv", header, rows)


def _write_merl_rav(root, faces):
    """Point 0 is self-occluded, and point 17 is occluded by an object."""
    states = ["s", *"v" * 16, "o", *"v" * 50]
    rows = [
        [f"{index}.jpg", *face.pose, "", "", *face.points[1:].ravel(), *states]
        for index, face in enumerate(faces)
    ]
    header = ["image", "yaw", "pitch", "roll", *_get_zero_based_columns(68)]
    _write_table(root / "merl-rav/labels.csv", header + [f"state{i}" for i in range(68)], rows)


def write_small_data(root, client):
    """Fill the directory `root` with views of the two portraits, labelled by `client`."""
    rng = np.random.default_rng(0)

    def write_image(name, pixels):
        write_atomically(root / name, encode_image(pixels))

    def write_face(name):
        head = ((COLLINS, HOPPER)[rng.integers(2)], 100, 100, 90, rng.uniform(-10, 10))
        write_image(name, pixels := render_scene(head, size=(200, 200)))
        return client.locate(pixels, [(55, 55, 145, 145)])[0]

    box_rows, pose_rows, anchor_rows, mask_rows, wider_entries, faces = [], [], [], [], [], []
    for index in range(FACE_COUNT):
        for subset in ("afw", "helen/trainset", "lfpw/trainset"):
            face = write_face(f"300w/{subset}/{index}_1.jpg")
            lines = "".join(f"{x + 1} {y + 1}\n" for x, y in face.points)
            (root / f"300w/{subset}/{index}_1.pts").write_text(f"n_points: 68\n{{\n{lines}}}\n")
            box_rows.append([f"{subset}/{index}_1.jpg", *face.box])
        face = write_face(f"300w-lp/AFW_{index}_1_0.jpg")
        pose_rows.append([f"AFW_{index}_1_0.jpg", *face.pose, *face.points.ravel()])
        face = write_face(f"mtfl/web/{index}_0.jpg")
        anchors = face.model.scheme.get_anchor_points(face.points)
        anchor_rows.append([f"web/{index}_0.jpg", *anchors.ravel()])
        faces.append(write_face(f"wider/train/{index}.jpg"))
        wider_entries.append(f"{index}.jpg\n1\n55 35 90 115 0 0 0 0 0 0\n")
        portrait = (root / f"wider/train/{index}.jpg").read_bytes()
        for directory in ("masks/train", "wflw", "merl-rav"):
            write_atomically(root / directory / f"{index}.jpg", portrait)
        mask_rows.append([f"train/{index}.jpg", 1, 55, 35, 145, 150])
        write_image(f"cats/train/{index}.jpg", render_scene(size=(64, 64)))
        (root / f"cats/train/{index}.jpg.cat").write_text("9 24 28 40 28 32 42" + " 9 9" * 6)
    for index in range(150):
        write_image(f"wider/train/{index + FACE_COUNT}.jpg", render_scene(size=(64, 64)))
        wider_entries.append(f"{index + FACE_COUNT}.jpg\n0\n0 0 0 0 0 0 0 0 0 0\n")
        write_image(f"no-faces/{index}.jpg", cv2.flip(PIXELS[COLLINS][260:, index:], 0))
    _write_table(root / "300w/boxes.csv", ["file", "x0", "y0", "x1", "y1"], box_rows)
    pose_header = ["file", "yaw", "pitch", "roll", *get_point_columns(68)]
    _write_table(root / "300w-lp/labels.csv", pose_header, pose_rows)
    _write_table(root / "mtfl/labels.csv", ["file", *get_point_columns(5)], anchor_rows)
    mask_header = ["image", "masked", "box_x0", "box_y0", "box_x1", "box_y1"]
    _write_table(root / "masks/labels.csv", mask_header, mask_rows)
    _write_wflw(root, faces)
    _write_merl_rav(root, faces)
    (root / "wider/train.txt").write_text("".join(wider_entries))
    return root
