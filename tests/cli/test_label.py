import shutil

import numpy as np
import pytest

from commands import read_rows, run_shapestream
from scenes import COLLINS, render_scene
from shapestream_cli.workflows.teachers import load_teachers
from shapestream_core.geometry.rois import enclosing_square
from shapestream_core.image.regions import Region
from shapestream_inference.model_repository import BUNDLED_MODELS_DIRECTORY
from shapestream_training.datasets.public_sets import PublicDatasets
from shapestream_training.datasets.shapes import flip_points


def test_label_writes_training_faces_only(small_data, tmp_path):
    # Most of the time would go to mining hard negatives from background scenes.
    data = shutil.copytree(small_data, tmp_path / "data")
    for background in sorted((data / "no-faces").iterdir())[8:]:
        background.unlink()
    arguments = ("--teacher", "fast", "--student", "fast", "--data", data, "--out", tmp_path)
    assert run_shapestream("label", *arguments).returncode == 0
    names = [row["file"] for row in read_rows(tmp_path / "faces.csv")]
    assert {name.split("/")[0] for name in names} == {"mtfl", "wider", "masks"}
    assert 54 < len(names) < 72
    assert "wider/train/0.jpg" not in names  # it has a face of WFLW's test set
    relabelled = [row["file"] for row in read_rows(tmp_path / "relabelled.csv")]
    assert {name.split("/")[0] for name in relabelled} == {"300w", "300w-lp", "wflw"}
    assert set(map(PublicDatasets(data, "train").get_image_split, names + relabelled)) == {"train"}


@pytest.mark.parametrize("model", ["fast", "accurate"], ids=["checkpoints", "a graph"])
def test_teacher_labels_are_equivariant_to_a_horizontal_flip(local_client, model):
    teachers, pixels = (
        load_teachers(BUNDLED_MODELS_DIRECTORY / model),
        render_scene((COLLINS, 320, 240))[..., 1],
    )
    (face,) = local_client.locate(pixels, model=model)
    roi, labels = enclosing_square(face.points, teachers.mean_shape), []
    for image in (pixels, pixels[:, ::-1]):
        predictions = [member([Region(image.copy())], roi[None]) for member in teachers.members]
        labels.append(
            np.mean([outputs["points"][0] for outputs in predictions], axis=0) - (319.5, 0)
        )
        roi = roi.conj() * (-1, 1) + (639, 0)
    np.testing.assert_allclose(labels[0], flip_points(labels[1], face.model.scheme), atol=0.1)
    assert 0.2 < np.abs(labels[0] + (319.5, 0) - face.points).mean() < 1
