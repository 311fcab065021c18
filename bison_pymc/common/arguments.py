"""Checks of the arguments that users pass."""

from collections.abc import Iterable
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np

from bison_pymc.common.errors import ModelError, unknown

type Seed = int | np.random.SeedSequence | np.random.Generator | None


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


def require_flags(**flags: object) -> None:
    """Refuse switches that are not True or False: the text "no" would otherwise count as yes."""
    for name, value in flags.items():
        if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
            raise ModelError(f"{name} must be True or False, not {value!r}.")


def require_field_flags(specification: Any) -> None:
    """Do so for each field of a dataclass that is declared a bool."""
    for field in fields(specification):
        value = getattr(specification, field.name, None)
        if field.type == "bool" or (field.type == "bool | None" and value is not None):
            require_flags(**{field.name: value})


def generator(seed: Seed) -> np.random.Generator:
    """Return the random numbers of a user's ``seed=``."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ModelError(f"seed must be a whole number of at least 0, not {seed!r}.") from None
