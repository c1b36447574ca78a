"""How the kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums run in vector registers, while NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}


def kernel(reorder: bool = False, inner: bool = False) -> Callable[[F], F]:
    """Compile on first use, to run without the GIL. Only other kernels can call an `inner` one.

    numba caches beside the source or, where that is read-only, in the user's cache folder. It
    notices a change to the kernel's own file alone, so a kernel calls none from another file.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _REORDER if reorder else False,
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": inner,
    }

    def decorate(function: F) -> F:
        try:
            return cast(F, numba.njit(cache=not inner, **options)(function))
        except RuntimeError:  # No folder is writable, so each process compiles.
            return cast(F, numba.njit(**options)(function))

    return decorate
