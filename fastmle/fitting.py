"""`fit`: check the options, open the data, solve, and build the Model."""

import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastmle.blas import single_threaded_blas
from fastmle.data.arrays import as_array, as_numbers
from fastmle.data.gathering import Role
from fastmle.data.labels import match_label
from fastmle.data.opening import open_data
from fastmle.data.partitions import SharedFiles, is_dask
from fastmle.data.paths import is_path
from fastmle.data.selection import DataOptions
from fastmle.data.survey import Survey
from fastmle.details import Details
from fastmle.errors import (
    AliasedColumnWarning,
    ConvergenceWarning,
    InputError,
    SeparationWarning,
    listing,
)
from fastmle.families import FAMILIES
from fastmle.inference.covariance import classical_root, robust_root
from fastmle.inference.uncertainty import Uncertainty
from fastmle.kernels.parallel import thread_limit
from fastmle.model import Model, load
from fastmle.options import Options, generator, require_choice
from fastmle.penalty import Penalty
from fastmle.problem import Problem, pose
from fastmle.progress import Progress
from fastmle.solvers.metric import Metric
from fastmle.solvers.trace import Iteration, Outcome, Stop
from fastmle.solving import fit_null, solve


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
    rng, start = generator(random_state), load(start) if is_path(start) else start

    with ExitStack() as stack:
        bar = stack.enter_context(closing(Progress(progress)))
        stack.enter_context(np.errstate(all="ignore"))  # Non-finite sums are traced to their cause.
        stack.enter_context(thread_limit(n_threads))
        stack.enter_context(single_threaded_blas())
        survey = partial(Survey.of, FAMILIES[family].tally, weight_type)
        data: Any
        if is_partitioned := is_dask(X) or isinstance(X, SharedFiles):
            from fastmle.data.partitions.opening import PartitionedData

            data = PartitionedData(X, meaning, survey, rng)
        else:
            data = open_data(X, meaning, stack, bar.reading)
        try:
            found = data.survey if is_partitioned else survey(data.source)
            problem = pose(data, found, positive, options)
        except InputError as error:
            if not data.n_dropped or "at row" not in str(error):
                raise
            raise InputError(
                f"{error} (Rows are counted without the {data.n_dropped:,} dropped.)"
            ) from None
        problem.objective.source.meter.on_read = lambda n_read: bar.fitting(n_read / found.n_rows)
        model, concerns = _fit(problem, _read_start(start, problem), rng)
    for concern in concerns:
        warnings.warn(concern, stacklevel=2)
    return model


def _read_start(start: Any, problem: Problem) -> np.ndarray | None:
    if start is None:
        return None
    names, places, coordinates = problem.names, problem.places, problem.objective.coordinates
    shape = places.shape if len(places) > 1 else places.shape[1:]
    if isinstance(start, Model):
        start = _matched(start, problem).reshape(shape)
    params = as_numbers(as_array(start, "start"), "start").astype(np.float64)
    if params.shape != shape or not np.isfinite(params).all():
        rows = f"{len(places)} rows, one for each class, of " * (len(places) > 1)
        raise InputError(
            f"start has shape {params.shape}, and must be {rows}{len(names)} finite numbers: "
            f"one for each of {listing(names, 3)}."
        )
    full = np.zeros(coordinates.size)
    full[places] = params
    return coordinates.from_centred(coordinates.against_reference(coordinates.centre(full)))


def _matched(start: Model, problem: Problem) -> np.ndarray:
    """A model's parameters by class and name, with 0 for those that it lacks."""
    params, rows = np.zeros(problem.places.shape), np.atleast_2d(start.params)
    # An infinite estimate would hide this fit's own separation, or the lack of it.
    if start.separated or (len(rows) > 1) != (len(params) > 1):
        return params
    classes: Any = start.classes, problem.response.classes
    theirs, ours = (labels.tolist() if len(rows) > 1 else [0] for labels in classes)
    for row, label in zip(params, ours, strict=True):
        if (k := match_label(label, theirs)) is not None:
            known = dict(zip(start.names, rows[k], strict=True))
            row[:] = [known.get(name, 0.0) for name in problem.names]
    return params


