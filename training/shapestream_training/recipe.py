"""Recipes: TOML files that describe one network's training, or a whole custom model.

Field names are recipe keys and are stored in checkpoints, so renaming one needs a migration.
"""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from shapestream_core.errors import InvalidInputError
from shapestream_core.files import read_text
from shapestream_core.geometry.head_pose import HeadTemplate
from shapestream_core.model.schema import KeypointSchema, load_builtin_schema

BUILTIN_RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class BackboneRecipe(Section):
    """The `[trunk]` table: the convolutional feature extractor."""

    widths: tuple[PositiveInt, ...] = ()
    """The channels of each level. Each level has twice the stride of the previous one."""
    first_stride: Literal[4, 8] = 4
    depths: tuple[int, ...] = ()
    """The number of residual convolutions in each level."""
    backbone: str | None = None
    """A pretrained convolutional timm model. `widths` then adds deeper levels after it."""
    backbone_levels: PositiveInt = 4
    frozen: tuple[str, ...] = ()
    """The pretrained weights whose names match one of these regular expressions are not trained."""
    removed: tuple[str, ...] = ()
    """Residual blocks of the pretrained model to leave out, by module name."""
    transformer: str | None = None
    """A pretrained timm vision transformer, whose tokens are added to the level at stride 16."""
    transformer_blocks: PositiveInt = 8
    table_one: Literal["plain", "separable"] | None = None
    """The layers of ShapeNet's Table 1, instead of all of the above."""
    map_stride: Literal[4, 8, 16] = 4
    """Input pixels per cell of the feature map."""
    merge_channels: PositiveInt = 32
    map_channels: PositiveInt = 16


class StageRecipe(Section):
    """One refinement stage, which samples a patch around each point."""

    source: Literal["features", "pixels"] = "features"
    patch_size: PositiveInt = 3
    spacing: float = 4.0
    """The distance between a patch's samples, in crop pixels."""
    convolutions: tuple[PositiveInt, ...] = ()
    """The channels of a small CNN on each patch. Each layer has a stride of 2."""
    point_width: PositiveInt = 48
    joint_width: PositiveInt = 96


class Schedule(Section):
    steps: PositiveInt
    batch_size: PositiveInt = 32
    learning_rate: float = 3e-3
    backbone_rate: float = 1.0
    """The learning rate of pretrained weights, as a fraction of `learning_rate`."""
    weight_decay: float = 0.05
    muon: bool = True
    """Train hidden weight matrices with Muon, and only the rest with AdamW."""
    batch_reuse: PositiveInt = 1
    """The number of steps that train on each batch (data echoing), for when augmentation is slower
    than the GPU."""
    cuda_graph: bool = False
    """On a GPU, replay each step as one CUDA graph."""


class Source(Section):
    """One dataset in the training mix."""

    set: Literal["300w", "300w-lp", "wflw", "merl-rav", "mtfl", "model-labelled", "folder"]
    folder: Path = Path()
    """For a custom dataset: its directory, relative to the data directory."""
    categories: tuple[str, ...] = ()
    """For a custom dataset: the label categories to read. Required if there are several."""
    table: Path = Path("runs/model-labelled/faces.csv")
    """For a model-labelled set: a table that `shapestream label` wrote."""
    share: float
    """The relative probability of sampling from this source."""
    weight: float = 1.0
    """The weight of its points in the loss."""
    label_shift: float = 0.0
    """Moves the labels to the right by this fraction of the face size, to undo a known bias."""
    part_weights: dict[str, float] = {}
    least_yaw: float = 0.0
    """Excludes faces whose labelled yaw is smaller, in degrees."""
    favour_unusual: float = 0.0
    """A face's sampling probability is its distance from the mean shape, to this power."""
    validation: bool = False
    """Include its validation split in the metrics. The first source is always included."""


class CropJitter(Section):
    """The standard deviations of a crop's position, scale and rotation around an ROI."""

    around: Literal["shape", "box", "picture"] = "shape"
    """The ROI: the shape's enclosing square, its axis-aligned box, or the full image."""
    share: float
    """The relative probability of this jitter."""
    shift: float
    """As a fraction of the ROI size."""
    log_scale: float
    degrees: float


