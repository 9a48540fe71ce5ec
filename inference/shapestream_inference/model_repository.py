"""Resolution of model names to directories, and the models that one process serves."""

import os
from collections.abc import Sequence
from pathlib import Path

from shapestream_core.errors import SetupError, UnknownModelError
from shapestream_core.limits import Limits
from shapestream_core.model.manifest import MANIFEST_NAME
from shapestream_inference.backends.devices import Device
from shapestream_inference.engine import Engine

BUNDLED_MODELS_DIRECTORY = Path(__file__).parent / "models"
DEFAULT_MODEL = "fast"


def list_bundled_models() -> list[str]:
    """Return the names of the bundled models, the default first."""
    names = (path.parent.name for path in BUNDLED_MODELS_DIRECTORY.glob(f"*/{MANIFEST_NAME}"))
    return sorted(names, key=lambda name: (name != DEFAULT_MODEL, name))


def resolve_model_directory(model: str) -> Path:
    """Return the absolute directory for `model`, a bundled model's name or a path."""
    bundled = list_bundled_models()
    directory = BUNDLED_MODELS_DIRECTORY / model if model in bundled else Path(model)
    if not directory.is_dir():
        raise UnknownModelError(
            f"unknown model {model!r}: not a directory, nor a bundled model ({', '.join(bundled)})"
        )
    return Path(os.path.abspath(directory))  # noqa: PTH100  (a symbolic link keeps its own name)


class ModelRepository:
    """One engine per loaded model, by name."""

    def __init__(self, device: Device, limits: Limits, models: Sequence[str] = ()) -> None:
        """Load `models`, names or directories, under their base names. The first is the default."""
        self.device, self.limits = device, limits
        self.engines: dict[str, Engine] = {}
        for model in models:
            if (name := resolve_model_directory(model).name) in self.engines:
                raise SetupError(f"two models are named {name!r}; rename one's directory")
            self.load(model, name)

    @property
    def uses_cuda_graphs(self) -> bool:
        """Whether every loaded graph is replayed as a CUDA graph."""
        pipelines = [engine.pipeline for engine in self.engines.values()]
        return bool(pipelines) and all(r.uses_cuda_graphs for p in pipelines for r in p.runners)

    def load(self, model: str, name: str) -> Engine:
        """Load `model`, a bundled model's name or a directory, and register it as `name`."""
        self.engines[name] = Engine(resolve_model_directory(model), self.device, self.limits)
        return self.engines[name]

    def get_engine(self, name: str) -> Engine:
        """Return the engine registered as `name`, or the default one if `name` is empty."""
        try:
            return self.engines[name or next(iter(self.engines))]
        except KeyError:
            raise UnknownModelError(
                f"unknown model {name[:80]!r}; this server has: {', '.join(self.engines)}"
            ) from None
