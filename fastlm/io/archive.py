"""Model files: a ZIP of `.npy` arrays and a JSON header, with no pickle anywhere."""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastlm.io.atomic import atomic_write

BUNDLED_FOLDER = Path(__file__).parents[1] / "models"
FORMAT_VERSION = 2  # the newest that can be read
MAX_BYTES = 1 << 30  # unpacked
_MAX_ENTRIES = 10_000
_HEADER = "header.json"


def digest(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    """Hash a header and its arrays."""
    state = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(arrays):
        array = arrays[name]
        state.update(f"{name} {array.dtype.str} {array.shape}".encode())
        state.update(array.tobytes())
    return state.hexdigest()


def write_archive(
    path: str | os.PathLike[str],
    kind: str,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    compress: bool = True,
) -> None:
    """Write atomically, in the header's "format" or else 1. Equal content gives equal bytes."""
    size = sum(array.nbytes for array in arrays.values())
    if size > MAX_BYTES:
        raise ValueError(f"a {kind} of {size:,} bytes is over the limit of {MAX_BYTES:,}")
    header = {**header, "kind": kind, "format": header.get("format", 1)}
    header["sha256"] = digest(header, arrays)
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", method) as archive:
        with archive.open(_HEADER, "w") as entry:
            entry.write(json.dumps(header, indent=1).encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def read_archive(
    path: str | os.PathLike[str], kind: str
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header, with its "format", and the arrays. A ValueError names what is wrong."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _unpack(archive, kind)
        except _Refused as error:
            raise ValueError(f"{path} {error}") from None
        except Exception as error:  # zipfile, zlib, json and NumPy each raise several kinds
            cause = str(error).partition("\n")[0][:100]
            raise ValueError(f"{path} is not a fastlm {kind}, or is damaged: {cause}") from None


class _Refused(Exception):
    pass


def _unpack(archive: zipfile.ZipFile, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    entries = archive.infolist()
    if len(entries) > _MAX_ENTRIES or sum(entry.file_size for entry in entries) > MAX_BYTES:
        raise _Refused(f"is over the limit of {MAX_BYTES:,} bytes or {_MAX_ENTRIES:,} arrays")
    header = json.loads(archive.read(_HEADER))
    if header["format"] > FORMAT_VERSION:
        raise _Refused(
            f"has format {header['format']}, but this fastlm reads up to {FORMAT_VERSION}: "
            "upgrade fastlm"
        )
    if header["kind"] != kind:
        raise _Refused(f"is a {header['kind']!r:.40}, not a {kind!r}")
    arrays = {}
    for entry in entries:
        if entry.filename != _HEADER:
            with archive.open(entry) as file:
                name = entry.filename.removesuffix(".npy")
                arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    if header.pop("sha256") != digest(header, arrays):
        raise _Refused("was changed after it was saved: its checksum doesn't match")
    del header["kind"]
    return header, arrays
