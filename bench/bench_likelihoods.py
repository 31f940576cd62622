"""Likelihoods that need not be convex, on 1M × 20 from a frame, beside a Poisson fit and peers.

fastmle, statsmodels and survreg compute standard errors. JAX does not, nor is its compiling timed.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from time import perf_counter

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit

import fastmle
from bench.interpreters import r_with
from bench.problems import synthetic
from bench.scoring import EQUAL_ACCURACY
from bench.timing import side_by_side
from tests.reference import with_ones

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")
COLUMNS = [f"x{j}" for j in range(20)]
TERMS = " + ".join(COLUMNS)
# From a tolerance to the log-likelihood that it reaches.
Peer = Callable[[float], float]


@pytest.fixture(scope="module")
def frame():
    X, rng = synthetic(1_000_000, len(COLUMNS)).X, np.random.default_rng(1)

    def eta(sd):
        values = X @ rng.standard_normal(len(COLUMNS))
        return values * sd / values.std()

    time, limit = np.exp(1 + eta(0.5)) * rng.weibull(1.5, len(X)), rng.exponential(6, len(X))
    mean = expit(eta(1))
    outcomes = {
        "count": rng.poisson(np.exp(eta(0.5))),
        "bought": eta(2) + rng.logistic(size=len(X)) > 0,
        "visits": rng.poisson(np.exp(0.7 + eta(0.5))) * (rng.random(len(X)) > expit(eta(1) - 0.7)),
        "size": eta(2) + np.exp(eta(0.5)) * rng.standard_normal(len(X)),
        "time": np.minimum(time, limit),
        "event": time < limit,
        "share": rng.beta(10 * mean, 10 * (1 - mean)).clip(1e-12, 1 - 1e-12),
    }
    return pd.DataFrame(dict(zip(COLUMNS, X.T, strict=True)) | outcomes).astype(float)


def logistic(y, eta, np=np):
    return y * eta - np.logaddexp(0, eta)


def with_jax(log_prob_in, A, y, n_predictors) -> Peer:
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    log_prob, data = log_prob_in(jax), (jax.numpy.asarray(A), jax.numpy.asarray(y))

    @jax.jit
    @jax.value_and_grad
    def loss(params, A, y):
        return -log_prob(y, *(A @ piece for piece in params.reshape(n_predictors, -1))).mean()

    def peer(tol):
        start, options = np.zeros(n_predictors * A.shape[1]), {"gtol": tol, "ftol": 0}
        found = optimize.minimize(loss, start, data, "L-BFGS-B", jac=True, options=options)
        return -found.fun * len(y)

    return peer


def jax_zero_inflated(jax):
    jnp = jax.numpy

    def log_prob(y, rate, zero):
        count = y * rate - jnp.exp(rate) - jax.scipy.special.gammaln(y + 1)
        return jnp.where(y == 0, jnp.logaddexp(zero, count), count) - jnp.logaddexp(0, zero)

    return log_prob


def jax_normal(jax):
    return lambda y, mean, log_scale: jax.scipy.stats.norm.logpdf(y, mean, jax.numpy.exp(log_scale))


def with_statsmodels(make) -> Peer:
    return lambda tol: make().fit(method="bfgs", gtol=tol, maxiter=1000, disp=False).llf


@contextmanager
def peers_of(name, frame) -> Iterator[dict[str, Peer]]:
    A = with_ones(frame[COLUMNS].to_numpy())
    if name == "own":
        yield {"JAX": with_jax(lambda jax: partial(logistic, np=jax.numpy), A, frame["bought"], 1)}
    elif name == "normal":
        yield {"JAX": with_jax(jax_normal, A, frame["size"], 2)}
    elif name == "zero-inflated-poisson":
        model = pytest.importorskip("statsmodels.api").ZeroInflatedPoisson
        yield {
            "JAX": with_jax(jax_zero_inflated, A, frame["visits"], 2),
            "statsmodels": with_statsmodels(partial(model, frame["visits"].to_numpy(), A, A)),
        }
    elif name == "beta":
        model = pytest.importorskip("statsmodels.othermod.betareg").BetaModel
        yield {"statsmodels": with_statsmodels(partial(model, frame["share"].to_numpy(), A))}
    else:
        with r_with("survival") as r:
            if r:
                for name, columns in {"X": COLUMNS, "time": "time", "event": "event"}.items():
                    r.assign(name, frame[columns].to_numpy())
            call = "survreg(Surv(time, event) ~ X, rel.tolerance={})$loglik[2]".format
            yield {"survreg": lambda tol: r.numbers(call(tol))[0]} if r else {}


PROBLEMS = {
    "own": ("A user's own logistic", "bought", None),
    "zero-inflated-poisson": ("Zero-inflated Poisson, all columns in both", "visits", "zero"),
    "normal": ("Normal, all columns in the scale too", "size", "log_scale"),
    "weibull": ("Censored Weibull", "Surv(time, event)", None),
    "beta": ("Beta", "share", None),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_likelihood(benchmark, name, frame):
    label, outcome, second = PROBLEMS[name]
    options = {
        "family": fastmle.Likelihood(logistic) if name == "own" else name,
        "predictors": {second: f"~ {TERMS}"} if second else None,
    }
    ours = partial(fastmle.fit, frame, f"{outcome} ~ {TERMS}", **options)
    best, peers = ours(tol=1e-15).loglik, {}

    def gap(loglik):
        return (best - loglik) / abs(best)

    # A peer takes seconds, so it is timed once, at the loosest tolerance that is accurate.
    with peers_of(name, frame) as found:
        for peer_name, peer in found.items():
            peer(1e3)  # This compiles, and takes no step.
            for tol in np.logspace(-2, -10, 9):
                start = perf_counter()
                peers[peer_name] = {"gap": gap(peer(tol)), "seconds": perf_counter() - start}
                if peers[peer_name]["gap"] <= EQUAL_ACCURACY:
                    break
            assert peers[peer_name]["gap"] > -1e-11
    poisson = partial(fastmle.fit, frame, f"count ~ {TERMS}", family="poisson")
    model = side_by_side(benchmark, ours, {"poisson": poisson}, 15)[0]
    benchmark.extra_info.update(label=label, peers=peers)
    assert model.converged
    assert abs(gap(model.loglik)) < EQUAL_ACCURACY


SCRIPT = """
import sys, time, numpy as np, fastmle
from scipy.special import gammaln

def zero_inflated(y, rate, zero):
    count = y * rate - np.exp(rate) - gammaln(y + 1)
    return np.where(y == 0, np.logaddexp(zero, count), count) - np.logaddexp(0, zero) + {constant}

rng = np.random.default_rng(0)
X, y = rng.normal(size=(1000, 3)), rng.poisson(3, 1000) * (rng.random(1000) < 0.7)
fastmle.fit(X, y, family="zero-inflated-poisson")
start = time.perf_counter()
assert fastmle.fit(X, y, family=fastmle.Likelihood(zero_inflated)).converged
print(time.perf_counter() - start)
"""


def test_compiling_a_likelihood(benchmark, tmp_path):
    """Another constant makes a graph that the cache has never seen."""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def first_fit(constant):
        command = [sys.executable, "-c", SCRIPT.format(constant=constant)]
        return float(subprocess.run(command, env=env, check=True, capture_output=True).stdout)

    constants, seconds = count(1), []

    def new_then_cached():
        constant = next(constants)
        seconds.append([first_fit(constant), first_fit(constant)])

    benchmark.pedantic(new_then_cached, rounds=5)
    benchmark.extra_info["new"], benchmark.extra_info["cached"] = np.median(seconds, axis=0)
