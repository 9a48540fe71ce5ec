"""Recognizing label formats that have no reader, so that the error can name them."""

from pathlib import Path

from shapestream_core.annotations.formats.yolo_pose import is_yolo_text
from shapestream_core.files import read_bytes

_FORMATS_BY_SUFFIX = {
    ".slp": "SLEAP (export it as COCO or DeepLabCut CSV)",
    ".h5": "HDF5, as from DeepLabCut or SLEAP (use DeepLabCut's CSV file)",
    ".nwb": "Neurodata Without Borders",
    ".mat": "MATLAB, as in MPII or AFLW",
    ".tps": "TPS morphometrics",
    ".ljson": "Menpo LJSON",
    ".asf": "AAM-API shape file",
    ".fcsv": "3D Slicer markups",
    ".tfrecord": "TFRecord",
    ".xlsx": "Excel workbook (save it as CSV)",
    ".xls": "Excel workbook (save it as CSV)",
    ".ods": "OpenDocument spreadsheet (save it as CSV)",
    ".ndjson": "newline-delimited JSON, as from Labelbox",
    ".zip": "ZIP archive (extract it)",
}
# A file has the first format whose byte strings it all contains.
_SIGNATURES: dict[str, dict[str, tuple[bytes, ...]]] = {
    ".json": {
        "LabelMe": (b'"shapes"', b'"imagePath"'),
        "VGG Image Annotator": (b'"shape_attributes"',),
        "Supervisely": (b'"objects"', b'"classTitle"'),
        "Datumaro": (b'"items"', b'"categories"'),
        "V7 Darwin": (b'"slot_names"',),
        "OpenPose": (b'"pose_keypoints_2d"',),
        "MPII JSON": (b'"joints"', b'"joints_vis"'),
        "3D Slicer markups": (b'"controlPoints"',),
        "COCO results": (b'"image_id"', b'"keypoints"', b'"score"'),
    },
    ".xml": {
        "Pascal VOC": (b"<annotation", b"<bndbox>"),
        "LabelMe XML": (b"<annotation", b"<pt>"),
    },
    ".csv": {"VGG Image Annotator": (b"region_shape_attributes",)},
}
UNSUPPORTED_SUFFIXES = set(_FORMATS_BY_SUFFIX)


def identify_unsupported_format(path: Path) -> str | None:
    """Return the name of the label format of a file that no reader accepted, if it is known."""
    suffix = path.suffix.lower()
    if suffix == ".txt" and is_yolo_text(path):
        return "YOLO text or other rows of numbers (YOLO-pose needs kpt_shape in a data.yaml)"
    if suffix in _SIGNATURES:
        content = read_bytes(path)
        for name, markers in _SIGNATURES[suffix].items():
            if all(marker in content for marker in markers):
                return name
    return _FORMATS_BY_SUFFIX.get(suffix)
