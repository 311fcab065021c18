"""Time every public operation on small and large inputs from fresh seeds.

Each runs in a process of its own. "cold" is its first call there, with whatever compiled code is on disk,
and "warm" a second call on other data. Preparing the input is not timed, but counts toward peak memory.
"""

import argparse
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile

PEERS = [["edges"], ["metrics"], ["reading"], ["ernm_fits", "proposal", "simulation", "posterior"]]


def output_of(*arguments):
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    from benchmarks.operations import OPERATIONS

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="time only the operations that match this")
    parser.add_argument("--sizes", nargs="+", default=["small", "large"], choices=["small", "large"])
    parser.add_argument("--empty-cache", action="store_true", help="start with nothing compiled")
    parser.add_argument("--no-peers", action="store_true", help="skip the comparisons with other tools")
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as cache:
        if options.empty_cache:
            os.environ |= {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        print(f"| CPU seconds | {' | '.join(f'{size}: cold | warm | peak GB' for size in options.sizes)} |")
        print("|---" + "|--:" * 3 * len(options.sizes) + "|")
        for name in filter(re.compile(options.pattern).search, OPERATIONS):
            runs = [
                ("-m", "benchmarks.operations", name, size, str(secrets.randbelow(10**6)))
                for size in options.sizes
            ]
            print(
                f"| {name} | {' | '.join(f'{x:.2f}' for run in runs for x in output_of(*run))} |", flush=True
            )
        for script, *parts in [] if options.pattern else [["startup"], *PEERS * (not options.no_peers)]:
            print(f"\nbenchmarks.{script}", flush=True)
            subprocess.run([sys.executable, "-m", f"benchmarks.{script}", *parts], check=True)


main()
