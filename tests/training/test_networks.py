import numpy as np
import pytest
import torch

from shapestream_training.networks.correction import Correction, select_harmless_candidate
from shapestream_training.networks.ensemble import Ensemble, Member
from shapestream_training.networks.patch_stage import shape_indexed_patches
from shapestream_training.networks.pca_layer import PCALayer
from shapestream_training.networks.shape_network import ShapeNetwork
from shapestream_training.recipe import BUILTIN_RECIPE_DIRECTORY, load_recipe, read_recipe


def make_fitted_layer():
    torch.manual_seed(0)
    mean, mode = torch.randn(5, 2), torch.randn(5, 2)
    weights = torch.randn(4000)
    layer = PCALayer(5, 1)
    layer.fit(mean + ((weights - weights.mean()) / weights.std())[:, None, None] * mode)
    return layer, mean, mode


def test_unit_shape_parameter_is_one_standard_deviation():
    layer, mean, mode = make_fitted_layer()
    change = layer(torch.tensor([[0.0, 0, 0, 0, 1]]))[0] - mean
    torch.testing.assert_close(change.abs(), mode.abs(), atol=1e-4, rtol=0)
    assert not list(layer.parameters())


def test_pca_layer_applies_a_similarity():
    layer, mean, _ = make_fitted_layer()
    transformed = layer(torch.tensor([[-4.0, 8, 2, -4, 0]]))[0]
    expected = torch.view_as_complex(mean) * 2j + (0.5 - 1j)
    torch.testing.assert_close(torch.view_as_complex(transformed), expected, atol=1e-4, rtol=0)


def test_correction_depends_on_the_shape_but_not_on_its_position():
    torch.manual_seed(0)
    mean, amounts, positions = torch.randn(30, 2), torch.randn(4000, 1, 1), torch.randn(4000, 1, 2)
    mode, step = torch.randn(30, 2), torch.randn(30, 2) / 100
    correction = Correction(30)
    correction.fit(mean + amounts * mode + positions / 10, 0.01 + amounts * step - positions / 100)
    shapes = (mean + mode).expand(2, -1, -1) + torch.tensor([0, 0.5])[:, None, None]
    expected = (0.01 + step).expand(2, -1, -1)
    torch.testing.assert_close(correction(shapes) - shapes, expected, atol=5e-4, rtol=0)


def test_patches_are_bilinear_and_differentiable_in_the_shape():
    ramp = (torch.arange(10.0) + 100 * torch.arange(10.0)[:, None])[None, None]
    shape = torch.tensor([[[0.05, -0.3]]], requires_grad=True)  # pixel (4.75, 3)
    patches = shape_indexed_patches(ramp, shape, torch.tensor([[0.0, 0], [0.2, 0], [0, 0.2]]))
    np.testing.assert_allclose(patches.detach()[0, :, 0], [304.75, 305.75, 404.75], rtol=1e-6)
    patches[0, 0, 0].backward()
    np.testing.assert_allclose(shape.grad[0, 0], [5, 500], rtol=1e-4)


def test_gradient_of_the_last_stage_reaches_the_pca_head():
    network = ShapeNetwork(load_recipe("fast-b"))
    network.pca.fit(torch.rand(200, 68, 2) - 0.5)
    network(torch.rand(2, 1, 96, 96) * 255).shapes[-1].square().sum().backward()
    assert network.pca_out.weight.grad.abs().sum() > 0


def test_flipped_member_is_equivariant_in_pupils_and_blendshapes():
    torch.manual_seed(0)
    network = ShapeNetwork(load_recipe("fast-b"))
    for weight in (network.eye_stage.pupils_out.weight, network.blendshapes_out.weight):
        torch.nn.init.normal_(weight)
    names, crops = ["eyeBlinkLeft", "eyeBlinkRight", "jawOpen"], torch.rand(2, 1, 96, 96) * 255
    direct, flipped = (
        Ensemble({"b": network}, [Member("b", flip)], names).eval()(inputs)
        for flip, inputs in ((False, crops), (True, crops.flip(3)))
    )
    torch.testing.assert_close(flipped[3], direct[3].flip(1) * torch.tensor([-1, 1]))
    torch.testing.assert_close(flipped[4], direct[4][:, [1, 0, 2]])
    assert (flipped[4] - direct[4]).abs().max() > 0.01


def test_every_built_in_recipe_is_valid():
    names = [path.stem for path in BUILTIN_RECIPE_DIRECTORY.rglob("*.toml")]
    assert names
    assert [read_recipe(name).name for name in names] == names


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([[3.0, 2.9, 2.5], [4.0, 3.9, 4.1]], 1),
        ([[3.0, 2.9, 2.5], [4.0, 4.1, 4.2]], 0),
        ([[3.0, 2.9, 2.5]], 2),
    ],
)
def test_correction_gain_harms_no_source(errors, expected):
    assert select_harmless_candidate(np.array(errors)) == expected
