"""Find each peer's loosest tolerance that reaches equal accuracy, and so the peers worth timing.

Some solvers would run for an hour, so each is tried in a process that can be stopped. The outcome
is kept in .benchmarks/ for the same data, processor and peer versions. It only picks the
contenders: every published time is measured afresh, beside fastmle's.
"""

import hashlib
import json
import multiprocessing
import time
import warnings
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from llvmlite.binding import get_host_cpu_name

from bench.peers import PACKAGES, PEERS, installed
from bench.problems import Problem
from bench.scoring import EQUAL_ACCURACY, gap, optimum

TOLERANCES = [10.0**-k for k in range(2, 13)]
# A peer this much slower than the best in the screening cannot win through noise.
MARGIN = 1.4
_MOST_CONTENDERS = 2


def _try_tolerances(folder: str, blank: Problem, peer: str, best: float, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    problem = replace(blank, X=np.load(f"{folder}/X.npy"), y=np.load(f"{folder}/y.npy"))
    fit = PEERS[problem.kind][peer]
    stride = max(1, len(problem.y) // 2000)
    try:
        fit(
            replace(problem, X=problem.X[::stride].copy(order="K"), y=problem.y[::stride].copy()),
            0.1,
        )
    except ImportError:
        return
    except (np.linalg.LinAlgError, ValueError):
        pass  # This only warms up imports, and so few rows may be singular.
    for tol in TOLERANCES:
        pipe.send("started")
        start = time.perf_counter()
        params = fit(problem, tol)
        pipe.send(time.perf_counter() - start)
        pipe.send(gap(problem, params, best))


def _screen(folder: str, blank: Problem, peer: str, best: float, limit: float) -> dict:
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=_try_tolerances, args=(folder, blank, peer, best, theirs))
    process.start()
    theirs.close()
    try:
        for tol in TOLERANCES:
            pipe.recv()
            if not pipe.poll(limit):
                return {"outcome": f"over {limit:.1f} s at tolerance {tol:g}"}
            seconds, found = pipe.recv(), pipe.recv()
            if found <= EQUAL_ACCURACY:
                return {"outcome": "accurate", "tol": tol, "seconds": seconds}
        return {"outcome": f"stops {found:.1e} above the optimum"}
    except EOFError:
        return {"outcome": "not installed, or raised an error"}
    finally:
        process.kill()
        process.join()


def screen(problem: Problem) -> dict:
    """The optimum of `problem`, and every peer's outcome."""
    used = [name for name in PACKAGES if problem.l1 or name != "skglm"]
    identity = [get_host_cpu_name(), problem.X.shape, problem.X.strides, [*PEERS[problem.kind]]]
    identity += [problem.X[-1].tolist(), problem.y[-99:].tolist(), [*map(installed, used)]]
    path = Path(".benchmarks/screening", hashlib.sha256(repr(identity).encode()).hexdigest()[:16])
    if path.exists():
        return json.loads(path.read_text())

    best, limit, outcomes = optimum(problem), 60.0, {}
    with TemporaryDirectory() as folder:
        np.save(f"{folder}/X.npy", problem.X)
        np.save(f"{folder}/y.npy", problem.y)
        for peer in PEERS[problem.kind]:
            outcomes[peer] = _screen(folder, problem.head(0), peer, best, limit)
            limit = min(limit, 0.2 + MARGIN * outcomes[peer].get("seconds", np.inf))
    result = {"optimum": best, "peers": outcomes}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result, indent=1))
    return result


def contenders(screening: dict) -> dict[str, float]:
    """The peers that might be the fastest, each with its tolerance."""
    accurate = {name: found for name, found in screening["peers"].items() if "tol" in found}
    ranked = sorted(accurate, key=lambda name: accurate[name]["seconds"])[:_MOST_CONTENDERS]
    close = (n for n in ranked if accurate[n]["seconds"] <= MARGIN * accurate[ranked[0]]["seconds"])
    return {name: accurate[name]["tol"] for name in close}
