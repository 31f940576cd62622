"""`fit`: check the options, prepare the data, solve, and build the Model."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from types import SimpleNamespace
from typing import Any

from fastmle.api.model import Model, fitted_of, load
from fastmle.data.formula.calls import nearest
from fastmle.data.readers.paths import is_path
from fastmle.errors import collecting, warn
from fastmle.families.likelihood import Likelihood
from fastmle.fitting.call import read_call
from fastmle.fitting.run import fit_prepared
from fastmle.support.history import Iteration
from fastmle.support.progress import Progress


def fit(
    X: Any,
    y: Any,
    *,
    family: str | Likelihood,
    predictors: Mapping[str, str] | None = None,
    dispersion: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    ties: str | None = None,
    firth: bool = False,
    positive: Any = None,
    columns: Any = None,
    exclude: Any = None,
    categorical: Any = None,
    reference: Mapping[Any, Any] | None = None,
    where: Any = None,
    missing: str = "raise",
    weights: Any = None,
    weight_type: str | None = None,
    offset: Any = None,
    exposure: Any = None,
    fit_intercept: bool = True,
    l1: float = 0.0,
    l2: float = 0.0,
    standardize: bool = False,
    penalty_factor: Any = None,
    bounds: Any = None,
    monotone: Mapping[Any, str] | None = None,
    solver: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    start: Any = None,
    random_state: Any = 0,
    cov: str | None = "auto",
    cluster: Any = None,
    strata: Any = None,
    time: Any = None,
    lags: int | None = None,
    absorb: Any = None,
    biased_ok: bool = False,
    n_threads: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Iteration], object] | None = None,
) -> Model:
    """Fit p(y | x) by maximum likelihood. X is read in place and never modified.

    The objective is deviance / (2 * sum of weights) + l1 * |coef|_1 + l2 / 2 * |coef|^2.

    Args:
        X: An array, memmap or sparse matrix; a pandas, Polars or Arrow table; a path, glob,
            list of files or `Csv`; a stream of Arrow batches; or a Dask array or data frame. With
            names, y, weights, offset, exposure and cluster may be names too.
        y: Two labels or proportions; numbers; any labels; counts; or amounts, as the family needs.
            Or a formula such as "y ~ ns(age, df=4) * region + log(income)". There s(x) is a smooth,
            and (1 | g) a random intercept. A censored outcome is written Surv(time, event) or
            censored(y, lower=0). Absorbed factors follow a bar, and instruments the last one, as in
            "y ~ x | firm | price ~ z".
        family: For two labels, "logistic", "probit" or "cloglog". For more, "multinomial" or
            "ordinal". For counts, "poisson" or "negative-binomial", or either after
            "zero-inflated-" or "hurdle-". For other numbers, "linear", "gamma", "tweedie", "beta",
            "student-t", "normal", "lognormal" or "weibull". To compare rows with each other, "cox"
            or "conditional-logistic". Or a `Likelihood` of your own.
        predictors: Formulas for a family's linear predictors after the first, by name, as in
            {"log_scale": "~ age"}. By default each is an intercept.
        dispersion: "pearson" scales a Poisson or binary model's errors, as R's quasi families do.
        power: Tweedie's variance is a multiple of mean^power. Between 1 and 2, and by default 1.5.
        theta: The negative binomial's variance is mean + mean^2 / theta. By default it is
            estimated.
        ties: How Cox regression takes events at one time: "efron", the default, or "breslow".
        firth: Whether to add Jeffreys' prior to a logistic model, which keeps it finite.
        positive: The label whose probability is modelled. By default the second of a declared
            order, or else the later in sort order. Text is sorted and matched without case.
        columns: The predictors. By default, every column with no other role.
        exclude: Columns that are not to be predictors.
        categorical: Numeric columns to treat as categories.
        reference: The reference level of any categories, by column.
        where: The rows to fit: a boolean array, the name of such a column, or a condition such
            as "month <= 9". X is not copied.
        missing: "raise"; "drop", to leave out incomplete rows and count them; or "indicator", to
            give a missing number its column's mean and a 0/1 column, and a missing level a level.
        weights: One for each row. A row of weight 0 is absent.
        weight_type: "frequency" (copies of the row), "precision" (as in R) or "sampling".
            With `weights` and no type there are estimates and predictions, but no errors, tests
            or likelihood, as those depend on it.
        offset: Added to each row's linear predictor.
        exposure: The time or size that each row's mean is in proportion to: an offset of its log.
        fit_intercept: Whether there is an intercept. It is never penalised.
        l1: The strength of a lasso penalty, which sets coefficients to exactly 0.
        l2: The strength of a ridge penalty.
        standardize: Whether to penalise each coefficient times its column's standard deviation.
        penalty_factor: What multiplies the penalty, by term or parameter, as in {"age": 0}.
        bounds: (lower, upper) by term or parameter, as in {"price": (None, 0)}, or one for all.
        monotone: "increasing" or "decreasing", by ordered category, cut() or bs().
        solver: "newton", "newton-cg" or "sgd". "auto" takes the second past 2,000 parameters.
        tol: How far above its optimum the objective may stay, relatively. By default 1e-9, or 2e-5
            for SGD.
        max_iter: The most Newton steps on all the rows, by default 100, or epochs of SGD, 50.
        start: A vector like `params`, or a Model or its path, matched by name with new names at 0.
            One that fits worse than the intercept alone, or is separated, is not used. Where a
            likelihood may have several maxima, it picks which is found.
        random_state: Seeds the subsamples and the batches.
        cov: "classical", "hc0", "hc1", "hc3", "hac", "auto", or None to skip standard errors.
        cluster: A label for each row, for clustered standard errors. A list of columns' names
            clusters in several ways, and "a:b" makes a cluster of each pair.
        strata: A survey's strata, in which any clusters are nested. Its design then keeps the rows
            that `where` leaves out.
        time: Each row's time, for errors that allow for serial correlation: cov="hac".
        lags: Over how many different times those reach. By default 4 (T / 100)^(2/9), for T times.
        absorb: Factors whose effects are fitted without dummies, such as ["firm", "origin:year"].
            In a formula they follow a bar.
        biased_ok: Whether a binary model may absorb a factor with under five rows a level.
        n_threads: The most threads to use. It never changes the result.
        progress: Whether to show a bar. By default, after two seconds on a terminal.
        callback: Called once an iteration with that row of `history`.

    Raises:
        InputError: With the cause, the place and the remedy.
    """
    arguments = SimpleNamespace(**locals())
    with collecting() as concerns:
        call = read_call(arguments)
        start = fitted_start(start)
        with closing(Progress(progress)) as bar, call.prepare(bar.reading) as data:
            fitted = fit_prepared(data, call.options, concerns, start, call.seed, bar.fitting)
    for concern in concerns:
        warn(concern)
    return Model(fitted)


def fitted_start(start: Any) -> Any:
    start = load(start) if is_path(start) else start
    return fitted_of(start) if isinstance(start, Model) else start


def arguments_with(
    caller: str, X: Any, y: Any, options: dict[str, Any], *others: str, **own: Any
) -> SimpleNamespace:
    """Bind the arguments of a `caller` that passes `options` on to `fit`. Its `own` arguments are
    added, and `others` names any more that it takes."""
    signature = inspect.signature(fit)
    for name in options.keys() - signature.parameters.keys():
        advice = nearest(name, [*signature.parameters, *own, *others])
        raise TypeError(f"{caller} has no argument {name!r}.{advice}")
    bound = signature.bind(X, y, **options)
    bound.apply_defaults()
    return SimpleNamespace(**bound.arguments, **own)
