"""The decorators that every kernel goes through."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

# Without numba's runtime there is no reference counting, and so no allocation: pass scratch space in.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return numba.njit(stamped(function), cache=True, nogil=True, no_cfunc_wrapper=True, **OPTIONS)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into the kernels that call it. Python cannot call it."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(stamped(function), forceinline=True, **wrappers, **OPTIONS)


def stamped(function: Any) -> Any:
    """Put a hash of all the source that a function can reach into the name of its cache file.

    numba watches only a function's own file, and would keep stale code after a callee changed. The hash
    covers the engine, that file, and the hashes of the kernels that the file has imported.
    """
    reached = {
        getattr(value.py_func, "stamp", "")
        for value in function.__globals__.values()
        if isinstance(value, numba.core.dispatcher.Dispatcher) and value.__module__ != function.__module__
    }
    parts = [_engine_hash(), _file_hash(Path(function.__code__.co_filename)), *sorted(reached)]
    function.stamp = hashlib.sha256("".join(parts).encode()).hexdigest()[:10]
    function.__qualname__ += f"_{function.stamp}"
    return function


@cache
def _engine_hash() -> str:
    return "".join(_file_hash(path) for path in sorted(Path(__file__).parent.glob("*.py")))


@cache
def _file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
