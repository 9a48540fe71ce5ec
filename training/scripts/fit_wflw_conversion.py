"""Fit the linear map from WFLW's labels to 300-W's convention, and store it in the package.

The map selects the nearest WFLW points and adds a complex ridge regression onto the predictions of
a model trained on 300-W alone. Being linear, it keeps the published labels' accuracy on hard faces.
"""

from pathlib import Path

import numpy as np
import typer

from shapestream_cli.workflows.teachers import load_teachers
from shapestream_core.geometry.rois import as_complex, enclosing_square
from shapestream_core.model.schema import load_builtin_schema
from shapestream_training.datasets.public_sets import (
    WFLW_CONVERSION_PATH,
    WFLW_POINT_INDICES,
    PublicDatasets,
)
from shapestream_training.datasets.samples import read_region

_FACE_COUNT = 1500
# Per face, for shapes whose root mean square radius is 1.
_RIDGE = 0.02


def main(data: Path, model_directory: Path) -> None:
    """Fit on clear WFLW training faces in DATA, with the model in MODEL_DIRECTORY."""
    datasets, teachers = PublicDatasets(data, "train"), load_teachers(model_directory)
    table = datasets.wflw_table
    names = np.array([f"wflw/{name}" for name in table.get_strings("image")])
    is_hard = table.get_numbers(["occlusion", "blur", "illumination"]).any(axis=1)
    is_training = np.array([datasets.get_image_split(name) == "train" for name in names])
    indices = np.flatnonzero(is_training & ~is_hard)[:_FACE_COUNT]
    points = table.get_points(96, first_index=0)[indices]
    regions = [read_region(data / name, 1) for name in names[indices]]
    rois = enclosing_square(points[:, WFLW_POINT_INDICES], teachers.mean_shape)
    predicted = np.mean([predict(regions, rois)["points"] for predict in teachers.members], axis=0)

    shapes = as_complex(points)
    centroids, scales = shapes.mean(axis=1, keepdims=True), shapes.std(axis=1, keepdims=True)
    inputs, targets = (shapes - centroids) / scales, (as_complex(predicted) - centroids) / scales
    selection = np.eye(96)[:, WFLW_POINT_INDICES]
    residuals = targets - inputs @ selection
    gram = inputs.conj().T @ inputs + _RIDGE * len(inputs) * np.eye(96)
    conversion = selection + np.linalg.solve(gram, inputs.conj().T @ residuals)
    # The model overestimates closed eyes and mouths, so the gaps stay proportional to WFLW's.
    for opening in load_builtin_schema("face68").openings.values():
        upper, lower = list(opening.upper), list(opening.lower)
        gaps = selection[:, lower] - selection[:, upper]
        gain = np.abs(targets[:, lower] - targets[:, upper]).sum() / np.abs(inputs @ gaps).sum()
        midpoints = (conversion[:, upper] + conversion[:, lower]) / 2
        conversion[:, upper] = midpoints - gain * gaps / 2
        conversion[:, lower] = midpoints + gain * gaps / 2
        print(f"Gain on the gap of points {upper}: {gain:.2f}")
    np.save(WFLW_CONVERSION_PATH, conversion.astype(np.complex64))
    before, after = np.abs(residuals).mean(), np.abs(targets - inputs @ conversion).mean()
    print(f"Mean distance from the model, in shape radii: {before:.4f} before, {after:.4f} after")


if __name__ == "__main__":
    typer.run(main)