def _concerns(
    options: Options, outcome: Outcome, n_iter: int, aliased: list[str], separated: list[str]
) -> list[Warning]:
    concerns: list[Warning] = []
    if aliased:
        concerns.append(
            AliasedColumnWarning(
                f"Aliased, and left out with parameter 0: {listing(aliased)}. Each is constant or "
                "a combination of earlier columns. Drop them to silence this."
            )
        )
    if separated:
        concerns.append(
            SeparationWarning(
                f"Separation: some rows are predicted perfectly, so no finite estimate exists for "
                f"{listing(separated)}. They are given large values of the right sign, and any "
                "others their finite limits. For finite estimates pass a penalty, such as "
                "l2=1/N, or drop or merge those columns."
            )
        )
    if outcome.stop is not Stop.CONVERGED:
        remedy = "Rounding hides further progress: look for extreme values in X or the offset"
        if outcome.stop is Stop.UNBOUNDED:
            remedy = "Some parameters seem infinite, by separation: pass a penalty, such as l2=1/N"
        if outcome.stop is Stop.MAX_ITER:
            remedy = "Raise max_iter" + (
                ', or use solver="newton"' if options.solver == "sgd" else ""
            )
        concerns.append(
            ConvergenceWarning(
                f"The fit did not converge in {n_iter} iteration{'s' * (n_iter != 1)}. The "
                f"objective is an estimated {outcome.gap:.1e} above its optimum, relatively. "
                f"{remedy}."
            )
        )
    return concerns


def _fit(
    problem: Problem, start: np.ndarray | None, rng: np.random.Generator
) -> tuple[Model, list[Warning]]:
    options, null = problem.options, fit_null(problem)
    cov, why_no_cov = options.covariance(problem.objective.size)
    estimation, outcome, params = solve(problem, null, cov, start, rng)
    objective, weighting, response = estimation.objective, problem.weighting, problem.response
    family, free = objective.family, problem.objective.coordinates.free

    # What is left of the objective without the penalty, in the caller's units of weight.
    half_deviance = max(0.0, weighting.unit * (outcome.value - objective.penalty.value(params)))
    if objective.penalty and half_deviance < 1e-6 * weighting.unit * outcome.value:
        unpenalised = replace(objective, penalty=Penalty())
        half_deviance = weighting.unit * unpenalised.evaluate(outcome.params).value
    n_estimated = len(free) - len(estimation.aliased)
    if options.l1:  # The lasso's degrees of freedom.
        n_estimated = int(
            np.count_nonzero((params[free] != 0) | (free % objective.coordinates.width == 0))
        )
    df_resid = weighting.n_obs - n_estimated
    sigma = sigma_unbiased = None
    if family.quadratic:
        sigma = math.sqrt(2 * half_deviance / weighting.n_obs)
        sigma_unbiased = math.sqrt(2 * half_deviance / df_resid) if df_resid > 0 else math.nan

    uncertainty, n_clusters = None, problem.clusters.n_present if problem.clusters else None
    if cov is not None:
        metric = outcome.metric or Metric(objective.evaluate(outcome.params, hessian=True))
        if cov == "classical":
            variance = 1.0 if sigma_unbiased is None else sigma_unbiased**2
            root = classical_root(objective, metric, variance / weighting.unit)
        elif df_resid <= 0:
            root = classical_root(objective, metric, math.nan)
        else:
            root = robust_root(
                objective, outcome.params, metric, cov, weighting, df_resid, problem.clusters
            )
        df = n_clusters - 1 if n_clusters else df_resid if family.quadratic else None
        undetermined = [*estimation.aliased, *estimation.separated]
        shift = objective.coordinates.shift
        uncertainty = Uncertainty(
            cov, root, shift, problem.places.ravel(), undetermined, objective.limits, df, n_clusters
        )

    aliased, separated = map(problem.names_at, (estimation.aliased, estimation.separated))
    history = tuple(estimation.trace.rows)
    concerns = _concerns(options, outcome, len(history), aliased, separated)
    model = Model(
        family=family.name,
        names=problem.names,
        params=problem.objective.coordinates.reported(
            params, problem.has_intercept, options.penalised
        ),
        classes=response.classes,
        n_obs=weighting.n_obs,
        df_resid=df_resid,
        loglik=family.loglik(half_deviance + response.saturated_loss, response, weighting),
        deviance=2 * half_deviance,
        null_deviance=2 * weighting.unit * null.value,
        sigma=sigma,
        sigma_unbiased=sigma_unbiased,
        converged=outcome.stop is Stop.CONVERGED and not separated,
        n_passes=estimation.trace.passes(),
        history=history,
        aliased=tuple(aliased),
        separated=tuple(separated),
        n_dropped=problem.n_dropped,
        _layout=problem.layout,
        _details=Details(
            fit_intercept=bool(options.fit_intercept),
            has_offset=problem.has_offset,
            weight_type=weighting.kind if objective.source.weights is not None else None,
            l1=float(options.l1),
            l2=float(options.l2),
            standardize=bool(options.standardize),
            solver=options.solver,
            warnings=tuple(map(str, concerns)),
            why_no_cov=why_no_cov,
        ),
        _uncertainty=uncertainty,
    )
    return model, concerns
