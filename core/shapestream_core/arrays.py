"""Type aliases that document the shape and coordinate frame of arrays."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

Pixels = Array
"""(height, width) for gray or (height, width, 3) for BGR. uint8; a full image may be uint16."""

Points = Array
"""float, (..., points, 2) as x, y. In an image, (0, 0) is the center of the top-left pixel."""

Boxes = Array
"""float, (..., 4) as x0, y0, x1, y1, in image pixels."""

Rois = Array
"""Rotated square regions of interest: complex, (..., 2) as center and half-size vector.

The crop coordinate z maps to `center + half_size * z`. Crop coordinates run from -1 to 1, so the
vector's length is half the ROI size and its angle is the roll.
"""
