"""Panels with three absorbed factors and clustered errors, beside fixest and pyfixest."""

import time
from functools import partial
from importlib.util import find_spec

import numba
import numpy as np
import pytest

import fastmle
from bench.interpreters import r_with
from bench.problems import panel
from bench.timing import extra_memory, side_by_side

pytestmark = pytest.mark.filterwarnings("ignore:::(pyfixest|formulaic)", "ignore::UserWarning")
FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 | worker + firm + year"
PANELS = {
    "linear; everyone moves each year": ("linear", 1.0),
    "linear; 5% move": ("linear", 0.05),
    "linear; 5% move, to a near firm on a ring": ("linear", 0.05, True),
    "Poisson; 20% move": ("poisson", 0.2),
    "logistic; 20% move": ("logistic", 0.2),
}


def pyfixest_peers(table, family, is_ring):
    import pyfixest as pf

    call = {"linear": pf.feols, "poisson": pf.fepois}.get(family, partial(pf.feglm, family="logit"))
    options = {"vcov": {"CRV1": "firm"}, "copy_data": False, "store_data": False, "lean": True}
    demeaners = {"LSMR": pf.LsmrDemeaner()} | ({} if is_ring else {"MAP": pf.MapDemeaner()})
    return {
        f"pyfixest {name}": lambda demeaner=demeaner: (
            call(FORMULA, table, demeaner=demeaner, **options).coef().to_numpy()
        )
        for name, demeaner in demeaners.items()
    }


def fixest_peer(r, table, family):
    for name in table:
        r.assign(name, table[name].to_numpy())
    r.numbers(
        f"d <- data.frame({', '.join(table)}); setFixest_nthreads({numba.get_num_threads()}); 0"
    )
    call = {"linear": "feols(", "poisson": "fepois("}.get(family, "feglm(family = 'logit', ")
    return partial(r.numbers, f"coef({call}{FORMULA}, d, cluster = ~firm, notes = FALSE))")


def seconds(peer):
    start = time.perf_counter()
    try:
        peer()
    except ValueError:  # It gave up before it converged.
        return np.inf
    return time.perf_counter() - start


@pytest.mark.parametrize("label", PANELS)
def test_absorbed(benchmark, label):
    table, family, is_ring = panel(*PANELS[label]), PANELS[label][0], "ring" in label
    ours = partial(fastmle.fit, table, FORMULA, family=family, cluster="firm")
    with r_with("fixest") as r:
        # On the ring, alternating projections take over ten times as long as LSMR.
        peers = pyfixest_peers(table, family, is_ring) if find_spec("pyfixest") else {}
        if r and not (is_ring and peers):
            peers["fixest"] = fixest_peer(r, table, family)
        if not peers:
            pytest.skip("Neither pyfixest nor R's fixest is installed")
        name = min(peers, key=lambda name: seconds(peers[name]))
        model, results = side_by_side(benchmark, ours, {name: peers[name]}, 3)
    distance = np.abs((results[name] - model.params) / model.stderr).max()
    memory = extra_memory(ours) / table.memory_usage().sum()
    benchmark.extra_info.update(label=label, gaps={name: distance}, memory=memory)
    assert model.converged
    assert distance < 0.01


def test_ten_times_the_panel(benchmark):
    large, small = (
        partial(
            fastmle.fit, panel("linear", 0.05, n_rows=n), FORMULA, family="linear", cluster="firm"
        )
        for n in (20_000_000, 2_000_000)
    )
    benchmark.extra_info["label"] = "a linear panel of 20M rows where 5% move, against 2M"
    assert side_by_side(benchmark, large, {"a tenth": small}, 3)[0].converged
