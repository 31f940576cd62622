"""Fits on worker processes. tests/data/test_every_source.py has the rest, on local threads."""

import json
import os
import signal
import socket
from contextlib import contextmanager
from unittest.mock import patch

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal

from fastmle import InputError, Likelihood, LogisticRegression, fit
from fastmle.cli import main
from fastmle.data.sources.dask.graph import Parts
from tests.densities import Sample
from tests.reference import assert_same_fit, simulate
from tests.sources import PREDICTORS, TABLES, table

# Dask's advice on how these tests hold their data, and switch schedulers.
pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph", "ignore:Running on a single")
COLUMNS = {"columns": PREDICTORS, "categorical": ["month"]}


@contextmanager
def workers(n_workers, **options):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **local, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    fit([[0], [1], [3]], [0, 1, 1], family="linear")  # So that the workers find it in the cache.
    with workers(2) as client:
        yield client


@pytest.fixture(scope="module")
def tall():
    return simulate("logistic", 400_000, 16, np.random.default_rng(0))


def chunked(*arrays, n_chunks=10):
    return [da.from_array(a, (len(a) // n_chunks, *a.shape[1:])) for a in arrays]


def spread(*arrays, n_chunks=10):
    """Held by the workers, which can make them again."""
    held = dask.persist(*(a.map_blocks(np.copy) for a in chunked(*arrays, n_chunks=n_chunks)))
    wait(held)
    return held


def assert_identical(model, other):
    assert_array_equal(model.params, other.params)
    assert (model.loglik, model.n_passes) == (other.loglik, other.n_passes)


@pytest.mark.parametrize(
    "options",
    [
        {
            "family": "logistic",
            "weights": "w",
            "weight_type": "frequency",
            "offset": "shift",
            "cov": "hc3",
        },
        {"family": "linear", "cluster": "group"},
        {"family": "multinomial", "weights": "w", "weight_type": "sampling"},
        {"family": "poisson", "l1": 0.01, "l2": 0.01, "standardize": True},
        {"family": "logistic", "l2": 0.01, "solver": "newton-cg"},
    ],
    ids=str,
)
def test_workers_give_the_fit_of_local_threads_and_of_memory(client, options):
    frame = table(options["family"], 3000)
    X = TABLES["Dask frame with unknown categories"](frame, None)
    model, expected = (fit(data, "y", **COLUMNS, **options) for data in (X, frame))
    assert_allclose(model.params, expected.params, rtol=1e-6, atol=1e-8)
    if "l2" not in options:
        assert_allclose(model.stderr, expected.stderr, rtol=1e-6)
    with dask.config.set(scheduler="threads"):
        assert_identical(model, fit(X, "y", **COLUMNS, **options))


def test_the_number_of_workers_changes_no_bit(client, tall):
    X, y = chunked(*tall)
    model = fit(X, y, family="logistic")
    assert_same_fit(model, fit(*tall, family="logistic"), 1e-3)
    with workers(1):
        assert_identical(model, fit(X, y, family="logistic"))
    for scheduler in "sync", "threads":
        with dask.config.set(scheduler=scheduler):
            assert_identical(model, fit(X, y, family="logistic"))


def test_a_fit_takes_few_rounds_and_moves_only_sums_and_its_subsample(client, tall):
    def sent():
        return sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()
        )

    (X, y), marks = spread(*tall), []
    marks.append(sent())
    with patch.object(Parts, "total", autospec=True, side_effect=Parts.total) as rounds:
        fit(X, y, family="logistic", callback=lambda _: marks.append(sent()))
    assert rounds.call_count <= 6
    # The subsample is an eighth of X. A busy scheduler may send it to both workers.
    assert X.nbytes / 10 < marks[1] - marks[0] < X.nbytes / 3.9
    assert marks[-1] - marks[1] < 200_000


def test_workers_start_no_threads_of_their_own(client, tall):
    def has_started_threads():
        from numba.np.ufunc import parallel

        return parallel._is_initialized

    X, y = chunked(*tall, n_chunks=2)
    fit(X, y, family="logistic").predict(X).compute()
    assert [*client.run(has_started_threads).values()] == [False, False]


def test_sgd_draws_each_batch_from_every_partition(client, tall):
    order = np.argsort(tall[1], kind="stable")  # So no partition but one has both labels.
    model = fit(
        *spread(tall[0][order], tall[1][order], n_chunks=4), family="logistic", solver="sgd"
    )
    assert model.converged
    assert model.loglik == pytest.approx(fit(*tall, family="logistic").loglik, rel=5e-5)


@pytest.mark.parametrize("rows", [[123_456], slice(120_000, 160_000)], ids=["one", "sampled"])
def test_a_nan_names_its_partition_and_column(client, tall, rows):
    X = tall[0].copy()
    X[rows, 5] = np.nan
    with pytest.raises(InputError, match=r"Partition 3: X at row (3456|0), column 5 is NaN"):
        fit(*chunked(X, tall[1]), family="logistic")


def test_predictions_are_lazy(client):
    frame = table("logistic", 900)
    frame["y"] = np.where(frame["y"], "yes", "no")
    model = fit(frame, "y", family="logistic", offset="shift", **COLUMNS)
    X = dd.from_pandas(frame, npartitions=3)
    for method in model.predict, model.predict_proba, model.linear_predictor, model.interval:
        assert_array_equal(method(X).compute(), method(frame))
    assert_allclose(model.log_prob(X, "y").compute(), model.log_prob(frame, "y"))
    draws = model.sample(X, random_state=1)
    assert_array_equal(draws.compute(), draws.compute())
    assert {*draws.compute()} == {"yes", "no"}

    X = dd.from_pandas(frame.assign(colour=["pink", *frame["colour"][1:]]), npartitions=3)
    pending = model.predict(X)
    with pytest.raises(InputError, match=r"Partition 0: .*'pink'"):
        pending.compute()
    assert np.isnan(model.linear_predictor(X, unseen="nan").compute()).sum() == 1


def test_vectors_may_be_cut_differently_or_be_in_memory(client, rng):
    X, y = simulate("logistic", 1000, 3, rng)
    weights = np.repeat([0, 1, 2, 0], 250)  # Whole partitions have no weight.
    expected = fit(X, y, family="logistic", weights=weights, weight_type="frequency")
    model = fit(
        *chunked(X),
        da.from_array(y, 333),
        family="logistic",
        weights=weights,
        weight_type="frequency",
    )
    assert_same_fit(model, expected)
    assert_allclose(LogisticRegression().fit(*chunked(X, y), weights).coef_[0], expected.coef)
    with pytest.raises(InputError, match="999"):
        fit(*chunked(X), da.from_array(y[1:], 100), family="logistic")


def test_the_command_fits_parquet_files_on_the_cluster(client, tmp_path, capsys):
    frame = table("logistic", 2000)
    frame.to_parquet(tmp_path / "data", partition_cols=["colour"], row_group_size=300)
    command = ["fit", str(tmp_path / "data"), "--target", "y", "--family", "logistic", "--json"]
    command += ["--columns", "a,colour,month", "--scheduler", client.scheduler.address]
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert main(command) == 0
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
    expected = fit(frame, "y", family="logistic", columns=["a", "colour", "month"])
    assert_allclose(json.loads(capsys.readouterr().out)["params"], expected.params, rtol=1e-7)

    frame.to_csv(tmp_path / "data.csv")
    assert main(["fit", str(tmp_path / "data.csv"), *command[2:]]) == 2
    assert "Parquet" in capsys.readouterr().err


def test_the_command_explains_a_scheduler_that_does_not_answer(tmp_path, capsys):
    table("logistic", 100).to_parquet(path := tmp_path / "data.parquet")
    with socket.socket() as mute, dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
        mute.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*mute.getsockname())
        flags = ["--target", "y", "--family", "logistic", "--scheduler", address]
        assert main(["fit", str(path), *flags]) == 2
    assert "No Dask scheduler answers" in capsys.readouterr().err


@pytest.mark.parametrize("is_cold", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_worker_is_killed_in_mid_fit(is_cold, tall, tmp_path):
    """With a cold cache, the workers also compile at the same time."""
    options = {"family": "logistic", "tol": 1e-20}
    with dask.config.set(scheduler="threads"):
        expected = fit(*chunked(*tall), **options)
    with workers(2, env={"NUMBA_CACHE_DIR": str(tmp_path)} if is_cold else {}) as client:
        X, y = spread(*tall)
        victims = [*client.run(os.getpid).values()][:1]

        def kill(_):
            while victims:
                os.kill(victims.pop(), signal.SIGKILL)

        model = fit(X, y, callback=kill, **options)
        assert not victims
        assert model.n_iter > 2  # So a whole round came after the first callback.
        assert_identical(model, expected)
        assert any(tmp_path.rglob("*.nbc")) == is_cold
        client.restart()  # These load what the first two both wrote.
        assert_identical(fit(*chunked(*tall), **options), expected)


def test_a_likelihood_of_ones_own_reaches_the_workers_as_a_graph(client, rng):
    def log_prob(y, mean, log_scale, *, event):
        z = (np.log(y) - mean) * np.exp(-log_scale)
        return event * (z - log_scale - np.log(y)) - np.exp(z)

    frame = Sample("weibull", 3000, rng).frame.assign(event=rng.random(3000) < 0.7)
    parts, options = dd.from_pandas(frame, 3), {"predictors": {"log_scale": "~ z"}, "cov": "hc1"}
    here = fit(frame, "Surv(y, event) ~ x + g", family="weibull", **options)
    for outcome, family in ("Surv(y, event)", "weibull"), ("y", Likelihood(log_prob)):
        there = fit(parts, f"{outcome} ~ x + g", family=family, **options)
        assert_allclose([there.params, there.stderr], [here.params, here.stderr], rtol=1e-6)
        assert_allclose(there.log_prob(parts).compute(), here.log_prob(frame), rtol=1e-6)
