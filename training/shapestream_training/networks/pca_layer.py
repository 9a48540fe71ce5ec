"""ShapeNet's PCA layer (section 2.2)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# The (3, 2) affine matrices of scale, rotation and the two translations, flattened.
_SIMILARITY_BASIS = (
    (1, 0, 0, 1, 0, 0),
    (0, 1, -1, 0, 0, 0),
    (0, 0, 0, 0, 1, 0),
    (0, 0, 0, 0, 0, 1),
)
SIMILARITY_PARAMETERS = len(_SIMILARITY_BASIS)


class PCALayer(nn.Module):
    """Maps shape parameters and a similarity transform to points. It has no trainable weights.

    The paper's scale and angle are here the pair (s cos, s sin), so that the graph is linear in
    them and needs no trigonometry. An all-zero input returns the mean shape.
    """

    mean_shape: Tensor
    components: Tensor
    identity: Tensor
    similarity_basis: Tensor

    def __init__(self, point_count: int, shape_parameters: int) -> None:
        super().__init__()
        self.register_buffer("mean_shape", torch.zeros(point_count, 2))
        self.register_buffer("components", torch.zeros(shape_parameters, point_count * 2))
        self.register_buffer("identity", torch.eye(3, 2).flatten(), persistent=False)
        # The factor of 4 brings these to the shape parameters' range, about -1 to 1.
        basis = functional.pad(torch.tensor(_SIMILARITY_BASIS) / 4, (0, 0, 0, shape_parameters))
        self.register_buffer("similarity_basis", basis, persistent=False)

    def fit(self, aligned_shapes: Tensor) -> None:
        """Fit the mean and the unit-variance eigenvectors to `aligned_shapes` (N, points, 2)."""
        flat = aligned_shapes.flatten(1).double()
        variances, vectors = torch.linalg.eigh(flat.T.cov())
        scaled = (vectors * variances.clamp(min=0).sqrt()).T.flip(0)
        self.mean_shape.copy_(aligned_shapes.mean(0))
        self.components.copy_(scaled[: len(self.components)])

    def forward(self, parameters: Tensor) -> Tensor:
        """Map (crops, 4 + shape parameters) to (crops, points, 2), in crop coordinates."""
        # Each point gets a third coordinate of 1, so that one product applies the whole transform.
        mean = functional.pad(self.mean_shape, (0, 1), value=1).flatten()
        modes = functional.pad(self.components.unflatten(1, (-1, 2)), (0, 1)).flatten(1)
        modes = functional.pad(modes, (0, 0, SIMILARITY_PARAMETERS, 0))
        shape = torch.addmm(mean, parameters, modes).unflatten(1, (-1, 3))
        similarity = torch.addmm(self.identity, parameters, self.similarity_basis).unflatten(
            1, (3, 2)
        )
        return torch.bmm(shape, similarity)
