"""Size limits, checked before the work begins."""

import os

import psutil

from bison_pymc.common.errors import DataError

MAX_NODES = 5_000
"""Most individuals in one table of dyads, whose rows grow with the square of their number."""
MAX_ROWS = 50_000_000
"""Most rows in a table that is read or built."""
MAX_DRAWS = 1_000_000
"""Most posterior draws in a fit, over all chains."""

MEMORY_VARIABLE = "BISON_PYMC_MEMORY_GB"


def require_at_most(count: int, limit: int, what: str, remedy: str) -> None:
    """Refuse `count` things, named in the plural by `what`, where they are more than `limit`."""
    if count > limit:
        raise DataError(f"{count:,} {what} are more than the limit of {limit:,}. {remedy}")


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse work that is estimated to need more memory than is free.

    The environment variable ``BISON_PYMC_MEMORY_GB`` replaces the machine's own figure, which is too
    high inside a container or a cluster job.

    Parameters
    ----------
    n_bytes
        The estimate.
    what
        The work, as the subject of a sentence.
    remedy
        What to change, as a sentence.
    """
    stated = os.environ.get(MEMORY_VARIABLE)
    try:
        free = float(stated) * 1e9 if stated else psutil.virtual_memory().available
    except ValueError:
        raise DataError(f"{MEMORY_VARIABLE} must be a number of gigabytes, not {stated!r}.") from None
    if n_bytes > free:
        raise DataError(
            f"{what[:1].upper()}{what[1:]} would need about {n_bytes / 1e9:,.2f} GB of memory, "
            f"and {free / 1e9:,.2f} GB is free. {remedy}"
        )
