from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Signal(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SIGNAL_UNSPECIFIED: _ClassVar[Signal]
    POSE: _ClassVar[Signal]
    OPENNESS: _ClassVar[Signal]
    PUPILS: _ClassVar[Signal]
    BLENDSHAPES: _ClassVar[Signal]
SIGNAL_UNSPECIFIED: Signal
POSE: Signal
OPENNESS: Signal
PUPILS: Signal
BLENDSHAPES: Signal

class RawPixels(_message.Message):
    __slots__ = ("data", "width", "height", "format")
    class Format(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FORMAT_UNSPECIFIED: _ClassVar[RawPixels.Format]
        GREY: _ClassVar[RawPixels.Format]
        RGB: _ClassVar[RawPixels.Format]
        BGR: _ClassVar[RawPixels.Format]
        GREY16: _ClassVar[RawPixels.Format]
    FORMAT_UNSPECIFIED: RawPixels.Format
    GREY: RawPixels.Format
    RGB: RawPixels.Format
    BGR: RawPixels.Format
    GREY16: RawPixels.Format
    DATA_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    width: int
    height: int
    format: RawPixels.Format
    def __init__(self, data: _Optional[bytes] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., format: _Optional[_Union[RawPixels.Format, str]] = ...) -> None: ...

class Region(_message.Message):
    __slots__ = ("encoded", "raw", "x", "y", "scale")
    ENCODED_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    encoded: bytes
    raw: RawPixels
    x: int
    y: int
    scale: float
    def __init__(self, encoded: _Optional[bytes] = ..., raw: _Optional[_Union[RawPixels, _Mapping]] = ..., x: _Optional[int] = ..., y: _Optional[int] = ..., scale: _Optional[float] = ...) -> None: ...

class Regions(_message.Message):
    __slots__ = ("width", "height", "regions")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    width: int
    height: int
    regions: _containers.RepeatedCompositeFieldContainer[Region]
    def __init__(self, width: _Optional[int] = ..., height: _Optional[int] = ..., regions: _Optional[_Iterable[_Union[Region, _Mapping]]] = ...) -> None: ...

class Box(_message.Message):
    __slots__ = ("x0", "y0", "x1", "y1")
    X0_FIELD_NUMBER: _ClassVar[int]
    Y0_FIELD_NUMBER: _ClassVar[int]
    X1_FIELD_NUMBER: _ClassVar[int]
    Y1_FIELD_NUMBER: _ClassVar[int]
    x0: float
    y0: float
    x1: float
    y1: float
    def __init__(self, x0: _Optional[float] = ..., y0: _Optional[float] = ..., x1: _Optional[float] = ..., y1: _Optional[float] = ...) -> None: ...

class Boxes(_message.Message):
    __slots__ = ("boxes",)
    BOXES_FIELD_NUMBER: _ClassVar[int]
    boxes: _containers.RepeatedCompositeFieldContainer[Box]
    def __init__(self, boxes: _Optional[_Iterable[_Union[Box, _Mapping]]] = ...) -> None: ...

class Picture(_message.Message):
    __slots__ = ("encoded", "raw", "regions", "boxes", "whole_image")
    ENCODED_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    BOXES_FIELD_NUMBER: _ClassVar[int]
    WHOLE_IMAGE_FIELD_NUMBER: _ClassVar[int]
    encoded: bytes
    raw: RawPixels
    regions: Regions
    boxes: Boxes
    whole_image: bool
    def __init__(self, encoded: _Optional[bytes] = ..., raw: _Optional[_Union[RawPixels, _Mapping]] = ..., regions: _Optional[_Union[Regions, _Mapping]] = ..., boxes: _Optional[_Union[Boxes, _Mapping]] = ..., whole_image: _Optional[bool] = ...) -> None: ...

class Search(_message.Message):
    __slots__ = ("smallest_face", "max_faces")
    SMALLEST_FACE_FIELD_NUMBER: _ClassVar[int]
    MAX_FACES_FIELD_NUMBER: _ClassVar[int]
    smallest_face: float
    max_faces: int
    def __init__(self, smallest_face: _Optional[float] = ..., max_faces: _Optional[int] = ...) -> None: ...

class Pose(_message.Message):
    __slots__ = ("yaw", "pitch", "roll")
    YAW_FIELD_NUMBER: _ClassVar[int]
    PITCH_FIELD_NUMBER: _ClassVar[int]
    ROLL_FIELD_NUMBER: _ClassVar[int]
    yaw: float
    pitch: float
    roll: float
    def __init__(self, yaw: _Optional[float] = ..., pitch: _Optional[float] = ..., roll: _Optional[float] = ...) -> None: ...

class Face(_message.Message):
    __slots__ = ("points", "box", "confidence", "visibility", "id", "pose", "pupils", "openness", "blendshapes")
    class OpennessEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    POINTS_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    VISIBILITY_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    POSE_FIELD_NUMBER: _ClassVar[int]
    PUPILS_FIELD_NUMBER: _ClassVar[int]
    OPENNESS_FIELD_NUMBER: _ClassVar[int]
    BLENDSHAPES_FIELD_NUMBER: _ClassVar[int]
    points: _containers.RepeatedScalarFieldContainer[float]
    box: Box
    confidence: float
    visibility: _containers.RepeatedScalarFieldContainer[float]
    id: int
    pose: Pose
    pupils: _containers.RepeatedScalarFieldContainer[float]
    openness: _containers.ScalarMap[str, float]
    blendshapes: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, points: _Optional[_Iterable[float]] = ..., box: _Optional[_Union[Box, _Mapping]] = ..., confidence: _Optional[float] = ..., visibility: _Optional[_Iterable[float]] = ..., id: _Optional[int] = ..., pose: _Optional[_Union[Pose, _Mapping]] = ..., pupils: _Optional[_Iterable[float]] = ..., openness: _Optional[_Mapping[str, float]] = ..., blendshapes: _Optional[_Iterable[float]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("status", "message")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    status: str
    message: str
    def __init__(self, status: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class StageTimes(_message.Message):
    __slots__ = ("queue_ms", "decode_ms", "pipeline_ms")
    QUEUE_MS_FIELD_NUMBER: _ClassVar[int]
    DECODE_MS_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_MS_FIELD_NUMBER: _ClassVar[int]
    queue_ms: float
    decode_ms: float
    pipeline_ms: float
    def __init__(self, queue_ms: _Optional[float] = ..., decode_ms: _Optional[float] = ..., pipeline_ms: _Optional[float] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("faces", "error", "width", "height", "times", "wants_whole_picture")
    FACES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    WANTS_WHOLE_PICTURE_FIELD_NUMBER: _ClassVar[int]
    faces: _containers.RepeatedCompositeFieldContainer[Face]
    error: Error
    width: int
    height: int
    times: StageTimes
    wants_whole_picture: bool
    def __init__(self, faces: _Optional[_Iterable[_Union[Face, _Mapping]]] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., times: _Optional[_Union[StageTimes, _Mapping]] = ..., wants_whole_picture: _Optional[bool] = ...) -> None: ...

class LocateRequest(_message.Message):
    __slots__ = ("pictures", "model", "search", "omit")
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    OMIT_FIELD_NUMBER: _ClassVar[int]
    pictures: _containers.RepeatedCompositeFieldContainer[Picture]
    model: str
    search: Search
    omit: _containers.RepeatedScalarFieldContainer[Signal]
    def __init__(self, pictures: _Optional[_Iterable[_Union[Picture, _Mapping]]] = ..., model: _Optional[str] = ..., search: _Optional[_Union[Search, _Mapping]] = ..., omit: _Optional[_Iterable[_Union[Signal, str]]] = ...) -> None: ...

class LocateResponse(_message.Message):
    __slots__ = ("results", "error")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[Result]
    error: Error
    def __init__(self, results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class CropBatch(_message.Message):
    __slots__ = ("data", "count", "width", "height", "format", "model", "omit")
    DATA_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OMIT_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    count: int
    width: int
    height: int
    format: RawPixels.Format
    model: str
    omit: _containers.RepeatedScalarFieldContainer[Signal]
    def __init__(self, data: _Optional[bytes] = ..., count: _Optional[int] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., format: _Optional[_Union[RawPixels.Format, str]] = ..., model: _Optional[str] = ..., omit: _Optional[_Iterable[_Union[Signal, str]]] = ...) -> None: ...

class PackedFaces(_message.Message):
    __slots__ = ("count", "point_count", "points", "confidence", "visibility", "error", "times", "pose", "pupils", "openness", "blendshapes")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    POINT_COUNT_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    VISIBILITY_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    POSE_FIELD_NUMBER: _ClassVar[int]
    PUPILS_FIELD_NUMBER: _ClassVar[int]
    OPENNESS_FIELD_NUMBER: _ClassVar[int]
    BLENDSHAPES_FIELD_NUMBER: _ClassVar[int]
    count: int
    point_count: int
    points: bytes
    confidence: bytes
    visibility: bytes
    error: Error
    times: StageTimes
    pose: bytes
    pupils: bytes
    openness: bytes
    blendshapes: bytes
    def __init__(self, count: _Optional[int] = ..., point_count: _Optional[int] = ..., points: _Optional[bytes] = ..., confidence: _Optional[bytes] = ..., visibility: _Optional[bytes] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., times: _Optional[_Union[StageTimes, _Mapping]] = ..., pose: _Optional[bytes] = ..., pupils: _Optional[bytes] = ..., openness: _Optional[bytes] = ..., blendshapes: _Optional[bytes] = ...) -> None: ...

class TrackSettings(_message.Message):
    __slots__ = ("model", "live", "smoothing", "search", "first_id", "resends_whole_pictures", "omit")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    SMOOTHING_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    FIRST_ID_FIELD_NUMBER: _ClassVar[int]
    RESENDS_WHOLE_PICTURES_FIELD_NUMBER: _ClassVar[int]
    OMIT_FIELD_NUMBER: _ClassVar[int]
    model: str
    live: bool
    smoothing: float
    search: Search
    first_id: int
    resends_whole_pictures: bool
    omit: _containers.RepeatedScalarFieldContainer[Signal]
    def __init__(self, model: _Optional[str] = ..., live: _Optional[bool] = ..., smoothing: _Optional[float] = ..., search: _Optional[_Union[Search, _Mapping]] = ..., first_id: _Optional[int] = ..., resends_whole_pictures: _Optional[bool] = ..., omit: _Optional[_Iterable[_Union[Signal, str]]] = ...) -> None: ...

class TrackRequest(_message.Message):
    __slots__ = ("picture", "time", "settings", "dropped_frames", "source_outages")
    PICTURE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FRAMES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_OUTAGES_FIELD_NUMBER: _ClassVar[int]
    picture: Picture
    time: float
    settings: TrackSettings
    dropped_frames: int
    source_outages: int
    def __init__(self, picture: _Optional[_Union[Picture, _Mapping]] = ..., time: _Optional[float] = ..., settings: _Optional[_Union[TrackSettings, _Mapping]] = ..., dropped_frames: _Optional[int] = ..., source_outages: _Optional[int] = ...) -> None: ...

class TrackResponse(_message.Message):
    __slots__ = ("index", "time", "result", "skipped")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    index: int
    time: float
    result: Result
    skipped: int
    def __init__(self, index: _Optional[int] = ..., time: _Optional[float] = ..., result: _Optional[_Union[Result, _Mapping]] = ..., skipped: _Optional[int] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "channels", "has_detector", "precision", "card_json", "point_names", "opening_names", "blendshape_names")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    HAS_DETECTOR_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    CARD_JSON_FIELD_NUMBER: _ClassVar[int]
    POINT_NAMES_FIELD_NUMBER: _ClassVar[int]
    OPENING_NAMES_FIELD_NUMBER: _ClassVar[int]
    BLENDSHAPE_NAMES_FIELD_NUMBER: _ClassVar[int]
    name: str
    channels: int
    has_detector: bool
    precision: str
    card_json: str
    point_names: _containers.RepeatedScalarFieldContainer[str]
    opening_names: _containers.RepeatedScalarFieldContainer[str]
    blendshape_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., channels: _Optional[int] = ..., has_detector: _Optional[bool] = ..., precision: _Optional[str] = ..., card_json: _Optional[str] = ..., point_names: _Optional[_Iterable[str]] = ..., opening_names: _Optional[_Iterable[str]] = ..., blendshape_names: _Optional[_Iterable[str]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("message_bytes", "picture_pixels", "pictures_per_request", "boxes_per_picture", "open_calls", "waiting_bytes", "decoding_bytes", "crops_per_message")
    MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PICTURE_PIXELS_FIELD_NUMBER: _ClassVar[int]
    PICTURES_PER_REQUEST_FIELD_NUMBER: _ClassVar[int]
    BOXES_PER_PICTURE_FIELD_NUMBER: _ClassVar[int]
    OPEN_CALLS_FIELD_NUMBER: _ClassVar[int]
    WAITING_BYTES_FIELD_NUMBER: _ClassVar[int]
    DECODING_BYTES_FIELD_NUMBER: _ClassVar[int]
    CROPS_PER_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    message_bytes: int
    picture_pixels: int
    pictures_per_request: int
    boxes_per_picture: int
    open_calls: int
    waiting_bytes: int
    decoding_bytes: int
    crops_per_message: int
    def __init__(self, message_bytes: _Optional[int] = ..., picture_pixels: _Optional[int] = ..., pictures_per_request: _Optional[int] = ..., boxes_per_picture: _Optional[int] = ..., open_calls: _Optional[int] = ..., waiting_bytes: _Optional[int] = ..., decoding_bytes: _Optional[int] = ..., crops_per_message: _Optional[int] = ...) -> None: ...

class WorkerUsage(_message.Message):
    __slots__ = ("worker_id", "cpu_seconds", "runtime_cpu_seconds")
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    worker_id: str
    cpu_seconds: float
    runtime_cpu_seconds: float
    def __init__(self, worker_id: _Optional[str] = ..., cpu_seconds: _Optional[float] = ..., runtime_cpu_seconds: _Optional[float] = ...) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("models", "limits", "provider", "provider_reason", "version", "backend", "cuda_graphs", "usage")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_REASON_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    CUDA_GRAPHS_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    limits: Limits
    provider: str
    provider_reason: str
    version: str
    backend: str
    cuda_graphs: bool
    usage: WorkerUsage
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., provider: _Optional[str] = ..., provider_reason: _Optional[str] = ..., version: _Optional[str] = ..., backend: _Optional[str] = ..., cuda_graphs: _Optional[bool] = ..., usage: _Optional[_Union[WorkerUsage, _Mapping]] = ...) -> None: ...
