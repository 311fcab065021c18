"""Sampling PyMC models with nutpie: compiled once for each structure, and run until they converge."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort
from threadpoolctl import threadpool_limits

from bison_pymc.common.convergence import (
    DEFAULT_DRAWS,
    MIN_ESS,
    Convergence,
    check_convergence,
    check_run_length,
)
from bison_pymc.common.limits import require_memory
from bison_pymc.common.prior import Prior
from bison_pymc.common.progress import progress_bar
from bison_pymc.common.threads import available_cores

_MOST_DRAWS = 16_000
_MOST_RUNS = 4
_MOST_COMPILED = 16
_STRICTER = (0.9, 0.95, 0.99, 0.999)
_LOCATION_SCALE = {
    "Normal": ("mu", "sigma"),
    "StudentT": ("mu", "sigma"),
    "Laplace": ("mu", "b"),
    "Cauchy": ("alpha", "beta"),
}

type Monitor = Callable[[xr.DataTree], tuple[np.ndarray, Sequence[str]]]

_compiled: OrderedDict[Hashable, Any] = OrderedDict()


def prior_variable(name: str, prior: Prior | Sequence[Prior], **options: Any) -> Any:
    """Add a variable with this prior, or a vector with these priors, to the enclosing model.

    The priors' parameters go in ``pm.Data``, so that changing them compiles nothing. `options`, such as
    ``dims`` or ``shape``, go to PyMC.
    """
    if isinstance(prior, Prior):
        size = np.broadcast_shapes(*map(np.shape, prior.parameters.values()))
        shape = {"shape": size} if size and not options else {}
        return getattr(pm, prior.distribution)(
            name, **_parameters(name, prior.parameters), **shape, **options
        )
    kinds = list(dict.fromkeys(each.distribution for each in prior))
    members = [[k for k, each in enumerate(prior) if each.distribution == kind] for kind in kinds]
    parts = [
        _vector(f"{name}_z" + f"_{kind}" * (len(kinds) > 1), [prior[k] for k in chosen])
        for kind, chosen in zip(kinds, members, strict=True)
    ]
    joined = pt.concatenate(parts)[np.argsort(np.concatenate(members))] if parts[1:] else parts[0]
    return pm.Deterministic(name, joined, **options)


def _parameters(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    if len({np.ndim(value) for value in values.values()} - {0}) > 1:
        return {key: pm.Data(f"{name}_prior_{key}", np.asarray(value)) for key, value in values.items()}
    # Each data container slows nutpie's compilation, so the parameters share one.
    packed = pm.Data(f"{name}_prior", np.array(np.broadcast_arrays(*values.values()), dtype=float))
    return {key: packed[k] for k, key in enumerate(values)}


def _vector(name: str, priors: Sequence[Prior]) -> Any:
    kind = priors[0].distribution
    parameters = _parameters(name, {key: [each[key] for each in priors] for key in priors[0].parameters})
    if kind not in _LOCATION_SCALE:
        return getattr(pm, kind)(name, **parameters, shape=len(priors))
    # Standardised, a coefficient starts sensibly whatever its covariate's unit.
    location, scale = _LOCATION_SCALE[kind]
    z = getattr(pm, kind)(name, **parameters | {location: 0, scale: 1}, shape=len(priors))
    return parameters[location] + parameters[scale] * z


def sample_model(
    model: pm.Model,
    *,
    monitor: Monitor,
    seed: int | None,
    draws: int | None = None,
    chains: int = 4,
    progress: bool | None = None,
    start: Mapping[str, Any] | None = None,
    target_accept: float = 0.8,
    tune: int = 400,
) -> tuple[xr.DataTree, Convergence]:
    """Sample a model with NUTS, and warn if it has not converged.

    Parameters
    ----------
    model
        A continuous model. Its compiled code is reused for any that differs only in ``pm.Data``.
    monitor
        Picks from the draws the quantities that must converge, as (chain, draw, term), with their names.
    draws
        Draws in each chain. If None, the run is repeated with smaller steps while transitions diverge,
        and at greater length while R-hat or the ESS falls short, within a budget.
    start
        Starting values of free variables, by name; the chains begin scattered about them.
    """
    check_run_length(draws, chains)
    compiled = compile_model(model, start)
    length = draws or DEFAULT_DRAWS
    size = 8 * chains * (compiled.n_expanded * 3 + compiled.n_dim)
    require_memory(size * (length + tune), "sampling this model", "Ask for fewer draws or chains.")
    for run_seed in np.random.default_rng(seed).integers(2**32, size=_MOST_RUNS):
        idata = _run(compiled, int(run_seed), length, chains, tune, target_accept, progress)
        divergences = int(idata["sample_stats"]["diverging"].sum())
        convergence = check_convergence(*monitor(idata), divergences)
        if convergence.ok or draws is not None:
            break
        if divergences:
            stricter = [level for level in _STRICTER if level > target_accept] or [target_accept]
            target_accept, tune = stricter[min(divergences > 3, len(stricter) - 1)], max(tune, 600)
        if not replace(convergence, divergences=0).ok:
            growth = min(max(2, math.ceil(2 * MIN_ESS / max(convergence.ess, 1))), 4)
            # Past this size, a longer run could exhaust the memory and lose the one in hand.
            length = max(length, min(length * growth, _MOST_DRAWS, int(6e9 / size)))
    convergence.warn(
        "Ask for more with draws=, or leave it out to let the fit choose. If that does not help, use tighter "
        "priors or a simpler model."
    )
    labels = {name: np.asarray(values) for name, values in model.coords.items() if values is not None}
    posterior = idata["posterior"].to_dataset()
    idata["posterior"] = posterior.assign_coords({dim: labels[dim] for dim in labels.keys() & posterior.dims})
    return idata, convergence


def _run(
    compiled: Any, seed: int, draws: int, chains: int, tune: int, target_accept: float, progress: bool | None
) -> xr.DataTree:
    # Threaded BLAS would fight the chains for cores, and make draws depend on their number.
    with threadpool_limits(1), progress_bar("Sampling", chains * (tune + draws), progress) as bar:
        sampler = nutpie.sample(
            compiled,
            seed=seed,
            draws=draws,
            tune=tune,
            chains=chains,
            cores=min(chains, available_cores()),
            target_accept=target_accept,
            save_warmup=False,
            progress_bar=False,
            progress_callback=lambda states: bar.update(sum(each.finished_draws for each in states) - bar.n),
            blocking=False,
        )
        try:
            return sampler.wait()
        except KeyboardInterrupt:
            sampler.cancel()
            raise


def compile_model(model: pm.Model, start: Mapping[str, Any] | None = None) -> Any:
    """Return the model compiled for nutpie, from the process's cache if one of its structure is there."""
    # Only the density is worth compiling; nutpie asks for numba by name for that.
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        overrides = {model[name]: value for name, value in (start or {}).items()}
        point = make_initial_point_fn(model=model, overrides=overrides, return_transformed=True)(0)
        key = (_fingerprint(model), tuple((name, value.shape) for name, value in point.items()))
        if key not in _compiled:
            _compiled[key] = nutpie.compile_pymc_model(model, jitter_rvs=set())
            if len(_compiled) > _MOST_COMPILED:
                _compiled.popitem(last=False)
    _compiled.move_to_end(key)
    used = {variable.name for variable in _compiled[key].shared_var_keys}
    data = {each.name: each.get_value(borrow=True) for each in model.data_vars if each.name in used}
    centre = np.concatenate([np.ravel(point[model.rvs_to_values[each].name]) for each in model.free_RVs])

    def scattered(seed: int) -> np.ndarray:
        return centre + np.random.default_rng(seed).uniform(-0.5, 0.5, len(centre))

    return replace(_compiled[key].with_data(**data), initial_point_func=scattered)


