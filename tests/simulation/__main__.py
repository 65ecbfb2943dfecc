"""python -m tests.simulation [--seeds 10000] [--first 0] [--jobs N]"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.simulation.cloud import Store
from tests.simulation.world import run_seed

_SEEDS_IN_A_JOB = 100


def run_seeds(seeds):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        for seed in seeds:
            run_seed(seed, store)
    return len(seeds)


def main():
    parser = argparse.ArgumentParser(description="Run the protocol's simulation.")
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    flags = parser.parse_args()
    seeds = range(flags.first, flags.first + flags.seeds)
    jobs = [seeds[at : at + _SEEDS_IN_A_JOB] for at in range(0, len(seeds), _SEEDS_IN_A_JOB)]
    started, passed = time.monotonic(), 0
    with ProcessPoolExecutor(flags.jobs) as pool:
        for count in pool.map(run_seeds, jobs):
            passed += count
            print(f"{passed} seeds passed in {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
