"""Image classifiers and detectors with LDS layers and closed-form recomputation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ldsnet.errors import InputError
    from ldsnet.jobs.check import check
    from ldsnet.jobs.compare import compare
    from ldsnet.jobs.evaluate import evaluate
    from ldsnet.jobs.export import export
    from ldsnet.jobs.score import score
    from ldsnet.jobs.train import train
    from ldsnet.lds import LDSConv2d
    from ldsnet.models.create import create_model
    from ldsnet.models.fold import fold
    from ldsnet.models.graft import graft
    from ldsnet.prediction import Prediction
    from ldsnet.recompute.refit import refit
    from ldsnet.trained import Run, load

__version__ = "0.2.0"
__all__ = [
    "InputError", "LDSConv2d", "Prediction", "Run", "check", "compare", "create_model", "evaluate", "export",
    "fold", "graft", "load", "refit", "score", "train",
]  # fmt: skip

# Each name is imported when it is first used, because torch and timm take seconds.
_HOMES = {
    "InputError": "errors",
    "LDSConv2d": "lds",
    "Prediction": "prediction",
    "Run": "trained",
    "load": "trained",
    "create_model": "models.create",
    "fold": "models.fold",
    "graft": "models.graft",
    "refit": "recompute.refit",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ldsnet' has no attribute {name!r}")
    return getattr(import_module(f"ldsnet.{_HOMES.get(name, f'jobs.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
