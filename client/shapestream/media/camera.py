"""Local cameras, through OpenCV."""

import sys
import threading
from collections.abc import Generator

import cv2

from shapestream.media.frames import DEFAULT_FPS, Source, SourceStats
from shapestream.media.live import Capture, LiveConfig, read_live_frames
from shapestream_core.errors import UnavailableError

_PERMISSION_HINTS = {
    "darwin": "allow your terminal in System Settings > Privacy & Security > Camera and restart it",
    "win32": "turn on Settings > Privacy & security > Camera > Let desktop apps access your camera",
}
_LINUX_PERMISSION_HINT = (
    "join the group that owns /dev/video* (sudo usermod -aG video $USER) and log in again"
)


def get_camera_hint(platform: str = sys.platform) -> str:
    """Return how to grant camera access on `platform`, a value of `sys.platform`."""
    hint = _PERMISSION_HINTS.get(platform, _LINUX_PERMISSION_HINT)
    return f"If one is connected and no other program is using it, {hint}."


def open_camera(index: int) -> Source:
    """Open the camera with this device index. It always delivers its newest frame.

    macOS asks for camera permission only if this is called on the main thread.
    """
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        device = cv2.VideoCapture(index)
    finally:
        cv2.utils.logging.setLogLevel(log_level)
    if (first_pixels := device.read()[1]) is None:
        raise UnavailableError(f"cannot open camera {index}. {get_camera_hint()}")

    def read_captures(_: threading.Event) -> Generator[Capture]:
        try:
            yield Capture(first_pixels)
            while (pixels := device.read()[1]) is not None:
                yield Capture(pixels)
        finally:
            device.release()
        raise UnavailableError(f"camera {index} stopped sending frames")

    stats, fps = SourceStats(), device.get(cv2.CAP_PROP_FPS)
    frames = read_live_frames(read_captures, LiveConfig(max_delay_seconds=0), stats)
    fps = fps if fps > 0 else DEFAULT_FPS
    return Source(f"camera {index}", frames, fps, is_live=True, stats=stats)