class Augmentation(Section):
    """The probability of each augmentation."""

    occluded: Fraction = 0.4
    """A hand or an object, anywhere on the shape."""
    sunglasses: Fraction = 0.0
    mask: Fraction = 0.0
    hair: Fraction = 0.0
    backlight: Fraction = 0.0
    half_shadow: Fraction = 0.0
    cut_off: Fraction = 0.2
    """The image ends near or inside the shape."""
    eyes_shut: Fraction = 0.0
    yawning: Fraction = 0.0
    rare: Fraction = 0.0
    """The face is sampled from those with a real closed eye, wide-open mouth or occlusion."""
    blurred: Fraction = 0.3
    turned: Fraction = 0.0
    """A warp that simulates a small change of yaw and pitch."""
    bent: Fraction = 0.0
    """An elastic warp, for crops that are not `turned`."""
    stretch: float = 0.07
    """Not a probability: the standard deviation of the stretch and shear of every crop."""


class BaseRecipe(Section):
    name: Annotated[str, Field(pattern=r"^[\w-]+$")]
    seed: int = 0
    terms: str
    """The terms of use that the weights inherit from the training data."""
    start_from: str | None = None
    """A finished network in the same model directory, whose matching weights initialize this."""
    scheme: Literal["face68"] | KeypointSchema = "face68"
    channels: Literal[1, 3] = 1
    size: PositiveInt
    """The side length of a training crop, in pixels."""
    trunk: BackboneRecipe
    schedule: Schedule
    sources: Annotated[tuple[Source, ...], Field(min_length=1)]

    @property
    def keypoint_schema(self) -> KeypointSchema:
        return load_builtin_schema(self.scheme) if isinstance(self.scheme, str) else self.scheme

    @property
    def uses_custom_dataset(self) -> bool:
        return self.sources[0].set == "folder"

    @property
    def validation_sources(self) -> list[Source]:
        return [self.sources[0], *(source for source in self.sources[1:] if source.validation)]


class ShapeRecipe(BaseRecipe):
    role: Literal["a", "b"]
    margin: float
    """The crop size over the size of the box (A) or of the enclosing square (B)."""
    shape_parameters: PositiveInt
    level_by: Literal["mean-shape", "eyes"] = "mean-shape"
    """How the shapes' roll is removed before the PCA."""
    from_mean_shape: bool = False
    """The stages start from the mean shape and sample pixels. There is no backbone."""
    sqrt_input: bool = False
    """Take the square root of the pixels before normalizing them, which lifts shadows."""
    stages: tuple[StageRecipe, ...] = ()
    pupils: bool = False
    """Add a last stage that predicts the pupils and refines the eyelids."""
    blendshape_table: Path | None = None
    """Add a blendshape head, trained on this table from `label_blendshapes.py`."""
    loss: Literal["distance", "l1", "mse"] = "distance"
    lid_weight: float = 0.15
    """The loss weight of the gap between the eyelids."""
    lid_bias: float = 0.0
    """Subtracted from the labelled openness of narrow eyes, which networks overestimate."""
    corrected: bool = False
    """After training, fit a linear correction to the validation sources' labels. It is scaled
    down until it increases no source's validation error."""
    visibility_offset: float = 0.0
    """Added to the visibility logits at inference. Occluded points are rare in the labels, so with
    0 a network flags few of them."""
    passes: PositiveInt | None = None
    settled_shift: float = 0.025
    turned_views: tuple[float, ...] = ()
    """The last four are inference settings, which export copies to `LandmarkGraphSpec`."""
    head: HeadTemplate | None = None
    """The 3-D template for head pose. By default it is fitted on 300W-LP, if that is a source."""
    framings: Annotated[tuple[CropJitter, ...], Field(min_length=1)]
    augmentation: Augmentation = Augmentation()
    negatives: Fraction = 0.0
    """The fraction of crops with no face or a badly placed one, which train only the confidence."""
    confidence_weight: float = 0.02
    doubtful_error: float = 0.07
    """The mean error, as a fraction of the ROI size, at which the confidence target is 0.5."""
    lookalikes: Path | None = None
    """A table of hard negatives from `shapestream label`: shapes predicted on non-faces."""

    @model_validator(mode="after")
    def _check_requirements(self) -> Self:
        augmentation = self.augmentation
        if augmentation.turned and all(source.set != "300w-lp" for source in self.sources):
            raise ValueError("augmentation.turned needs 300w-lp among the sources, for depth")
        is_for_faces = (
            self.pupils or augmentation.sunglasses or augmentation.mask or augmentation.hair
        )
        if is_for_faces and self.keypoint_schema.name != "face68":
            raise ValueError("pupils, sunglasses, mask and hair need the face68 scheme")
        if (self.pupils or self.blendshape_table) and not self.stages:
            raise ValueError("pupils and blendshape_table need at least one of stages")
        return self

    @property
    def has_confidence_head(self) -> bool:
        """Whether the network learns confidence and visibility."""
        return bool(self.stages) or (self.role == "a" and self.lookalikes is not None)


