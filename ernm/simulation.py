"""Simulating networks at known coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bison_pymc.common.arguments import Seed, whole_number
from bison_pymc.common.limits import MAX_DRAWS, require_at_most, require_memory
from bison_pymc.common.progress import progress_bar
from ernm.network import Network

if TYPE_CHECKING:
    from ernm.models import Model

_PROPOSALS_AN_UPDATE = 2_000_000


@dataclass(frozen=True, eq=False)
class Simulation:
    """Draws from a model.

    Attributes
    ----------
    statistics : DataFrame
        A row for each draw, and a column for each statistic in formula order.
    network : Network
        The last draw.
    networks : list of Network
        Every draw, if they were asked for.
    """

    statistics: pd.DataFrame
    network: Network
    networks: list[Network]


def simulate(
    model: Model,
    theta: Any,
    draws: int,
    thin: int,
    burn: int,
    seed: Seed,
    networks: bool,
    progress: bool | None,
) -> Simulation:
    """Run one chain from the data; see `Model.simulate`."""
    draws, thin = whole_number("draws", draws, 1), whole_number("thin", thin, 1)
    require_at_most(draws, 10 * MAX_DRAWS, "simulated draws", "Raise thin instead.")
    each = 16 * len(model.columns) + networks * 16 * (len(model.network.ties) + model.network.n)
    require_memory(draws * each, f"{draws:,} simulated draws", "Ask for fewer.")
    chain = model.chain(theta, seed=seed)
    chain.run(whole_number("burn", burn, 0))
    batch = 1 if networks else max(1, _PROPOSALS_AN_UPDATE // thin)
    rows, kept = [], []
    with progress_bar("Simulating", draws, progress) as bar:
        for done in range(0, draws, batch):
            rows.append(chain.sample(min(batch, draws - done), thin))
            chain.check()
            kept += [chain.to_network()] if networks else []
            bar.update(len(rows[-1]))
    statistics = pd.DataFrame(np.vstack(rows), columns=model.columns)[model.formula_order]
    return Simulation(statistics.rename_axis("draw"), chain.to_network(), kept)
