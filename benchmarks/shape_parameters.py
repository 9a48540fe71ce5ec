"""ShapeNet's Figure 3: the validation error against the number of shape parameters."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

from shapestream_cli.app import Data
from shapestream_core.geometry.metrics import compute_nme
from shapestream_training import loop
from shapestream_training.checkpoint import Checkpoint, get_checkpoint_path
from shapestream_training.datasets.public_sets import PublicDatasets
from shapestream_training.datasets.shapes import align_shapes
from shapestream_training.recipe import load_recipe

_PARAMETER_COUNTS = (5, 10, 15, 25, 50, 75)


def main(
    data: Data,
    runs: Annotated[Path, typer.Option(help="The checkpoint directory.")] = Path("runs/sweep"),
    plot: Path = Path("docs/shape-parameters.png"),
) -> None:
    shapes = np.array([face.points for face in PublicDatasets(data, "validation").read_300w()])
    network_errors, pca_errors = [], []
    for count in _PARAMETER_COUNTS:
        changes = {"name": f"shapenet-{count}", "shape_parameters": count}
        recipe = load_recipe("shapenet-small").model_copy(update=changes)
        network_errors.append(loop.train(recipe, data, runs).validation["nme"])
        weights = Checkpoint.load(get_checkpoint_path(runs, recipe.name)).weights
        mean = weights["pca.mean_shape"].numpy()
        # The modes, plus the linearized similarity: scale, rotation and translation.
        similarity = [
            mean,
            mean[:, ::-1] * (-1, 1),
            np.broadcast_to((1, 0), mean.shape),
            np.broadcast_to((0, 1), mean.shape),
        ]
        basis = np.vstack([weights["pca.components"].numpy(), np.reshape(similarity, (4, -1))])
        aligned = align_shapes(shapes, mean)
        projected = (aligned.reshape(len(aligned), -1) @ np.linalg.pinv(basis) @ basis).reshape(
            aligned.shape
        )
        pca_errors.append(compute_nme(projected, aligned, recipe.keypoint_schema).mean())
        print(f"{count} parameters: {network_errors[-1]:.2f}; PCA alone {pca_errors[-1]:.2f}")
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(_PARAMETER_COUNTS, network_errors, marker="o", label="A small ShapeNet")
    axes.plot(
        _PARAMETER_COUNTS, pca_errors, marker="o", label="The nearest shape that its modes allow"
    )
    axes.set(xlabel="Shape parameters", ylabel="Error, % of the eye distance", ylim=(0, None))
    axes.legend()
    figure.savefig(plot, dpi=100)


if __name__ == "__main__":
    typer.run(main)
