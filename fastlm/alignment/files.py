"""What a model file holds, and the files that come with fastlm."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlm.alignment.aligner import Aligner
from fastlm.io.archive import read_archive
from fastlm.markup import Markup

if TYPE_CHECKING:
    from fastlm.detection.detector import Detector

BUNDLED = "face68", "face68-sparse", "face68-clm"
_FOLDER = Path(__file__).parents[1] / "models"
_READERS = {1: Aligner.from_arrays}  # by the number of the format


class Parts(NamedTuple):
    """A model, as it is saved."""

    aligner: Aligner
    method: str
    finds_faces: bool
    info: dict[str, Any]

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return a header and arrays. A header with no "format" is in format 1."""
        header = {
            "method": self.method,
            "markup": self.aligner.markup.to_dict(),
            "finds_faces": self.finds_faces,
            "info": self.info,
        }
        return header, self.aligner.arrays()

    @classmethod
    def from_contents(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Parts":
        markup, method = Markup.from_dict(header.get("markup")), header.get("method", "")
        finds_faces, info = header.get("finds_faces"), header.get("info")
        read = _READERS.get(header.get("format", 1))
        if read is None or not isinstance(finds_faces, bool) or not isinstance(info, dict):
            raise ValueError("its header is incomplete")
        return cls(read(arrays, method, markup), method, finds_faces, info)


def read_model(path: str | os.PathLike[str]) -> Parts:
    contents = read_archive(path, "model")
    try:
        return Parts.from_contents(*contents)
    except ValueError as error:
        raise ValueError(f"{path} is not a valid model: {error}") from None


@functools.cache
def bundled_model(name: str) -> Parts:
    return read_model(_FOLDER / f"{name}.flm")


@functools.cache
def bundled_detector() -> "Detector":
    from fastlm.detection.detector import Detector

    return Detector.from_arrays(read_archive(_FOLDER / "detector.flm", "detector")[1])
