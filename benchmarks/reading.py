"""Time the readers from file to dyads, each in a process of its own: python -m benchmarks.reading"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from bison_pymc import data

ANIMALS = 1_000
NAMES = np.array([f"a{number}" for number in range(ANIMALS)])


def sightings(count, rng):
    sizes = 1 + rng.geometric(1 / 9, count)
    flock = np.repeat(np.arange(count), sizes)[:count]
    position = np.arange(count) - np.searchsorted(flock, flock)
    # Steps of a stride that shares no factor with the number of animals never repeat one in a flock.
    node = (
        rng.integers(ANIMALS, size=count)[flock] + position * rng.choice([3, 7, 11, 13], count)[flock]
    ) % ANIMALS
    return pd.DataFrame({"flock": flock, "day": flock * 365 // (flock[-1] + 1), "id": NAMES[node]})


def write_inputs(folder, count):
    rng = np.random.default_rng(count)
    seen = sightings(count, rng)
    seen.to_csv(folder / "long.csv", index=False)
    marks = np.zeros((seen.flock.max() + 1, ANIMALS), np.int8)
    marks[seen.flock, pd.Index(NAMES).get_indexer(seen.id)] = 1
    np.save(folder / "gbi.npy", marks)
    pd.DataFrame(marks[:10_000], columns=NAMES).to_csv(folder / "gbi.csv")
    actor = rng.integers(ANIMALS, size=count)
    receiver = (actor + rng.integers(1, ANIMALS, count)) % ANIMALS
    pd.DataFrame({"actor": NAMES[actor], "receiver": NAMES[receiver]}).to_csv(folder / "log.csv", index=False)
    pd.DataFrame(rng.poisson(1, (ANIMALS, ANIMALS)), NAMES, NAMES).to_csv(folder / "matrix.csv")


def self_join(path):
    """The usual pandas recipe, which counts events only."""
    seen = pd.read_csv(path)
    pairs = seen.merge(seen, on="flock")
    return pairs[pairs.id_x < pairs.id_y].groupby(["id_x", "id_y"]).size()


CASES = {
    "from_groups, CSV": lambda folder: data.from_groups(folder / "long.csv"),
    "from_groups, CSV, 365 periods": lambda folder: data.from_groups(folder / "long.csv", period="day"),
    "pandas self-join, CSV": lambda folder: self_join(folder / "long.csv"),
    "from_gbi, array": lambda folder: data.from_gbi(np.load(folder / "gbi.npy")),
    "from_events, CSV": lambda folder: data.from_events(folder / "log.csv", effort=1),
    "from_gbi, CSV of 10,000 rows": lambda folder: data.from_gbi(folder / "gbi.csv"),
    "from_matrix, CSV": lambda folder: data.from_matrix(folder / "matrix.csv", 1, directed=True),
}


def measure(case, folder):
    start = time.process_time()
    CASES[case](folder)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for count, cases in ((100_000, list(CASES)), (1_000_000, list(CASES)[:5])):
            with tempfile.TemporaryDirectory() as name:
                pool.submit(write_inputs, Path(name), count).result()
                for case in cases:
                    seconds, peak = pool.submit(measure, case, Path(name)).result()
                    print(f"{count:>9,} records  {case:<32}{seconds:6.2f} CPU s {peak:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
