"""Progress bars for terminals and notebooks."""

from __future__ import annotations

import sys
from typing import Any


def wants_progress(progress: bool | None) -> bool:
    """Resolve a ``progress=`` argument: None shows progress only where a person is watching."""
    if progress is None:
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return progress


def progress_bar(description: str, total: int | None, progress: bool | None) -> Any:
    """Return a tqdm bar, for use in a ``with`` block, that appears once the work has taken a second."""
    from tqdm import tqdm

    return tqdm(desc=description, total=total, disable=not wants_progress(progress), delay=1, leave=False)
