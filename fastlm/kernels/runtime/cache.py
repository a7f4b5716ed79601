"""A disk cache for kernels that closes the gaps in Numba's `cache=True`.

Numba's cache misses edits to callees in other files, ignores `NUMBA_BOUNDSCHECK`, and lets two
processes that compile different signatures overwrite each other's entry. Here each entry has a
file of its own, named after everything that shaped it.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import config
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

_IMPORT = re.compile(r"^from fastlm\.kernels\.([\w.]+) import", re.MULTILINE)
_KERNELS = Path(__file__).parents[1]
_log = logging.getLogger("fastlm")


@functools.cache
def _source_digest(path: Path) -> str:
    """Hash a file together with the kernel modules that it imports."""
    source = path.read_text(encoding="utf-8")
    imported = [
        _source_digest(_KERNELS / f"{name.replace('.', '/')}.py")
        for name in _IMPORT.findall(source)
    ]
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()


@functools.cache
def _announce_compiling() -> None:
    _log.info("Compiling kernels for this processor; later runs reuse them.")


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any], origin: Callable[..., Any]) -> None:
        super().__init__(function)
        # Hashed at import: an upgrade under a running program must not relabel its old code.
        self._digests = [_source_digest(Path(inspect.getfile(each))) for each in (function, origin)]

    def _index_key(self, sig: Any, codegen: Any) -> str:
        facts = (str(sig), codegen.magic_tuple(), config.BOUNDSCHECK, self._digests)  # type: ignore[attr-defined]
        key = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        stem = f"{self._impl.filename_base}.{key}"
        self._cache_file = IndexDataCacheFile(self._cache_path, stem, key)
        return key

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = super().load_overload(sig, target_context)
        if compiled is None:
            _announce_compiling()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs the cache, not the result
            super().save_overload(sig, data)


class _NoCache(NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce_compiling()


def cache_for(function: Callable[..., Any], origin: Callable[..., Any]) -> Any:
    """Return a cache for `function` that also expires when the file of `origin` changes."""
    try:
        return _KernelCache(function, origin)
    except (RuntimeError, OSError):  # no folder is writable, or there are no source files
        return _NoCache()
