"""Regressions on real data, from the files, with their CPU seconds on a first and a second run.

python -m benchmarks.regression [NAME ...]
"""

import sys
import time
from pathlib import Path

import bison_pymc as bp

ANIMALS = Path(__file__).resolve().parents[2] / "shared/data/animals"


def paper():
    folder = ANIMALS / "paper_example"
    edges = bp.Independent(bp.Prior("Normal", mu=0, sigma=1))
    model = bp.CountModel(
        "events ~ (1|location)", folder / "observations.csv", nodes=folder / "individuals.csv", edges=edges
    )
    return bp.NodalRegression("eigenvector ~ treated", model, propagation="two_stage", standardize=True)


def great_tits():
    folder = ANIMALS / "wytham_tits"
    model = bp.BinaryModel(
        "together", folder / "great_tit_dyads.csv", effort="either", nodes=folder / "individuals.csv"
    )
    return bp.NodalRegression("strength ~ sex", model, missing="impute")


def wytham():
    folder = ANIMALS / "wytham_tits"
    model = bp.BinaryModel("events", bp.from_gbi(folder / "gbi.csv"), nodes=folder / "individuals.csv")
    return bp.NodalRegression("strength ~ species", model)


def whales():
    folder = ANIMALS / "killer_whales"
    model = bp.CountModel(
        "contacts", folder / "dyads.csv", effort="effort_s", nodes=folder / "individuals.csv"
    )
    return bp.DyadicRegression("weight ~ kinship + same(sex) + absdiff(age)", model)


def kangaroos():
    folder = ANIMALS / "kangaroos"
    dyads = bp.from_groups(folder / "sightings.csv", by="year")
    model = bp.BinaryModel("events", dyads, group="year", nodes=folder / "individual_years.csv")
    return bp.NodalRegression("young_weaned ~ eigenvector + C(year) + (1|id)", model, family="bernoulli")


def baboons():
    folder = ANIMALS / "guinea_baboons"
    options = {"dyad": ("actor", "receiver"), "effort": "exposure", "directed": True}
    model = bp.CountModel("grooming", folder / "dyads.csv", nodes=folder / "individuals.csv", **options)
    return bp.DyadicRegression("weight ~ sender(sex) + receiver(sex) + absdiff(age)", model)


def main():
    analyses = {each.__name__: each for each in (great_tits, paper, wytham, whales, kangaroos, baboons)}
    for name in sys.argv[1:] or analyses:
        seconds = []
        for seed in (1, 2):
            start = time.process_time()
            fit = analyses[name]().fit(seed=seed, progress=False)
            seconds.append(time.process_time() - start)
        print(f"\n{name}: {seconds[0]:.1f} CPU s at first, {seconds[1]:.1f} s again\n{fit}", flush=True)


if __name__ == "__main__":
    main()
