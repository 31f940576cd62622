"""`fit`: check the options, open the data, solve, and build the Model."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np

from fastmle.data.readers.paths import is_path
from fastmle.data.sources.dask import SharedFiles, is_dask
from fastmle.data.sources.opened import open_data
from fastmle.data.sources.row_summary import RowSummary
from fastmle.data.terms.roles import Role
from fastmle.data.terms.selection import DataOptions
from fastmle.errors import InputError
from fastmle.families import FAMILIES
from fastmle.fitting.options import Options
from fastmle.fitting.problem import build_problem
from fastmle.fitting.result import build_model
from fastmle.fitting.solve import fit_null, solve
from fastmle.fitting.start import read_start
from fastmle.model import Model, load
from fastmle.passes.blas import single_threaded_blas
from fastmle.passes.threads import thread_limit
from fastmle.support.checks import as_seed, require_choice
from fastmle.support.history import Iteration
from fastmle.support.progress import Progress


def fit(
    X: Any,
    y: Any,
    *,
    family: str,
    positive: Any = None,
    columns: Any = None,
    categorical: Any = None,
    reference: Mapping[Any, Any] | None = None,
    missing: str = "raise",
    weights: Any = None,
    weight_type: str = "frequency",
    offset: Any = None,
    fit_intercept: bool = True,
    l1: float = 0.0,
    l2: float = 0.0,
    standardize: bool = False,
    solver: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    start: Any = None,
    random_state: Any = 0,
    cov: str | None = "auto",
    cluster: Any = None,
    n_threads: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Iteration], object] | None = None,
) -> Model:
    """Fit p(y | x) by maximum likelihood. X is read in place and never modified.

    The objective is deviance / (2 * sum of weights) + l1 * |coef|_1 + l2 / 2 * |coef|^2.

    Args:
        X: An array, memmap or sparse matrix; a pandas, Polars or Arrow table; a path, glob,
            list of files or `Csv`; or a Dask array or data frame. With names, y, weights, offset
            and cluster may be names too.
        y: Two labels or proportions; numbers; any labels; or counts, as the family needs.
        family: "logistic", "linear", "multinomial" or "poisson".
        positive: The label whose probability is modelled. By default the later in sort order.
        columns: The predictors. By default, every column with no other role.
        categorical: Numeric columns to treat as categories.
        reference: The reference level of any categories, by column.
        missing: "raise", or "drop" to leave out incomplete rows and count them.
        weights: One for each row. A row of weight 0 is absent.
        weight_type: "frequency" (copies of the row), "precision" (as in R) or "sampling".
        offset: Added to each row's linear predictor.
        fit_intercept: Whether there is an intercept. It is never penalised.
        l1: The strength of a lasso penalty, which sets coefficients to exactly 0.
        l2: The strength of a ridge penalty.
        standardize: Whether to penalise each coefficient times its column's standard deviation.
        solver: "newton", "newton-cg" or "sgd". "auto" takes the second past 2,000 parameters.
        tol: How far above its optimum the objective may stay, relatively.
        max_iter: The most Newton steps on all the rows, or epochs of SGD.
        start: A vector like `params`, or a Model or its path, matched by name.
        random_state: Seeds the subsamples and the batches.
        cov: "classical", "hc0", "hc1", "hc3", "auto", or None to skip standard errors.
        cluster: A label for each row, for clustered standard errors.
        n_threads: The most threads to use. It never changes the result.
        progress: Whether to show a bar. By default, after two seconds on a terminal.
        callback: Called once an iteration with that row of `history`.

    Raises:
        InputError: With the cause, the place and the remedy.
    """
    options = Options(
        family, weight_type, fit_intercept, l1, l2, standardize, solver, tol, max_iter, cov,
        cluster is not None, n_threads, callback,
    )  # fmt: skip
    require_choice("missing", missing, ("raise", "drop"))
    given = {
        "positive": positive is not None,
        "offset": offset is not None,
        'cov="hc3"': cov == "hc3",
    }
    for name, remedy in FAMILIES[family].refuses.items():
        if given[name]:
            raise InputError(f"A {family} model cannot take {name}. {remedy}, so leave it out.")
    if y is None:
        raise InputError("y is None. Pass the outcomes, or the name of their column.")
    if not isinstance(reference, Mapping | None):
        raise InputError("`reference` must map columns to levels, such as {'carrier': 'UA'}.")
    vectors = {
        role: values
        for role, values in zip(Role, (y, weights, offset, cluster), strict=True)
        if values is not None
    }
    meaning = DataOptions(
        vectors,
        columns,
        categorical,
        reference,
        missing == "drop",
        FAMILIES[family].has_labels,
        fit_intercept,
        options.penalised,
    )
    seed, start = as_seed(random_state), load(start) if is_path(start) else start

    with ExitStack() as stack:
        bar = stack.enter_context(closing(Progress(progress)))
        stack.enter_context(np.errstate(all="ignore"))  # Non-finite sums are traced to their cause.
        stack.enter_context(thread_limit(n_threads))
        stack.enter_context(single_threaded_blas())
        summary = partial(RowSummary.of, FAMILIES[family].tally, weight_type)
        data: Any
        if is_partitioned := is_dask(X) or isinstance(X, SharedFiles):
            from fastmle.data.sources.dask.open import PartitionedData

            seed = np.random.default_rng(seed)
            data = PartitionedData(X, meaning, summary, seed)
        else:
            data = open_data(X, meaning, stack, bar.reading)
        try:
            found = data.summary if is_partitioned else summary(data.source)
            problem = build_problem(data, found, positive, options)
        except InputError as error:
            if not data.n_dropped or "at row" not in str(error):
                raise
            raise InputError(
                f"{error} (Rows are counted without the {data.n_dropped:,} dropped.)"
            ) from None
        problem.objective.source.meter.on_read = lambda n_read: bar.fitting(n_read / found.n_rows)
        start, null = read_start(start, problem), fit_null(problem)
        cov, why_no_cov = problem.options.covariance(problem.objective.size)
        solution = solve(problem, null, cov, start, seed)
        model, concerns = build_model(problem, solution, null.value, cov, why_no_cov)
    for concern in concerns:
        warnings.warn(concern, stacklevel=2)
    return model
