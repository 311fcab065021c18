"""Checks of the arguments that users pass."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bison_pymc.common.errors import ModelError, unknown


def require_choice(
    what: str, value: object, choices: Iterable[str | None], error: type[ValueError] = ModelError
) -> None:
    """Refuse a value that is not among the choices, and offer the nearest."""
    allowed = list(choices)
    if not isinstance(value, str | None) or value not in allowed:
        raise error(unknown(what, value, (choice for choice in allowed if choice is not None)))


def whole_number(name: str, value: Any, least: int) -> int:
    """Check a count, which may be written as 1e6."""
    if not isinstance(value, int | float | np.integer) or not least <= value < 2**62 or value % 1:
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
