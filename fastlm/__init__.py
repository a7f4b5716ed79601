"""Fast facial landmarks on the CPU."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `import fastlm` and `fastlm --help` don't wait for Numba.
_HOMES = {
    "Dataset": "dataset",
    "Faces": "faces",
    "LSSA": "manifold",
    "Markup": "markup",
    "Model": "model",
    "Report": "evaluation",
    "ShapePrior": "priors",
    "Tracker": "tracking",
    "align_files": "batch",
    "evaluate": "evaluation",
    "load": "model",
    "read_dataset": "io.annotations",
    "set_threads": "kernels.jit",
    "train": "training",
    "write_dataset": "io.annotations",
}
__all__ = [*_HOMES, "sparse"]


def __getattr__(name: str) -> Any:
    if name == "sparse":
        return import_module("fastlm.sparse")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastlm' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fastlm.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
