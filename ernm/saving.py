"""Fits as netCDF files. A file holds data and a specification; nothing in it is run as code."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bison_pymc.common.errors import DataError, ModelError
from bison_pymc.common.prior import Prior
from bison_pymc.common.storage import SavedFit, load_fit, save_fit, under
from ernm.fit import Fit
from ernm.inference.tuning import Tuning
from ernm.models import ERGM, ERNM, MRF
from ernm.network import Network

if TYPE_CHECKING:
    from ernm.causal.logistic import LogisticFit

type Spec = dict[str, Any]
type Tables = dict[str, pd.DataFrame]

_KIND = "network_model"
_MODELS = {kind.__name__: kind for kind in (ERNM, ERGM, MRF)}
_ENDS = ["first", "second"]


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write a fit; see `Fit.save`."""
    spec, tables = _describe(fit)
    save_fit(path, kind=_KIND, spec=spec, tables=tables, idata=fit.idata)


def save_logistic(fit: LogisticFit, path: str | os.PathLike[str]) -> None:
    """Write a regression's fit, with any ERGM's; see `LogisticFit.save`."""
    model, idata = fit.model, fit.idata.copy()
    spec, tables = _describe_network(model.network)
    spec["logistic"] = {
        "outcome": model.outcome.name,
        "positive": model.outcome.level,
        "treatment": model.treatment and model.treatment.name,
        "treated": model.treatment and model.treatment.level,
        "covariates": model.covariates,
        "direction": model.direction,
    }
    for name, part in {"regression": fit.regression, "ergm": fit.ties}.items():
        if part:
            spec[name], own = _describe(part)
            tables |= {f"{name}.{key}": table for key, table in own.items()}
    if fit.ties:
        idata["ergm_posterior"] = fit.ties.idata["posterior"].to_dataset()
    save_fit(path, kind=_KIND, spec=spec, tables=tables, idata=idata)


def _describe_network(network: Network) -> tuple[Spec, Tables]:
    tables = {
        "ids": pd.DataFrame({"id": network.nodes.index}),
        "nodes": network.nodes.reset_index(drop=True),
        "ties": pd.DataFrame(network.ties, columns=_ENDS),
        "uncertain": pd.DataFrame(network.uncertain, columns=_ENDS).assign(log_ratio=network.log_ratio),
    }
    for place, matrix in enumerate(network.dyad_covariates.values()):
        tables[f"covariate_{place}"] = pd.DataFrame({"value": matrix.ravel()})
    return {"directed": network.directed, "covariates": list(network.dyad_covariates)}, tables


def _describe(fit: Fit) -> tuple[Spec, Tables]:
    model, options = fit.model, dict(fit.model.options)
    fixed = options.pop("fixed")
    spec, tables = _describe_network(model.network)
    spec |= {
        "model": next(name for name, kind in _MODELS.items() if isinstance(model, kind)),
        "formula": model.formula,
        "outcomes": model.outcomes,
        "options": options | {"prior": _plain(options["prior"])},
        "inherited": model.inheritance,
        "tuning": fit.tuning and fit.tuning.to_dict(),
        "prior_bounded": fit.prior_bounded,
    }
    return spec, tables | ({} if fixed is None else {"fixed": fixed})


def load(path: str | os.PathLike[str]) -> Any:
    """Read a `Fit`, or a `Logistic` model's, from `save`. Any term of your own must be registered first."""
    saved = load_fit(path)
    if saved.kind != _KIND:
        raise DataError(
            f"{os.fspath(path)!r} holds a fit of kind {saved.kind!r}. Read it with bison_pymc.load."
        )
    try:
        if "logistic" in saved.spec:
            return _rebuild_logistic(saved)
        return _rebuild(saved.spec, saved.tables, saved.idata["posterior"])
    except (DataError, ModelError):
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise DataError(f"{os.fspath(path)!r} is damaged ({error!r}). Fit the model again.") from error


def _rebuild_logistic(saved: SavedFit) -> LogisticFit:
    from ernm.causal.logistic import Logistic, LogisticFit

    def part(name: str, group: str) -> Any:
        own = under(saved.tables, f"{name}.")
        return _rebuild(saved.spec[name], own, saved.idata[group]) if name in saved.spec else None

    regression, ties = part("regression", "posterior"), part("ergm", "ergm_posterior")
    options = {
        "ties": ties and ties.model,
        "prior": regression.model.options["prior"],
        **saved.spec["logistic"],
    }
    return LogisticFit(Logistic(_rebuild_network(saved.spec, saved.tables), **options), regression, ties)


def _rebuild_network(spec: Spec, tables: Tables) -> Network:
    nodes = tables["nodes"].set_axis(pd.Index(tables["ids"]["id"], dtype="str", name="id"))
    return Network(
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


def _rebuild(spec: Spec, tables: Tables, posterior: Any) -> Fit:
    network = _rebuild_network(spec, tables)
    options = spec["options"] | {"prior": _priors(spec["options"]["prior"]), "fixed": tables.get("fixed")}
    model = _MODELS[spec["model"]](
        spec["formula"], network, spec["outcomes"], **options, _inherited=spec["inherited"]
    )
    draws = posterior["theta"].sel(term=model.labels).transpose("chain", "draw", "term")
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
