"""Scoring posteriors against the truth, and against each other."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bison_pymc.common.summaries import SUMMARY_COLUMNS, describe


def relative_rank_divergence(draws: np.ndarray, reference: np.ndarray) -> float:
    """Estimate the KL divergence of one sample's ranks within another from the uniform distribution.

    It equals the divergence of the first distribution from the second, so two unit normals whose means
    differ by d give d²/2. The ranks go into about √n bins, where n is the length of the shorter sample,
    which caps the estimate at log √n.
    """
    bins = max(2, round(np.sqrt(min(len(draws), len(reference)))))
    ordered = np.sort(reference)
    ranks = (ordered.searchsorted(draws, "left") + ordered.searchsorted(draws, "right")) / (2 * len(ordered))
    shares = np.histogram(ranks, bins, range=(0, 1))[0] / len(draws)
    shares = shares[shares > 0]
    # Chance alone makes a histogram of ranks uneven, by this much on average.
    chance = (len(shares) - 1) / 2 * (1 / len(draws) + 1 / len(reference))
    return max(0.0, float(shares @ np.log(shares * bins)) - chance)


def score(estimates: pd.DataFrame, truth: pd.Series, reference: str, prob: float) -> pd.DataFrame:
    """Score rows of ``replicate, model, term, draws``, giving one row for each model and term."""
    rows = estimates[estimates["draws"].map(len) > 0].copy()
    samples = [np.array(draws) for draws in rows["draws"]]
    rows[SUMMARY_COLUMNS] = np.reshape([describe(draws[:, None], prob) for draws in samples], (-1, 5))
    rows["truth"] = truth.loc[rows["term"]].to_numpy()
    rows["error"] = rows["mean"] - rows["truth"]
    rows["covered"] = rows["truth"].between(rows["lower"], rows["upper"]).where(rows["truth"].notna())
    rows["width"] = rows["upper"] - rows["lower"]
    keys = list(zip(rows["replicate"], rows["term"], strict=True))
    standards = {
        key: draws for key, draws, m in zip(keys, samples, rows["model"], strict=True) if m == reference
    }
    rows["kl"] = [
        relative_rank_divergence(draws, standards[key]) if key in standards else np.nan
        for key, draws in zip(keys, samples, strict=True)
    ]
    table = rows.groupby(["model", "term"]).agg(
        mean=("mean", "mean"),
        bias=("error", "mean"),
        rmse=("error", lambda errors: np.sqrt((errors**2).mean())),
        coverage=("covered", lambda covered: covered.astype(float).mean()),
        width=("width", "mean"),
        kl=("kl", "mean"),
        replicates=("mean", "size"),
    )
    index = pd.MultiIndex.from_product([estimates["model"].unique(), truth.index], names=["model", "term"])
    table = table.reindex(index)
    table.insert(0, "truth", truth.loc[index.get_level_values("term")].to_numpy())
    return table.assign(replicates=table["replicates"].fillna(0).astype(int))
