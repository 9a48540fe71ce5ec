"""One set of shapes, written in every supported label format."""

import json

import cv2
import numpy as np

NAMES = ("tip", "left wing", "right wing", "tail")
SHAPES = {
    "a.JPG": [(10, 5), (2, 20.5), (30, 21), (15, 35)],
    "b.png": [(12, 6), (4, 22), (33, 20), (17, 37.25)],
}
WIDTH, HEIGHT = 50, 40


def write_dataset(directory, files, image_names=SHAPES):
    """Write blank images and the text `files`, a mapping from relative path to content."""
    encoded = cv2.imencode(".png", np.zeros((HEIGHT, WIDTH), np.uint8))[1].tobytes()
    contents = dict.fromkeys(image_names, encoded) | {k: v.encode() for k, v in files.items()}
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def format_each(format_shape):
    return "".join(format_shape(name, points) for name, points in SHAPES.items())


def join_points(points, delimiter=","):
    return delimiter.join(f"{x}{delimiter}{y}" for x, y in points)


def format_coco(extra_annotations=(), extra_categories=(), **overrides):
    images = [
        {"id": name, "file_name": f"C:\\set\\{name.lower()}", "width": WIDTH, "height": HEIGHT}
        for name in SHAPES
    ]
    category = {"id": 1, "name": "bird", "keypoints": NAMES, "skeleton": [[1, 2], [1, 3]]}
    annotations = [
        {"id": 7, "image_id": name, "category_id": 1}
        | {"keypoints": [value for point in points for value in (*point, 2)]}
        | overrides
        for name, points in SHAPES.items()
    ]
    return json.dumps(
        {
            "images": images,
            "categories": [category, *extra_categories],
            "annotations": [*annotations, *extra_annotations],
        }
    )


def format_cvat(format_elements, shapes=SHAPES):
    images = "".join(
        f'<image name="{name}" width="50" height="40">\n{format_elements(points)}</image>\n'
        for name, points in shapes.items()
    )
    return f"<annotations>\n{images}</annotations>"


def format_cvat_points(points):
    pairs = zip(NAMES, np.add(points, 0.5), strict=True)
    return "".join(f'<points label="{name}" points="{x},{y}"/>' for name, (x, y) in pairs)


def format_cvat_list(points, label="bird", tag="points"):
    pairs = ";".join(f"{x + 0.5},{y + 0.5}" for x, y in points)
    return f'<{tag} label="{label}" points="{pairs}"/>'


def create_studio_keypoints(points, id_prefix="p", names=NAMES):
    """Return the keypoints as in JSON-MIN."""
    return [
        {"id": f"{id_prefix}{index}", "original_width": WIDTH, "original_height": HEIGHT}
        | {"x": (x + 0.5) * 2, "y": (y + 0.5) * 2.5, "keypointlabels": [name]}
        for index, (name, (x, y)) in enumerate(zip(names, points, strict=True))
    ]


def create_studio_results(regions, control="keypoints"):
    """Convert regions from JSON-MIN to the full JSON export."""
    outer_keys = ("id", "original_width", "original_height", "parentID")
    return [
        {key: value for key, value in region.items() if key in outer_keys}
        | {"from_name": control, "value": {k: v for k, v in region.items() if k not in outer_keys}}
        for region in regions
    ]


def format_studio_tasks(results_by_image):
    return json.dumps(
        [
            {"data": {"img": f"/data/upload/3/0a1b2c3d-{name}"}, "annotations": [{"result": x}]}
            for name, x in results_by_image.items()
        ]
    )


def format_yolo_line(points, class_index=0):
    values = " ".join(f"{(x + 0.5) / WIDTH} {(y + 0.5) / HEIGHT} 2" for x, y in points)
    return f"{class_index} 0.4 0.5 0.7 0.9 {values}\n"


