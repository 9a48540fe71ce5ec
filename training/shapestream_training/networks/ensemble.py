"""Several networks as one module (Robust FEC-CNN, section 3.3)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapestream_training.blendshapes import BLENDSHAPE_FLIP_ORDER, BLENDSHAPE_NAMES
from shapestream_training.networks.shape_network import ShapeNetwork


class Member(NamedTuple):
    network: str
    mirrored: bool = False
    """Run on the flipped crop, which gives different errors with no additional weights."""

    def __str__(self) -> str:
        return f"{self.network} (mirrored)" if self.mirrored else self.network


class Ensemble(nn.Module):
    """The mean of one or more members' predictions.

    Its input has the widest of the members' margins, at the highest of their resolutions.
    """

    point_flip_order: Tensor
    flip_signs: Tensor
    blendshape_indices: Tensor

    def __init__(
        self,
        networks: Mapping[str, ShapeNetwork],
        members: Sequence[Member] | None = None,
        blendshape_names: Sequence[str] = (),
    ) -> None:
        """Combine `members` of `networks`; by default, each network once and unflipped.

        `blendshape_names` selects the columns of the `blendshapes` output.
        """
        super().__init__()
        self.members = members or [Member(name) for name in networks]
        self._names = list(dict.fromkeys(member.network for member in self.members))
        self.networks: Any = nn.ModuleList(networks[name] for name in self._names)
        recipes = [networks[name].recipe for name in self._names]
        self.margin: float = max(recipe.margin for recipe in recipes)
        self.size: int = max(round(r.size * self.margin / r.margin) for r in recipes)
        self.output_names = ["points"]
        """The outputs of `forward`, in order: those that every member was trained to predict."""
        if all(recipe.has_confidence_head for recipe in recipes):
            self.output_names += ["confidence", "visibility"]
        if all(recipe.pupils for recipe in recipes):
            self.output_names.append("pupils")
        if blendshape_names:
            self.output_names.append("blendshapes")
        indices = [BLENDSHAPE_NAMES.index(name) for name in blendshape_names]
        flipped_indices = [BLENDSHAPE_FLIP_ORDER[index] for index in indices]
        for name, values in {
            "point_flip_order": recipes[0].keypoint_schema.mirror_order,
            "flip_signs": [-1.0, 1.0],
            "blendshape_indices": [indices, flipped_indices],
        }.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def _resample_crops(self, network: ShapeNetwork, crops: Tensor) -> Tensor:
        """Return `crops` at the margin and size of `network`."""
        size, zoom = network.recipe.size, network.recipe.margin / self.margin
        border, remainder = divmod(self.size - size, 2)
        if not remainder and abs(zoom * self.size - size) < 0.01:  # the pixel grids coincide
            return crops[..., border:-border, border:-border] if border else crops
        line = (torch.arange(size, device=crops.device) * 2 + 1 - size) / size * zoom
        grid = torch.stack(torch.meshgrid(line, line, indexing="xy"), dim=-1)
        grids = grid.expand(crops.shape[0], -1, -1, -1)
        return functional.grid_sample(crops, grids, padding_mode="border", align_corners=False)

    def _predict(self, network: ShapeNetwork, flipped: bool, crops: Tensor) -> list[Tensor]:
        zoom = network.recipe.margin / self.margin
        shapes, confidence, visibility, pupils, blendshapes = network(
            crops.flip(3) if flipped else crops
        )
        points = shapes[-1]
        if flipped:
            points = points.index_select(1, self.point_flip_order) * self.flip_signs
            visibility = visibility.index_select(1, self.point_flip_order)
        if offset := network.recipe.visibility_offset:
            visibility = visibility + offset
        if network.correction:
            points = network.correction(points)
        outputs = {
            "points": points if zoom == 1 else points * zoom,
            "confidence": confidence.sigmoid(),
            "visibility": visibility.sigmoid(),
        }
        if "pupils" in self.output_names:
            pupils = pupils.flip(1) * self.flip_signs if flipped else pupils
            outputs["pupils"] = pupils if zoom == 1 else pupils * zoom
        if "blendshapes" in self.output_names:
            indices = self.blendshape_indices[int(flipped)]
            outputs["blendshapes"] = blendshapes.index_select(1, indices).sigmoid()
        return [outputs[name] for name in self.output_names]

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        """Return the `output_names` for `crops` (crops, channels, size, size), from 0 to 255."""
        predictions = []
        for name, network in zip(self._names, self.networks, strict=True):
            resampled = self._resample_crops(network, crops)
            flips = (member.mirrored for member in self.members if member.network == name)
            predictions += [self._predict(network, flipped, resampled) for flipped in flips]
        count = len(predictions)
        return tuple(sum(rest, first) / count for first, *rest in zip(*predictions, strict=True))
