"""The one JIT and threading policy.

- `@inner`: called from other kernels only. It cannot allocate, so it counts no references.
- `@kernel`: callable from Python, serial, and free of the GIL.
- `@parallel`: a kernel `work(start, stop, *args)` that writes only the rows of its own items.
  Call it as `work(n_items, *args)`, with arrays and scalars only.

All use fast math, which assumes finite numbers: validate before calling.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba import prange

from fastlm.kernels.cache import cache_for

Function = Callable[..., Any]

_OPTIONS = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}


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


def kernel(function: Function, around: Any = None) -> Any:
    """Compile a serial kernel. If it is a closure, `around` is the kernel that it closes over."""
    return _compile(function, around and around.py_func, _nrt=True)


class Parallel:
    """A serial kernel over a range of items, and the `prange` driver that shares the range out."""

    def __init__(self, work: Function, grain: int = 1, around: Any = None) -> None:
        self.serial = serial = kernel(work, around)
        self.grain = grain

        def drive(n_items: int, n_chunks: int, args: tuple[Any, ...]) -> None:
            for chunk in prange(n_chunks):
                first = numba.int64(chunk) * n_items
                serial(first // n_chunks, (first + n_items) // n_chunks, *args)

        if around is not None:
            drive.__name__ = f"drive_{work.__name__}"
        self._drive = _compile(drive, around.py_func if around else work, parallel=True, _nrt=True)

    def __call__(self, n_items: int, *args: Any, grain: int | None = None) -> None:
        """Run all items. `grain` is the fewest that are worth a thread of their own."""
        n_chunks = min(_Threads.count, n_items // (grain or self.grain))
        if n_chunks < 2 or _Threads.forked or not _Threads.launch.acquire(blocking=False):
            self.serial(0, n_items, *args)
            return
        try:
            self._drive(n_items, n_chunks, args)
        finally:
            _Threads.launch.release()


def parallel(grain: int = 1, around: Any = None) -> Callable[[Function], Parallel]:
    """Decorate `work(start, stop, *args)`; see `Parallel`."""
    return lambda work: Parallel(work, grain, around)
