"""Tapering (Fellows and Handcock 2017): a penalty that keeps chosen statistics near the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bison_pymc.common.errors import ModelError
from ernm.priors import matching

if TYPE_CHECKING:
    from ernm.models import Model
    from ernm.specification import Specification

type TaperLike = bool | str | Sequence[str]


def choose_tapered(model: Specification, taper: TaperLike, scale: float) -> list[str]:
    """Return the labels of the statistics to taper."""
    if not isinstance(scale, int | float) or not 0 < scale < np.inf:
        raise ModelError(f"taper_scale must be a positive number, not {scale!r}.")
    if taper is True:
        dependent = [term for term in model.terms if model.order(term) > 1]
        if not dependent:
            raise ModelError("taper=True needs a dependence term, and this formula has none. Leave it out.")
        # A taper on an outcome's terms would hold the outcome still, and so mask the effects of a policy.
        structural = [term for term in dependent if term.ties == 2 and term.favours != "matching"]
        return [label for term in structural or dependent for label in term.labels]
    if taper is False and scale != 2:
        raise ModelError("taper_scale has no effect without taper=True.")
    if not isinstance(taper, bool | str | list | tuple):
        raise ModelError(f"taper must be True, False or a list of terms, not {taper!r}.")
    names = [term.names(label) for term in model.terms for label in term.labels]
    wanted = [] if isinstance(taper, bool) else [taper] if isinstance(taper, str) else taper
    places = {place for name in wanted for place in matching(name, names, "term to taper")}
    return [names[place][0] for place in sorted(places)]


def taper_weights(model: Model) -> np.ndarray:
    """Return each statistic's weight in the penalty, 1 / (r² · |observed|), guarded near zero."""
    scales = {label: term.scale for term in model.terms for label in term.labels}
    scale = np.array([scales[label] for label in model.columns])
    size = scale * np.maximum(np.abs(model.centre), scale)
    return np.isin(model.columns, model.tapered) / (model.options["taper_scale"] ** 2 * size)
