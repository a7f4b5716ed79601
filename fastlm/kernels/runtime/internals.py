"""All that fastlm uses of Numba's private interfaces. Check it before allowing a newer Numba.

Most of it is a disk cache. Numba's own misses edits to callees in other files, ignores
`NUMBA_BOUNDSCHECK`, and lets two processes that compile different signatures overwrite each other's
entry. Here each entry has a file of its own, named after everything that shaped it.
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

import numba
from numba import types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils, config
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.registry import cpu_target
from numba.extending import intrinsic

Function = Callable[..., Any]

operation: Any = intrinsic(prefer_literal=True)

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
    def __init__(self, function: Function, origin: Function) -> None:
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


def compile_lazily(function: Function, origin: Function, for_python: bool, **options: Any) -> Any:
    """Like `numba.njit`. The cache also expires when the file of `origin` changes.

    A function that isn't `for_python` has no wrapper, no reference counts and no cache.
    """
    private = {"_nrt": for_python, "no_cpython_wrapper": not for_python, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**{**private, **options})(function)
    if for_python:
        try:
            dispatcher._cache = _KernelCache(function, origin)
        except (RuntimeError, OSError):  # no folder is writable, or there are no source files
            dispatcher._cache = _NoCache()
    return dispatcher


def cpu_features() -> list[str]:
    """Return what the processor that Numba compiles for has, such as "+avx2"."""
    return cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def entry_point(kernel: Any, args: tuple[Any, ...], known: dict[bytes, int]) -> int:
    """Return the address of `kernel(start, stop, *args)`, for `call_at`. The kernel owns it."""
    key = compute_fingerprint(args)  # Numba's own key for types, far quicker than `typeof`
    if key not in known:
        kinds = types.int64, types.int64, *map(numba.typeof, args)
        kernel.compile(kinds)
        compiled = kernel.overloads[kinds]
        known[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return known[key]


@operation
def call_at(_: Any, address: Any, args: Any) -> Any:
    """Call a kernel without a result, which was compiled for these arguments."""

    def emit(context: Any, builder: Any, sig: Any, values: Any) -> None:
        convention, kinds = context.call_conv, tuple(args)
        pointer = convention.get_function_type(types.none, kinds).as_pointer()
        function = builder.inttoptr(values[0], pointer)
        unpacked = cgutils.unpack_tuple(builder, values[1])
        status, _ = convention.call_function(builder, function, types.none, kinds, unpacked)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)

    return types.none(address, args), emit
