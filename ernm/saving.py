"""Fits as netCDF files. A file holds data and a specification; nothing in it is run as code."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bison_pymc.common.errors import DataError, ModelError
from bison_pymc.common.prior import Prior
from bison_pymc.common.storage import SavedFit, load_fit, save_fit
from ernm.fit import Fit
from ernm.inference.tuning import Tuning
from ernm.models import ERGM, ERNM, MRF
from ernm.network import Network

_KIND = "network_model"
_MODELS = {kind.__name__: kind for kind in (ERNM, ERGM, MRF)}
_ENDS = ["first", "second"]


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write a fit; see `Fit.save`."""
    model, network = fit.model, fit.model.network
    options = dict(model.options)
    fixed = options.pop("fixed")
    tables = {
        "ids": pd.DataFrame({"id": network.nodes.index}),
        "nodes": network.nodes.reset_index(drop=True),
        "ties": pd.DataFrame(network.ties, columns=_ENDS),
        "uncertain": pd.DataFrame(network.uncertain, columns=_ENDS).assign(log_ratio=network.log_ratio),
    }
    for place, matrix in enumerate(network.dyad_covariates.values()):
        tables[f"covariate_{place}"] = pd.DataFrame({"value": matrix.ravel()})
    spec = {
        "model": next(name for name, kind in _MODELS.items() if isinstance(model, kind)),
        "formula": model.formula,
        "outcomes": model.outcomes,
        "options": options | {"prior": _plain(options["prior"])},
        "inherited": model.inheritance,
        "directed": network.directed,
        "covariates": list(network.dyad_covariates),
        "tuning": fit.tuning and fit.tuning.to_dict(),
        "prior_bounded": fit.prior_bounded,
    }
    tables |= {} if fixed is None else {"fixed": fixed}
    save_fit(path, kind=_KIND, spec=spec, tables=tables, idata=fit.idata)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit written by `Fit.save`. Any term of your own must be registered first."""
    saved = load_fit(path)
    if saved.kind != _KIND:
        raise DataError(
            f"{os.fspath(path)!r} holds a fit of kind {saved.kind!r}. Read it with bison_pymc.load."
        )
    try:
        return _rebuild(saved)
    except (DataError, ModelError):
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise DataError(f"{os.fspath(path)!r} is damaged ({error!r}). Fit the model again.") from error


def _rebuild(saved: SavedFit) -> Fit:
    spec, tables = saved.spec, saved.tables
    nodes = tables["nodes"].set_axis(pd.Index(tables["ids"]["id"], dtype="str", name="id"))
    network = Network(
        nodes,
        tables["ties"].to_numpy(np.int64),
        spec["directed"],
        tables["uncertain"][_ENDS].to_numpy(np.int64),
        tables["uncertain"]["log_ratio"].to_numpy(float),
        {
            name: np.array(tables[f"covariate_{place}"]["value"]).reshape(len(nodes), len(nodes))
            for place, name in enumerate(spec["covariates"])
        },
    )
    options = spec["options"] | {"prior": _priors(spec["options"]["prior"]), "fixed": tables.get("fixed")}
    model = _MODELS[spec["model"]](
        spec["formula"], network, spec["outcomes"], **options, _inherited=spec["inherited"]
    )
    draws = saved.idata["posterior"]["theta"].sel(term=model.labels).transpose("chain", "draw", "term")
    tuning = spec["tuning"] and Tuning.from_dict(spec["tuning"], len(model.labels))
    return Fit(model, draws.to_numpy(), tuning, spec["prior_bounded"])


def _plain(prior: Any) -> Any:
    if isinstance(prior, Prior):
        return {"one": prior.to_dict()}
    if isinstance(prior, Mapping):
        return {"named": {name: each.to_dict() for name, each in prior.items()}}
    return prior and {"listed": [each.to_dict() for each in prior]}


def _priors(plain: Any) -> Any:
    if plain is None:
        return None
    if "named" in plain:
        return {name: Prior(**each) for name, each in plain["named"].items()}
    return Prior(**plain["one"]) if "one" in plain else [Prior(**each) for each in plain["listed"]]
