"""Fast facial landmarks on the CPU."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `import fastlm` and `fastlm --help` don't wait for Numba.
_HOMES = {
    "Dataset": "core.dataset",
    "Faces": "faces.result",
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
    "set_threads": "kernels.runtime.jit",
    "train": "training",
    "write_dataset": "io.annotations",
}
__all__ = [*_HOMES, "search", "sparse"]


def _submodule(package: str, name: str) -> Any:
    if name.startswith("_") or not name.isidentifier() or not find_spec(f"{package}.{name}"):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return import_module(f"{package}.{name}")


# These hold nothing but modules, which load on first use too, as in `fastlm.io.video.Video`.
for _package in "fastlm.cascade", "fastlm.detection", "fastlm.io":
    vars(import_module(_package))["__getattr__"] = partial(_submodule, _package)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        return _submodule(__name__, name)
    globals()[name] = getattr(import_module(f"fastlm.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
