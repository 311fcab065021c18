"""Clock time of imports, of a new process's first small fit, and of chains on one core and on two.

Run: python -m benchmarks.startup, on an idle machine. Each figure is the median of three runs.
"""

import subprocess
import sys
import time
from functools import partial
from statistics import median

import bison_pymc as bp
import ernm

SCRIPTS = {
    **{f"import {names}": f"import {names}" for names in ("pandas, numba", "bison_pymc", "ernm")},
    "load `bp.CountModel`": "from bison_pymc import CountModel",
    "load `ernm.ERNM`": "from ernm import ERNM",
    "exact edge fit": (
        "import bison_pymc as bp; dyads = bp.from_gbi(bp.datasets.southern_women()); "
        "bp.BinaryModel('events', dyads, edges=bp.Independent()).fit(seed=1).edges()"
    ),
    "hierarchical edge fit": (
        "import bison_pymc as bp; dyads = bp.from_gbi(bp.datasets.southern_women()); "
        "bp.BinaryModel('events', dyads).fit(seed=1).edges()"
    ),
    "ERGM posterior": (
        "import ernm, networkx; network = ernm.Network.from_networkx(networkx.karate_club_graph()); "
        "ernm.ERGM('edges + nodematch(club) + gwesp(0.25)', network).fit(seed=1).summary()"
    ),
}


def clock(work):
    """Run once for whatever must be compiled, and then time three runs."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return median(seconds[1:])


def models():
    club = ernm.Network.from_tables(*bp.datasets.karate_club())
    return {
        "counts, 120 nodes": partial(bp.simulate_study("count", 120, seed=1).model.fit, draws=1000),
        "directed counts, 40 nodes": partial(
            bp.simulate_study("count", 40, directed=True, seed=1).model.fit, draws=1000
        ),
        "ERGM of the karate club": partial(
            ernm.ERGM("edges + nodematch(club) + gwesp(0.25)", club).fit, draws=4000
        ),
    }


if __name__ == "__main__":
    print("| In a new process | Seconds |\n|---|--:|")
    for label, script in SCRIPTS.items():
        seconds = clock(partial(subprocess.run, [sys.executable, "-c", script], check=True))
        print(f"| {label} | {seconds:.2f} |", flush=True)
    print("\n| Four chains | One core | Two | Ratio |\n|---|--:|--:|--:|")
    for label, fit in models().items():
        one, two = (clock(partial(fit, seed=1, cores=cores)) for cores in (1, 2))
        print(f"| {label} | {one:.1f} | {two:.1f} | {one / two:.2f} |", flush=True)
