"""Marginal likelihoods, and the table that compares them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Evidence:
    """A log marginal likelihood.

    Attributes
    ----------
    value : float
        The estimate, in natural logarithms.
    error : float
        Its Monte Carlo standard error; 0 where it is exact.
    method : str
        How it was computed.
    """

    value: float
    error: float
    method: str

    def __repr__(self) -> str:
        return f"log evidence {self.value:.2f} ± {self.error:.2g} ({self.method})"


def evidence_table(evidence: Mapping[str, Evidence]) -> pd.DataFrame:
    """Rank models, best first, with log Bayes factors against the best and equal-prior probabilities."""
    table = pd.DataFrame(
        [(each.value, each.error) for each in evidence.values()],
        index=pd.Index(list(evidence), name="model"),
        columns=["log_evidence", "error"],
    ).sort_values("log_evidence", ascending=False)
    table.insert(0, "rank", range(len(table)))
    table["log_bayes_factor"] = table["log_evidence"] - table["log_evidence"].iloc[0]
    table["log_bayes_factor_error"] = np.hypot(table["error"], table["error"].iloc[0]) * (table["rank"] > 0)
    odds = np.exp(table["log_bayes_factor"])
    table["probability"] = odds / odds.sum()
    return table
