"""The look that every plot shares."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, BLUE, ORANGE, GREY = "#1d2733", "#2b6cb0", "#dd6b20", "#a0aab5"
SERIES = (BLUE, ORANGE, "#2f855a", "#805ad5", "#b83280", INK)


def axes_or_new(ax: Axes | None, width: float = 6, height: float = 4) -> Axes:
    """Take the caller's axes, or make a figure of this size in inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(width, height), layout="compressed")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
