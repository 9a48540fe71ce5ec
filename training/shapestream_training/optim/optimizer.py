"""Muon for the hidden weight matrices and AdamW for the rest, behind one interface."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from shapestream_training.networks.pretrained import TokenMap
from shapestream_training.optim.muon import Muon
from shapestream_training.recipe import Schedule

_WARM_UP_FRACTION = 0.02
_MAX_GRADIENT_NORM = 1.0
_MIN_MUON_DIMENSION = 16
# Both appear in stored tensor names, so they cannot change without a checkpoint migration.
_OUTPUT_LAYER_MARKER, _PRETRAINED_MARKER = "_out", ".backbone."


def _as_matrix(weight: Tensor) -> Tensor:
    """Return the 2-D view that Muon needs. Convolution weights are stored channels last."""
    return weight.movedim(1, -1).flatten(1)


def _get_muon_weights(network: nn.Module) -> set[nn.Parameter]:
    """Return the hidden matrices, except a transformer's, which would take a third of a step."""
    transformers = (module for module in network.modules() if isinstance(module, TokenMap))
    return {
        weight
        for name, weight in network.named_parameters()
        if name.endswith(".weight") and weight.ndim > 1 and _OUTPUT_LAYER_MARKER not in name
        if min(_as_matrix(weight).shape) >= _MIN_MUON_DIMENSION
    } - {weight for module in transformers for weight in module.backbone.parameters()}


class Optimizer:
    """Learning rates are device tensors, so that a CUDA graph can replay `step`."""

    def __init__(self, network: nn.Module, schedule: Schedule) -> None:
        self._parameters = list(network.parameters())
        device = self._parameters[0].device
        muon_weights = _get_muon_weights(network) if schedule.muon else set()
        self._matrices = {w: _as_matrix(w.detach()) for w in self._parameters if w in muon_weights}
        # AdamW's tensors and Muon's, in the order that checkpoints number them.
        self._tensors = (
            [weight for weight in self._parameters if weight not in muon_weights],
            list(self._matrices.values()),
        )
        groups: tuple[defaultdict[tuple[float, float], list[Tensor]], ...]
        groups = defaultdict(list), defaultdict(list)
        for name, weight in network.named_parameters():
            scale = schedule.backbone_rate if _PRETRAINED_MARKER in name else 1.0
            decay = schedule.weight_decay if weight.ndim > 1 else 0.0
            group = groups[weight in muon_weights][schedule.learning_rate * scale, decay]
            group.append(self._matrices.get(weight, weight))
        self._rates = {peak: torch.zeros((), device=device) for part in groups for peak, _ in part}
        adam_groups, muon_groups = (
            [
                {"params": tensors, "lr": self._rates[peak], "weight_decay": decay}
                for (peak, decay), tensors in part.items()
            ]
            for part in groups
        )
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(adam_groups, fused=True, capturable=device.type == "cuda")
        ]
        if muon_groups:
            self._optimizers.append(Muon(muon_groups))

    def set_progress(self, progress: float) -> None:
        """Set the learning rates: a short warm-up, then a linear decay to 0 at `progress` 1."""
        for peak, rate in self._rates.items():
            rate.fill_(peak * min(0.05 + progress / _WARM_UP_FRACTION, 1 - progress))

    def step(self, loss: Tensor) -> None:
        """Backpropagate `loss` and update the weights, without synchronizing with the device."""
        for parameter in self._parameters:
            parameter.grad = None
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        for weight, matrix in self._matrices.items():
            matrix.grad = None if weight.grad is None else _as_matrix(weight.grad)
        for optimizer in self._optimizers:
            optimizer.step()

    def get_state(self) -> dict[str, Tensor]:
        """Return the moments, named `OPTIMIZER_INDEX.TENSOR_INDEX.NAME`."""
        return {
            f"{optimizer_index}.{index}.{name}": value
            for optimizer_index, optimizer in enumerate(self._optimizers)
            for index, tensor in enumerate(self._tensors[optimizer_index])
            for name, value in optimizer.state.get(tensor, {}).items()
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Restore what `get_state` returned."""
        for key, value in state.items():
            optimizer_index, index, name = key.split(".")
            tensor = self._tensors[int(optimizer_index)][int(index)]
            # Fused AdamW iterates in memory order, so its state needs the weight's layout.
            restored = torch.empty_like(tensor).copy_(value) if value.ndim else value.to(tensor)
            self._optimizers[int(optimizer_index)].state[tensor][name] = restored
