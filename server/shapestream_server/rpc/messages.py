"""Conversion between protobuf messages and the engine's types."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from importlib import metadata

import cv2
import numpy as np

from shapestream_core.arrays import Array, Pixels
from shapestream_core.errors import InvalidInputError, LimitError, ShapeStreamError
from shapestream_core.geometry.rois import get_bounding_boxes
from shapestream_core.limits import Limits
from shapestream_core.model.signals import SIGNALS, Signal
from shapestream_inference.model_repository import ModelRepository
from shapestream_inference.types import (
    DetectionOptions,
    FaceBatch,
    ImageInput,
    ImageRegion,
    ImageRegions,
    ImageResult,
    TrackOptions,
)
from shapestream_proto.descriptions import describe_model
from shapestream_proto.v1 import landmarks_pb2 as pb

_PIXEL_TYPES: dict[int, np.dtype] = {
    pb.RawPixels.GREY: np.dtype("u1"),
    pb.RawPixels.GREY16: np.dtype("<u2"),
    pb.RawPixels.RGB: np.dtype("3u1"),
    pb.RawPixels.BGR: np.dtype("3u1"),
}
_SIGNALS_BY_NUMBER = {pb.Signal.Value(signal.upper()): signal for signal in SIGNALS}


def read_omitted_signals(numbers: Iterable[int]) -> set[Signal]:
    """Return the names of `pb.Signal` values. A signal that this server lacks is ignored."""
    return {_SIGNALS_BY_NUMBER[number] for number in numbers if number in _SIGNALS_BY_NUMBER}


def read_detection_options(search: pb.Search) -> DetectionOptions:
    return DetectionOptions(search.smallest_face or None, search.max_faces or None)


def read_track_options(settings: pb.TrackSettings) -> TrackOptions:
    return TrackOptions(
        read_detection_options(settings.search),
        settings.smoothing if settings.HasField("smoothing") else 1.0,
        settings.first_id,
        read_omitted_signals(settings.omit),
        settings.resends_whole_pictures,
    )


def count_parts(picture: pb.Picture) -> int:
    """Return the number of boxes and regions, which determines the cost of `read_image`."""
    return len(picture.boxes.boxes) + len(picture.regions.regions)


def read_image(picture: pb.Picture, limits: Limits) -> ImageInput:
    """Convert `picture` without decoding it. Raises if its fields are inconsistent."""
    boxes, regions = picture.boxes.boxes, picture.regions.regions
    limits.check_part_counts(len(boxes), len(regions))
    content: bytes | Pixels | ImageRegions
    if picture.HasField("regions"):
        parts = [
            ImageRegion(_read_content(part), part.x, part.y, part.scale or 1) for part in regions
        ]
        content = ImageRegions(picture.regions.width, picture.regions.height, parts)
    else:
        content = _read_content(picture)
    if not picture.HasField("boxes"):
        return ImageInput(content, None, picture.whole_image)
    return ImageInput(content, np.array([(b.x0, b.y0, b.x1, b.y1) for b in boxes]).reshape(-1, 4))


def read_crops(batch: pb.CropBatch, limits: Limits) -> Array:
    """Return the crops as uint8 (count, height, width), or (count, height, width, 3) in BGR."""
    if batch.format == pb.RawPixels.GREY16:
        raise InvalidInputError("crops need the format GREY, RGB or BGR, not GREY16")
    if not batch.count:
        raise InvalidInputError(f"the batch is empty: count is 0, with {len(batch.data)} bytes")
    if batch.count > limits.crops_per_message:
        raise LimitError(
            f"the batch has {batch.count} crops; the limit is {limits.crops_per_message}"
        )
    return _read_pixels(batch, batch.count)


def _read_content(message: pb.Picture | pb.Region) -> bytes | Pixels:
    return _read_pixels(message.raw, 1)[0] if message.HasField("raw") else message.encoded


def _read_pixels(message: pb.RawPixels | pb.CropBatch, count: int) -> Array:
    data, width, height, pixel_format = message.data, message.width, message.height, message.format
    if (pixel := _PIXEL_TYPES.get(pixel_format)) is None:
        raise InvalidInputError("raw pixels need a format: GREY, GREY16, RGB or BGR")
    if not (width and height):
        raise InvalidInputError(f"the image is empty ({width}x{height} pixels)")
    if len(data) != (expected := count * width * height * pixel.itemsize):
        prefix = f"{count} crops of " if isinstance(message, pb.CropBatch) else ""
        raise InvalidInputError(
            f"{prefix}{width}x{height} raw {pb.RawPixels.Format.Name(pixel_format)} pixels take "
            f"{expected} bytes, but {len(data)} were sent"
        )
    if pixel_format == pb.RawPixels.RGB:
        rows = np.frombuffer(data, np.uint8).reshape(count * height, width, 3)
        return cv2.cvtColor(rows, cv2.COLOR_RGB2BGR).reshape(count, height, width, 3)
    return np.frombuffer(data, pixel).reshape(count, height, width, *pixel.shape)


def write_result(message: pb.Result, result: ImageResult, opening_names: Iterable[str]) -> None:
    """Fill `message` from `result`."""
    if (faces := result.faces) is None:
        message.wants_whole_picture = True
        return
    message.width, message.height = result.width, result.height
    boxes = get_bounding_boxes(faces.points).tolist()
    for index, confidence in enumerate(faces.confidence.tolist()):
        face = message.faces.add()
        face.confidence, box = confidence, face.box
        box.x0, box.y0, box.x1, box.y1 = boxes[index]
        face.points.extend(faces.points[index].ravel().tolist())
        face.visibility.extend(faces.visibility[index].tolist())
        if result.ids is not None:
            face.id = result.ids[index]
        if faces.pose is not None:
            pose = face.pose
            pose.yaw, pose.pitch, pose.roll = faces.pose[index].tolist()
        if faces.openness is not None:
            openness = face.openness
            for name, value in zip(opening_names, faces.openness[index].tolist(), strict=True):
                if not math.isnan(value):
                    openness[name] = value
        if faces.pupils is not None:
            face.pupils.extend(faces.pupils[index].ravel().tolist())
        if faces.blendshapes is not None:
            face.blendshapes.extend(faces.blendshapes[index].tolist())


def write_packed_faces(message: pb.PackedFaces, faces: FaceBatch) -> None:
    message.count, message.point_count = faces.points.shape[:2]
    for name, array in zip(FaceBatch._fields, faces, strict=True):
        if array is not None:
            setattr(message, name, array.astype("<f4", copy=False).tobytes())


def write_error(message: pb.Error, error: ShapeStreamError) -> None:
    message.status, message.message = error.status, str(error)


def describe_repository(repository: ModelRepository) -> pb.DescribeResponse:
    device = repository.device
    return pb.DescribeResponse(
        models=[
            describe_model(name, engine.manifest, engine.precision)
            for name, engine in repository.engines.items()
        ],
        limits=pb.Limits(**asdict(repository.limits)),
        provider=device.provider,
        provider_reason=device.reason,
        version=metadata.version("shapestream"),
        backend=device.backend,
        cuda_graphs=repository.uses_cuda_graphs,
    )
