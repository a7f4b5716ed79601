"""The one JIT and threading policy.

- `@inner`: called from other kernels only. It cannot allocate, so it counts no references.
- `@inlined`: the same, for a few lines around large helpers.
- `@kernel`: callable from Python, serial, and free of the GIL.
- `@parallel`: a kernel `work(start, stop, *args)` that writes only the rows of its own items.
  Call it as `work(n_items, *args)`, with arrays and scalars only.

All use fast math, which assumes finite numbers: validate before calling.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numba
from numba import prange, types
from numba._dispatcher import compute_fingerprint
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic

from fastlm.kernels.runtime.cache import cache_for

Function = Callable[..., Any]

_OPTIONS = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
operation: Any = intrinsic(prefer_literal=True)


class _Threads:
    count: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    # The workqueue layer aborts on concurrent launches: whoever finds this taken runs serially.
    launch = threading.Lock()
    # GNU OpenMP kills a forked child at its first launch.
    forked = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_Threads, "forked", True))


def get_threads() -> int:
    """Return how many threads a batch may use."""
    return _Threads.count


def set_threads(count: int) -> int:
    """Limit the threads of fastlm's batches and training, and return the previous limit.

    The default and the ceiling are `NUMBA_NUM_THREADS`, which defaults to the number of cores.
    """
    if count < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    previous = _Threads.count
    _Threads.count = min(count, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    return previous


@contextmanager
def serially() -> Iterator[None]:
    """Keep kernels from starting threads, for a caller that fills the cores with its own."""
    held = _Threads.launch.acquire(blocking=False)
    try:
        yield
    finally:
        if held:
            _Threads.launch.release()


def _compile(function: Function, origin: Function | None, **options: Any) -> Any:
    if origin is not None:  # closures share a name, and with it their symbols and cache files
        function.__qualname__ = f"{function.__name__}_{origin.__qualname__}"
    dispatcher: Any = numba.njit(**{**_OPTIONS, **options})(function)
    if not options.get("no_cpython_wrapper"):
        dispatcher._cache = cache_for(function, origin or function)
    return dispatcher


def inner(function: Function) -> Any:
    """Compile a helper of other kernels. Calling it from Python crashes."""
    return _compile(function, None, _nrt=False, no_cpython_wrapper=True)


def inlined(function: Function) -> Any:
    """Paste a thin helper into its callers. Compiled alone, it would compile its callees again."""
    return _compile(function, None, _nrt=False, no_cpython_wrapper=True, inline="always")


def kernel(function: Function, around: Any = None) -> Any:
    """Compile a serial kernel. If it is a closure, `around` is the kernel that it closes over."""
    return _compile(function, around and around.py_func, _nrt=True)


@partial(_compile, origin=None, nogil=False, _nrt=True)  # too short to give up the GIL for
def address_of(array: Any) -> int:
    """Return `array.ctypes.data`, in a quarter of NumPy's time."""
    return array.ctypes.data


@operation
def _call_at(_: Any, address: Any, args: Any) -> Any:
    """Call a kernel without a result, which was compiled for these arguments."""

    def emit(context: Any, builder: Any, sig: Any, values: Any) -> None:
        convention, kinds = context.call_conv, tuple(args)
        pointer = convention.get_function_type(types.none, kinds).as_pointer()
        function, unpacked = builder.inttoptr(values[0], pointer), unpack_tuple(builder, values[1])
        status, _ = convention.call_function(builder, function, types.none, kinds, unpacked)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)

    return types.none(address, args), emit


def _share_out(address: int, n_items: int, n_chunks: int, args: tuple[Any, ...]) -> None:
    for chunk in prange(n_chunks):
        first = numba.int64(chunk) * n_items
        _call_at(address, (first // n_chunks, (first + n_items) // n_chunks, *args))


# A kernel that `prange` called by name would be compiled three more times.
_drive = _compile(_share_out, None, parallel=True, _nrt=True)


class Parallel:
    """A serial kernel over a range of items, which a `prange` driver may share out."""

    def __init__(self, work: Function, grain: int = 1, around: Any = None) -> None:
        self.serial, self.grain = kernel(work, around), grain
        self._addresses: dict[bytes, int] = {}

    def _address(self, args: tuple[Any, ...]) -> int:
        key = compute_fingerprint(args)  # Numba's own key for types, far quicker than `typeof`
        if key not in self._addresses:
            kinds = types.int64, types.int64, *map(numba.typeof, args)
            self.serial.compile(kinds)
            compiled = self.serial.overloads[kinds]
            name = compiled.fndesc.llvm_func_name
            self._addresses[key] = compiled.library.get_pointer_to_function(name)
        return self._addresses[key]

    def __call__(self, n_items: int, *args: Any, grain: int | None = None) -> None:
        """Run all items. `grain` is the fewest that are worth a thread of their own."""
        n_chunks = min(_Threads.count, n_items // (grain or self.grain))
        if n_chunks < 2 or _Threads.forked or not _Threads.launch.acquire(blocking=False):
            self.serial(0, n_items, *args)
            return
        try:
            _drive(self._address(args), n_items, n_chunks, args)
        finally:
            _Threads.launch.release()


def parallel(grain: int = 1) -> Callable[[Function], Parallel]:
    """Decorate `work(start, stop, *args)`; see `Parallel`."""
    return lambda work: Parallel(work, grain)
