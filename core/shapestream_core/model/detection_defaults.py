"""Detection defaults that a client sending regions must share with the server."""

DETECTION_INTERVAL_SECONDS = 0.19
"""How often the detector runs on a video to find new faces."""


def get_default_min_face_size(width: int, height: int, video: bool) -> float:
    """Return the default minimum face size in pixels. It scales with the image to bound work."""
    shorter, longer = sorted((width, height))
    return max(shorter / 10, longer / 40) if video else longer / 40