def _fingerprint(model: pm.Model) -> Hashable:
    """Describe all that the compiled code depends on: the graph, its constants and the stored shapes."""
    data = set(model.data_vars)
    seen: dict[Any, Hashable] = {}

    def name(variable: Any) -> Hashable:
        if variable in seen:
            return seen[variable]
        if isinstance(variable, Constant | SharedVariable) and variable not in data:
            value = variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)
            if isinstance(value, np.ndarray | np.generic):
                return value.dtype.str, value.shape, value.tobytes()
            return None if isinstance(value, np.random.Generator) else repr(value)
        return variable.name, variable.type

    outputs = [*model.basic_RVs, *model.deterministics, *model.potentials]
    outputs += [model.rvs_to_values[each] for each in model.observed_RVs]
    steps = []
    for position, node in enumerate(toposort(outputs)):
        steps.append((type(node.op).__name__, str(node.op), *map(name, node.inputs)))
        seen |= {output: (position, k, output.name) for k, output in enumerate(node.outputs)}
    unsized = [
        each.shape for each in model.deterministics if each.name not in model.named_vars_to_dims and each.ndim
    ]
    shapes = [tuple(shape) for shape in pm.draw(unsized)] if unsized else []
    dims = [(dim, int(length.eval())) for dim, length in model.dim_lengths.items()]
    transforms = [type(model.rvs_to_transforms[each]).__name__ for each in model.free_RVs]
    return (*steps, *map(name, outputs), *shapes, *dims, *transforms, repr(model.named_vars_to_dims))
