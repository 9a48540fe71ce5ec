"""`model.json`: the contents of a model directory, and the inputs that its graphs expect.

Field names are stored keys. Unknown keys are ignored, so renaming one needs a migration.
"""

import json
import re
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, ValidationError, field_validator

from shapestream_core.errors import SetupError
from shapestream_core.files import write_atomically
from shapestream_core.geometry.head_pose import HeadTemplate
from shapestream_core.model.schema import KeypointSchema, load_builtin_schema

FORMAT_VERSION = 2
MANIFEST_NAME = "model.json"
INPUT_NAME = "pixels"
INPUT_AXES = ("batch", "channels", "height", "width")
DETECTOR_SIZE_STEP = 16
"""A detector accepts any height and width that are multiples of this."""
Precision = Literal["fp32", "fp16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
# At exactly `smallest_side`, a detector misses about one face in ten.
_RELIABLE_SIZE_FACTOR = 1.2


class GraphSpec(BaseModel):
    files: dict[Precision, str]
    size: int
    """The input size in pixels. For a detector, the tile size on a GPU."""
    networks: list[dict[str, Any]] = []
    """For each network in the graph: its recipe, its step count and its validation metrics."""


class LandmarkGraphSpec(GraphSpec):
    """Model A or B.

    The graph's outputs are `points` (N, points, 2) in crop coordinates, and optionally
    `confidence` (N,), `visibility` (N, points), `pupils` (N, 2, 2) in crop coordinates and
    `blendshapes` (N, len(blendshape_names)).
    """

    margin: float
    """The crop size over the size of the box (A) or of the enclosing square (B)."""
    passes: int | None = None
    """The maximum runs per face, each in the previous one's ROI. By default 1 for A and 3 for B."""
    settled_shift: float = 0.025
    """Refinement has converged when the ROI moves by less than this fraction of its size."""
    turned_views: list[float] = []
    """Test-time augmentation for untracked faces: ROI rotations to average, in degrees."""
    members: list[str] = []
    """The ensemble members whose predictions the graph averages."""


class DetectorSpec(GraphSpec):
    stride: int
    smallest_side: float
    """The detector was trained on ROI sizes from this to twice this, in pixels."""
    proposal_score: float = 0.35
    """The minimum detector score of a proposal in an image."""
    video_proposal_score: float = 0.4
    """The same in a video frame, where each false proposal costs time at every detection."""
    sure_score: float = 0.0
    """A proposal with at least this score also suppresses overlapping ones of other sizes."""
    evidence: float = 2.5
    """The minimum combined logit of the detector and model B for a face in an image."""

    def get_downscale_factor(self, min_face_size: float, shorter_side: float) -> float:
        """Return the largest downscale factor at which faces of `min_face_size` are detected."""
        reliable_size = _RELIABLE_SIZE_FACTOR * self.smallest_side
        return max(1, min(min_face_size / reliable_size, shorter_side / 16))

    @property
    def margin(self) -> float:
        """The tile size over the size of a typical face."""
        return self.size / self.smallest_side / 1.5


class ModelManifest(BaseModel):
    format_version: int = FORMAT_VERSION
    scheme: KeypointSchema
    channels: Literal[1, 3]
    mean_shape: list[tuple[float, float]]
    """Shapes are aligned by their least-squares rotation onto this one."""
    shape_modes: list[list[float]] = []
    """The PCA layer's eigenvectors (x0, y0, x1, ...), each one standard deviation long."""
    head: HeadTemplate | None = None
    blendshape_names: list[str] = []
    """The columns of model B's `blendshapes` output."""
    any_roll: bool = True
    """Whether a low-confidence prediction is retried at the other three 90-degree rotations."""
    terms: str
    a: LandmarkGraphSpec | None = None
    b: LandmarkGraphSpec | None = None
    detector: DetectorSpec | None = None

    @field_validator("scheme")
    @classmethod
    def _add_standard_point_names(cls, schema: KeypointSchema) -> KeypointSchema:
        """A face model that was stored without point names gets the standard ones."""
        if schema.name == "face68" and not schema.point_names:
            return schema.model_copy(
                update={"point_names": load_builtin_schema("face68").point_names}
            )
        return schema

    @property
    def final_graph(self) -> LandmarkGraphSpec:
        """The graph that produces the landmarks: B, or A in a model without B."""
        spec = self.b or self.a
        assert spec is not None  # `load` rejects a model with neither
        return spec

    def save(self, directory: Path) -> None:
        # Each list of numbers takes one line, which keeps the file readable.
        text = re.sub(
            r"\[\n[-+\d.e,\s]*\]", lambda m: "".join(m[0].split()), self.model_dump_json(indent=1)
        )
        write_atomically(directory / MANIFEST_NAME, text.encode() + b"\n")

    @classmethod
    def load(cls, directory: Path) -> ModelManifest:
        """Read the manifest in `directory`; raise `SetupError` if it is missing or corrupt."""
        path = directory / MANIFEST_NAME
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise SetupError(f"{path} is from a newer release; upgrade ShapeStream")
            manifest = cls.model_validate(content)
        except OSError as error:
            raise SetupError(f"cannot read {path}: {error.strerror}") from None
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise SetupError(f"{path} is corrupt: {field}: {first['msg']}") from None
        except ValueError, KeyError, TypeError:
            raise SetupError(f"{path} is corrupt: not JSON with a format_version") from None
        if not (manifest.a or manifest.b):
            raise SetupError(f"{path} has neither model A nor model B; train one into {directory}")
        return manifest
