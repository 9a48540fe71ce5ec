"""Conversion between the client's plain values and protobuf messages."""

import math
from typing import Any

import numpy as np

from shapestream.crops import convert_crops
from shapestream.media.images import encode_jpeg, read_encoded_image, read_full_depth_pixels
from shapestream.results import Face, FaceBatch
from shapestream.transports.protocol import ImageRequest, Options
from shapestream_core.arrays import Array, Pixels
from shapestream_core.errors import LimitError, ShapeStreamError, create_error
from shapestream_core.geometry.head_pose import Pose
from shapestream_core.image.pixels import to_uint8
from shapestream_core.model.manifest import ModelManifest
from shapestream_proto.v1 import landmarks_pb2 as pb

HEADER_BYTES = 1 << 15
"""The part of a message's size limit that is reserved for its boxes and settings."""
_FALLBACK_JPEG_QUALITIES = (95, 85, 60, 30)


def pack_options(options: Options) -> dict[str, Any]:
    """Return the fields that `LocateRequest` and `TrackSettings` share."""
    search = pb.Search(smallest_face=options.min_face_size, max_faces=options.max_faces)
    return {"model": options.model.name, "search": search, "omit": _pack_signals(options)}


def _pack_signals(options: Options) -> list[str]:
    return [signal.upper() for signal in options.omit]


def pack_raw(message: pb.RawPixels, pixels: Pixels) -> None:
    """Write gray or BGR `pixels` into `message`. 16-bit color is reduced to 8 bits."""
    if pixels.ndim == 3:
        message.format, pixels = pb.RawPixels.BGR, to_uint8(pixels)
    else:
        message.format = pb.RawPixels.GREY if pixels.itemsize == 1 else pb.RawPixels.GREY16
    message.data = pixels.tobytes()
    message.height, message.width = pixels.shape[:2]


def pack_image(
    message: pb.Picture, request: ImageRequest, channels: int, max_message_bytes: int
) -> int:
    """Write `request` into `message`, and return the image's size in bytes.

    The image is sent unchanged if it fits into `max_message_bytes`, and otherwise as JPEG.
    """
    if request.boxes is not None:
        message.boxes.SetInParent()
        for x0, y0, x1, y1 in request.boxes.tolist():
            message.boxes.boxes.add(x0=x0, y0=y0, x1=x1, y1=y1)
    elif request.whole_image:
        message.whole_image = True
    max_bytes = max_message_bytes - HEADER_BYTES
    encoded = read_encoded_image(request.image)
    if encoded is not None and len(encoded) <= max_bytes:
        message.encoded = encoded
        return len(encoded)
    pixels = read_full_depth_pixels(request.image if encoded is None else encoded, channels)
    if pixels.nbytes <= max_bytes:
        pack_raw(message.raw, pixels)
        return pixels.nbytes
    pixels = to_uint8(pixels)
    for quality in _FALLBACK_JPEG_QUALITIES:
        if 0 < len(jpeg := encode_jpeg(pixels, quality)) <= max_bytes:
            message.encoded = jpeg
            return len(jpeg)
    raise LimitError(
        f"even as JPEG, the image exceeds the server's message limit of {max_message_bytes} bytes"
    )


def pack_crops(crops: Array, options: Options) -> tuple[pb.CropBatch, int]:
    """Return the message for `crops`, and the size of its pixels in bytes."""
    pixels = convert_crops(crops, options.model.manifest.channels)
    count, height, width = pixels.shape[:3]
    message = pb.CropBatch(
        data=pixels.tobytes(),
        count=count,
        width=width,
        height=height,
        format=pb.RawPixels.GREY if pixels.ndim == 3 else pb.RawPixels.BGR,
        model=options.model.name,
        omit=_pack_signals(options),
    )
    return message, pixels.nbytes


def unpack_error(
    message: pb.Result | pb.LocateResponse | pb.PackedFaces,
) -> ShapeStreamError | None:
    """Return the error that `message` holds instead of faces, if any."""
    if message.HasField("error"):
        return create_error(message.error.status, message.error.message)
    return None


def unpack_faces(result: pb.Result, options: Options) -> list[Face] | ShapeStreamError:
    """Return the faces in `result`, or its error."""
    manifest = options.model.manifest
    opening_names = () if "openness" in options.omit else manifest.scheme.openings
    return unpack_error(result) or [
        _unpack_face(face, manifest, opening_names) for face in result.faces
    ]


def _unpack_face(face: pb.Face, manifest: ModelManifest, opening_names: Any) -> Face:
    box, pose, openness, blendshapes = face.box, face.pose, face.openness, face.blendshapes
    names = manifest.blendshape_names
    return Face(
        points=np.array(face.points, np.float32).reshape(-1, 2),
        box=(box.x0, box.y0, box.x1, box.y1),
        confidence=face.confidence,
        visibility=np.array(face.visibility, np.float32),
        id=face.id if face.HasField("id") else None,
        model=manifest,
        pose=Pose(pose.yaw, pose.pitch, pose.roll) if face.HasField("pose") else None,
        openness={name: openness.get(name, math.nan) for name in opening_names},
        pupils=np.array(face.pupils, np.float32).reshape(2, 2) if face.pupils else None,
        # The counts differ if the server has a newer model than it had at connection time.
        blendshapes=dict(zip(names, blendshapes[:], strict=True))
        if len(names) == len(blendshapes)
        else {},
    )


def unpack_face_batch(message: pb.PackedFaces, options: Options) -> FaceBatch | ShapeStreamError:
    """Return the faces in `message` as views of its bytes, or its error."""

    def view_array(data: bytes, *shape: int) -> Any:
        return np.frombuffer(data, "<f4").reshape(message.count, *shape) if data else None

    return unpack_error(message) or FaceBatch(
        points=view_array(message.points, -1, 2),
        confidence=view_array(message.confidence),
        visibility=view_array(message.visibility, -1),
        model=options.model.manifest,
        pose=view_array(message.pose, 3),
        openness=view_array(message.openness, -1),
        pupils=view_array(message.pupils, 2, 2),
        blendshapes=view_array(message.blendshapes, -1),
    )