class TileMix(Section):
    """The probabilities of the optional contents of the detector's training tiles."""

    mask_scenes: Fraction = 0.0
    """A scene comes from `masks/` instead of WIDER FACE."""
    synthetic_masks: Fraction = 0.0
    """A pasted face gets a synthetic face mask."""
    cats: Fraction = 0.0
    """A pasted negative is a cat's face from `cats/` instead of background."""
    plain_backgrounds: Fraction = 0.0
    """A collage has a uniform background and tightly cropped, hard-edged patches."""
    backlight: Fraction = 0.0
    """A tile has one underexposed head on an overexposed background."""
    half_shadow: Fraction = 0.0
    """A tile has the edge of a deep shadow across one face."""


class DetectorRecipe(BaseRecipe):
    role: Literal["detector"]
    sources: Annotated[tuple[Source, ...], Field(min_length=1)] = (
        Source(set="300w", share=1),
        Source(set="300w-lp", share=1),
        Source(set="mtfl", share=2),
    )
    tiles: TileMix = TileMix()
    smallest_side: float
    """The detector is trained on ROI sizes from 0.8 to 2.3 times this, in pixels."""
    proposal_score: float = 0.35
    video_proposal_score: float = 0.4
    sure_score: float = 0.0
    evidence: float = 2.5
    """The last four are inference thresholds, which export copies to `DetectorSpec`."""


class ModelRecipe(Section):
    """A whole model for a labelled directory. Omitted keys are inferred from the labels."""

    name: str = "own"
    role: Literal["model"] = "model"
    folder: Path = Path()
    """The labelled directory, relative to the data directory."""
    categories: tuple[str, ...] = ()
    """The label categories to train on. Required if there are several."""
    joint: tuple[Path, ...] = ()
    """More directories to train on. Their points are matched by name, and some may be missing."""
    points: tuple[int, int] | None = None
    """The indices of the first and last point to learn, from 0."""
    shape_parameters: PositiveInt | None = None
    mirror_pairs: tuple[tuple[int, int], ...] | Literal["outline"] | None = None
    """The points that a horizontal flip swaps; "outline" for the masks of a symmetric object."""
    detector: bool | None = None
    channels: Literal[1, 3] = 1
    terms: str = "The terms of its owner's training data."


Recipe = Annotated[ShapeRecipe | DetectorRecipe, Field(discriminator="role")]
RECIPE: TypeAdapter[Recipe] = TypeAdapter(Recipe)


def _find_recipe(name: str) -> Path:
    builtin_paths = {path.stem: path for path in BUILTIN_RECIPE_DIRECTORY.rglob("*.toml")}
    path = builtin_paths.get(name, Path(name))
    if not path.is_file():
        raise InvalidInputError(
            f"no directory or recipe file {name}; "
            f"the built-in recipes are {', '.join(sorted(builtin_paths))}"
        )
    return path


def _read_settings(path: Path) -> dict[str, Any]:
    """With `extends`, the file's keys and tables replace those of the recipe that it names."""
    settings = tomllib.loads(read_text(path))
    base = _read_settings(_find_recipe(settings.pop("extends"))) if "extends" in settings else {}
    return base | {"name": path.stem} | settings


def read_recipe(name: str) -> Recipe | ModelRecipe:
    """Read the built-in recipe called `name`, or else the recipe file at that path."""
    path = _find_recipe(name)
    try:
        settings = _read_settings(path)
        if settings.get("role") == "model":
            return ModelRecipe.model_validate(settings)
        return RECIPE.validate_python(settings)
    except (tomllib.TOMLDecodeError, ValidationError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not a valid recipe: {error}") from None


def load_recipe(name: str) -> Recipe:
    """Return `read_recipe(name)`, which must describe a single network."""
    recipe = read_recipe(name)
    if isinstance(recipe, ModelRecipe):
        raise InvalidInputError(f"{name} is the recipe of a whole model; train it separately")
    return recipe