def format_dlib(extra_box=""):
    images = format_each(
        lambda name, points: (
            f"<image file='{name}'><box top='4' left='1' width='33' height='35'>"
            + "".join(f"<part name='0{i}' x='{x}' y='{y}'/>" for i, (x, y) in enumerate(points))
            + f"</box>{extra_box}</image>\n"
        )
    )
    return (
        f"<?xml version='1.0' encoding='ISO-8859-1'?><dataset><images>{images}</images></dataset>"
    )


def format_deeplabcut(directory_columns=""):
    padding = "," * directory_columns.count(",")
    return (
        f"scorer{padding}{',me' * 8}\n"
        f"bodyparts{padding},{','.join(f'{name},{name}' for name in NAMES)}\n"
        f"coords{padding}{',x,y' * 4}\n"
    ) + format_each(lambda name, points: f"{directory_columns}{name},{join_points(points)}\n")


# The second image's points were clicked in reverse order.
_STUDIO_KEYPOINTS = {
    name: create_studio_keypoints(points)[::step]
    for (name, points), step in zip(SHAPES.items(), (1, -1), strict=True)
}
_CSV_ROWS = format_each(lambda name, points: f"{name},{join_points(points)}\n")
FORMATS = {
    "pts": {
        f"{name[0]}.PTS": "\n".join(f"{x + 1} {y + 1}" for x, y in points)
        for name, points in SHAPES.items()
    },
    "cat": {f"{name}.cat": f"4 {join_points(points, ' ')} " for name, points in SHAPES.items()},
    "numbered csv": {"t.csv": "file,x1,y1,x2,y2,x3,y3,x4,y4\n" + _CSV_ROWS},
    "named csv": {
        "t.csv": "\ufeffBirds;;\r\nImage;"
        + ";".join(f"{name}_{axis}" for name in NAMES for axis in "XY")
        + "\r\n;;\r\n"
        + format_each(lambda n, points: f"{n[0]};{join_points(points, ';').replace('.', ',')}\r\n")
    },
    "headerless csv": {"t.csv": _CSV_ROWS, "boxes.csv": "file,x0,y0,x1,y1\n"},
    "headerless csv with trailing commas": {"t.csv": _CSV_ROWS.replace("\n", ",\n")},
    "long csv": {
        "t.csv": "filename,point,x,y\n"
        + "".join(
            f"{image_name},{name},{x},{y}\n"
            for image_name, points in SHAPES.items()
            for name, (x, y) in zip(NAMES, points, strict=True)
        )
    },
    "coco": {"annotations/set.json": format_coco(), "other.json": "{}"},
    "coco with string flags": {"set.json": format_coco(iscrowd="0")},
    "cvat skeletons": {
        "t.xml": format_cvat(lambda points: f"<skeleton>{format_cvat_points(points)}</skeleton>")
    },
    "cvat named points": {"t.xml": format_cvat(format_cvat_points)},
    "cvat point lists": {"t.xml": format_cvat(format_cvat_list)},
    "cvat polylines": {"t.xml": format_cvat(lambda x: format_cvat_list(x, tag="polyline"))},
    "label studio": {
        "t.json": format_studio_tasks(
            {name: create_studio_results(x) for name, x in _STUDIO_KEYPOINTS.items()}
        )
    },
    "label studio min": {
        "t.json": json.dumps(
            [
                {"img": f"/data/local-files/?d=x%20y/{name}", "kp": keypoints}
                for name, keypoints in _STUDIO_KEYPOINTS.items()
            ]
        )
    },
    "deeplabcut": {"CollectedData_me.csv": format_deeplabcut()},
    "deeplabcut with directory columns": {"t.csv": format_deeplabcut("labeled-data,video,")},
    "dlib": {"t.xml": format_dlib()},
    "yolo": {
        "data.yaml": "kpt_shape: [4, 3]\nnames: [bird, bat]\n",
        "README.txt": "Birds",
        **{f"labels/{name[0]}.txt": format_yolo_line(points) for name, points in SHAPES.items()},
    },
}
