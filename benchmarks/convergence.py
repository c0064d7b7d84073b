"""Joint REML on many simulated sets, against a general optimiser on the dense definition."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import gpkit

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from joint_cases import random_case
from reference import joint_reml

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=200)
    outcomes, excess, iterations = Counter(), [], []
    for seed in range(parser.parse_args().sets):
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            _, options, case = random_case(Path(folder), seed)
            try:
                (fit,) = gpkit.fit(**options, threads=1).summary["fits"]
            except gpkit.GpkitError as error:
                outcomes["failed"] += 1
                print(f"Set {seed}: {error}", flush=True)
                continue
            outcomes[fit["status"]] += 1
            iterations.append(fit["iterations"])
            excess.append(fit["minus2logl"] - joint_reml(case.y, case.x, case.terms, case.masks)[0])
            if excess[-1] > 1e-3:
                print(f"Set {seed}: -2 log L is {excess[-1]:.4f} above the optimiser's.", flush=True)
    print(f"{dict(outcomes)}; iterations: median {np.median(iterations):.0f}, most {max(iterations)}.")
    better, worse = (np.array(excess) < -1e-3).sum(), (np.array(excess) > 1e-3).sum()
    print(f"-2 log L by over 0.001: better in {better}, worse in {worse}. The worst is {max(excess):+.1e}.")
    sys.exit(bool(worse or outcomes["failed"]))
