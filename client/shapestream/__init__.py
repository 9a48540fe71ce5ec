"""Real-time face landmarks: `Client()` runs them in this process, `Client(address)` on a server."""

from shapestream.async_client import AsyncClient
from shapestream.client import Client
from shapestream.results import Face, FaceBatch, FrameResult
from shapestream.tracker import AsyncTracker, Tracker
from shapestream_core.errors import (
    AccessError,
    DeadlineExceededError,
    InvalidInputError,
    LimitError,
    SetupError,
    ShapeStreamError,
    UnavailableError,
    UnknownModelError,
)

__all__ = [
    "AccessError",
    "AsyncClient",
    "AsyncTracker",
    "Client",
    "DeadlineExceededError",
    "Face",
    "FaceBatch",
    "FrameResult",
    "InvalidInputError",
    "LimitError",
    "SetupError",
    "ShapeStreamError",
    "Tracker",
    "UnavailableError",
    "UnknownModelError",
]
