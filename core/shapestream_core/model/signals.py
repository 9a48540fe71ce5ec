"""The optional per-face outputs."""

from typing import Literal, get_args

Signal = Literal["pose", "openness", "pupils", "blendshapes"]
SIGNALS: tuple[Signal, ...] = get_args(Signal)
