"""The commands that fit: one model, or a path of them."""

import re
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import fastmle
from fastmle.cli.shared import (
    NOT_CONVERGED,
    AsJson,
    Data,
    DropMissing,
    Exponentiate,
    Metrics,
    ShowProgress,
    Style,
    Weights,
    Where,
    app,
    by_term,
    cluster_columns,
    joined,
    number_in,
    on_cluster,
    reads_files,
    require_style,
    say,
    show_summary,
    show_table,
    split,
    takes,
)
from fastmle.errors import collecting

Scheduler = Annotated[
    str | None, Option(help="Fit Parquet files on the Dask cluster at this address.")
]


def _formulas(pairs: list[str] | None) -> dict[str, str]:
    found = [re.fullmatch(r"\s*(\w+)\s*(?:=|(?=~))(.+)", pair, re.DOTALL) for pair in pairs or ()]
    if not all(found):
        raise fastmle.InputError("--predictors needs name=formula, such as 'log_scale=~ age'.")
    return {match[1]: match[2] for match in found if match}


def _ends(text: str) -> list[float | None]:
    if len(ends := text.replace(",", ":").split(":")) != 2:
        raise fastmle.InputError("--bounds needs term=lower:upper, such as price=:0 or age=0:2.")
    return [None if end.strip() in ("", "None") else number_in("--bounds", end) for end in ends]


def _check_model_output(out: Path | None, data: Any) -> None:
    from fastmle.cli.outputs import check_output
    from fastmle.model.file import MODEL_FILE

    if out:
        check_output(out, MODEL_FILE, data)


def _arguments(
    family: Annotated[
        str,
        Option(
            help="logistic, probit, cloglog, multinomial, ordinal, poisson, negative-binomial, "
            "either of those two after zero-inflated- or hurdle-, linear, gamma, tweedie, beta, "
            "student-t, normal, lognormal, weibull, cox or conditional-logistic."
        ),
    ],
    target: Annotated[str | None, Option(help="The column to model.")] = None,
    formula: Annotated[
        str | None, Option(help="In place of --target, such as 'y ~ ns(age, df=4) * region'.")
    ] = None,
    dispersion: Annotated[
        str | None, Option(help="pearson, for a quasi-Poisson or quasi-binomial model.")
    ] = None,
    power: Annotated[float | None, Option(help="Tweedie's variance power. By default 1.5.")] = None,
    theta: Annotated[
        float | None, Option(help="The negative binomial's. By default it is estimated.")
    ] = None,
    columns: Annotated[
        str | None, Option(help="Predictors, as a,b. By default all the others.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(help="Columns that are not predictors, as a,b.")
    ] = None,
    categorical: Annotated[
        str | None, Option(help="Columns to treat as categories, as a,b.")
    ] = None,
    reference: Annotated[
        list[str] | None, Option(help="A reference level, as column=level. Repeatable.")
    ] = None,
    positive: Annotated[str | None, Option(help="The label whose probability is modelled.")] = None,
    where: Where = None,
    drop_missing: DropMissing = False,
    missing: Annotated[
        str | None,
        Option(help="raise, drop, or indicator: fill in predictors, beside 0/1 columns."),
    ] = None,
    weights: Weights = None,
    weight_type: Annotated[
        str | None,
        Option(help="frequency, precision or sampling. Errors, tests and random folds need it."),
    ] = None,
    offset: Annotated[str | None, Option(help="The column of offsets.")] = None,
    exposure: Annotated[str | None, Option(help="The column of exposures, not in logs.")] = None,
    fit_intercept: Annotated[
        bool,
        Option(
            "--fit-intercept/--no-fit-intercept",
            " /--no-intercept",
            help="Whether there is an intercept.",
        ),
    ] = True,
    standardize: Annotated[
        bool, Option("--standardize", help="Penalise each coefficient times its column's SD.")
    ] = False,
    solver: Annotated[str, Option(help="auto, newton, newton-cg or sgd.")] = "auto",
    tol: Annotated[float | None, Option(help="The relative gap to the optimum to stop at.")] = None,
    max_iter: Annotated[int | None, Option(help="The most iterations or epochs.")] = None,
    random_state: Annotated[int, Option(help="Seeds subsamples and batches.")] = 0,
    n_threads: Annotated[int | None, Option(help="The most threads for the kernels.")] = None,
    progress: ShowProgress = None,
    penalty_factor: Annotated[
        list[str] | None, Option(help="What multiplies a term's penalty, as age=0. Repeatable.")
    ] = None,
    bounds: Annotated[
        list[str] | None, Option(help="As age=0:2, or price=:0 for one end. Repeatable.")
    ] = None,
    monotone: Annotated[
        list[str] | None, Option(help="As band=increasing, or decreasing. Repeatable.")
    ] = None,
) -> dict[str, Any]:
    """The options that `fit` and `fit_path` share."""
    given = dict(locals())
    if (target is None) == (formula is None):
        raise fastmle.InputError("Pass either --target, with a column, or --formula.")
    if formula is not None and "~" not in formula:
        raise fastmle.InputError("--formula needs a ~, as in 'y ~ a + b'.")
    if drop_missing and missing not in (None, "drop"):
        raise fastmle.InputError("--drop-missing cannot go with --missing. Leave out one of them.")
    if not all("=" in pair for pair in reference or ()):
        raise fastmle.InputError("--reference needs column=level, such as carrier=UA.")
    factors = by_term("--penalty-factor", penalty_factor, "age=0")
    return {
        name: value
        for name, value in given.items()
        if name not in ("target", "formula", "drop_missing")
    } | {
        "y": formula or target,
        "columns": split(columns),
        "exclude": joined(exclude),
        "categorical": split(categorical),
        "reference": dict(pair.split("=", 1) for pair in reference or ()),
        "missing": missing or ("drop" if drop_missing else "raise"),
        "penalty_factor": {
            name: number_in("--penalty-factor", text) for name, text in factors.items()
        },
        "bounds": {
            name: _ends(text) for name, text in by_term("--bounds", bounds, "price=:0").items()
        },
        "monotone": by_term("--monotone", monotone, "band=increasing"),
    }


def _of_one_model(
    predictors: Annotated[
        list[str] | None,
        Option(help="A later predictor's formula, as 'log_scale=~ age'. Repeatable."),
    ] = None,
    firth: Annotated[
        bool, Option("--firth", help="Keep a separated logistic model finite.")
    ] = False,
    l1: Annotated[float, Option(help="The lasso penalty.")] = 0.0,
    l2: Annotated[float, Option(help="The ridge penalty.")] = 0.0,
    absorb: Annotated[
        list[str] | None, Option(help="Factors to fit without dummies, as firm,origin:year.")
    ] = None,
    biased_ok: Annotated[
        bool, Option("--biased-ok", help="Let a binary model absorb a factor of few rows a level.")
    ] = False,
    ties: Annotated[str | None, Option(help="efron or breslow, for Cox regression.")] = None,
) -> dict[str, Any]:
    """The options that `fit` and `cross_validate` share, and `fit_path` lacks."""
    return dict(locals()) | {"predictors": _formulas(predictors), "absorb": joined(absorb)}


@app.command()
@reads_files
@takes(_arguments, "arguments")
@takes(_of_one_model, "more")
def fit(
    data: Data,
    arguments: dict[str, Any],
    more: dict[str, Any],
    out: Annotated[Path | None, Option(help="Save the model here, as JSON.")] = None,
    start: Annotated[Path | None, Option(help="A saved model to start from.")] = None,
    cov: Annotated[str, Option(help="auto, none, classical, hc0, hc1, hc3 or hac.")] = "auto",
    cluster: Annotated[
        list[str] | None,
        Option(help="The column to cluster standard errors by, or several as a,b."),
    ] = None,
    strata: Annotated[str | None, Option(help="The column of a survey's strata.")] = None,
    time: Annotated[str | None, Option(help="The column of times, for HAC errors.")] = None,
    lags: Annotated[int | None, Option(help="Over how many times HAC errors reach.")] = None,
    by: Annotated[
        list[str] | None, Option(help="Fit a model for each group of these columns, as a,b.")
    ] = None,
    exponentiate: Exponentiate = False,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model and print its summary. Exits with 3 if it did not converge."""
    _check_model_output(out, data)
    if by and exponentiate:
        raise fastmle.InputError("--exponentiate cannot go with --by. Leave it out.")
    with ExitStack() as stack:
        X = data if scheduler is None else on_cluster(data, scheduler, stack)
        concerns = stack.enter_context(collecting())
        fitter: Any = partial(fastmle.fit_groups, by=joined(by)) if by else fastmle.fit
        model = fitter(
            X,
            start=start,
            cluster=cluster_columns(cluster, X),
            strata=strata,
            time=time,
            lags=lags,
            cov=None if cov.lower() == "none" else cov,
            **arguments | more,
        )
    if out:
        model.save(out)
    show_summary(model, as_json, exponentiate)
    for concern in concerns if by or as_json or not sys.stdout.isatty() else ():
        say(f"Warning: {concern}")
    raise typer.Exit(0 if (model.converged.all() if by else model.converged) else NOT_CONVERGED)


@app.command()
@reads_files
@takes(_arguments, "arguments")
def path(
    data: Data,
    arguments: dict[str, Any],
    out: Annotated[Path | None, Option(help="Save the chosen model here, as JSON.")] = None,
    choose: Annotated[
        str, Option(help="The model to save: best, best_1se or a position.")
    ] = "best",
    l1_ratio: Annotated[float, Option(help="1 for the lasso, 0 for a ridge, or in between.")] = 1.0,
    alphas: Annotated[
        str, Option(help="How many penalties, or their values, as 0.1,0.01.")
    ] = "100",
    min_ratio: Annotated[float | None, Option(help="The last penalty over the first.")] = None,
    cv: Annotated[
        str | None,
        Option(
            help="How many folds, or the column of their labels. By default 5, if one must choose."
        ),
    ] = None,
    groups: Annotated[
        str | None, Option(help="A column of groups to keep within one fold.")
    ] = None,
    validation: Annotated[
        str | None, Option(help="The rows to hold out, written like --where.")
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="After --validation, fit the chosen model on all the rows.")
    ] = False,
    scheduler: Scheduler = None,
    style: Style = "text",
    as_json: AsJson = False,
) -> None:
    """Fit many penalties, and choose one on held-out rows. Exits with 3 if that fit did not
    converge."""
    if choose not in ("best", "best_1se") and not choose.isdecimal():
        raise fastmle.InputError(f"--choose is {choose!r}. Pass best, best_1se or a position.")
    if refit and choose.isdecimal():
        raise fastmle.InputError(
            "--refit fits the best penalty again, so it cannot go with a position in --choose. For "
            "another penalty on all the rows, pass it to `fastmle fit` as --l1 and --l2."
        )
    require_style(style)
    _check_model_output(out, data)
    if not (cv or validation or choose.isdecimal()) and (out or choose != "best"):
        cv = "5"
    with ExitStack() as stack:
        X = data if scheduler is None else on_cluster(data, scheduler, stack)
        found = fastmle.fit_path(
            X,
            l1_ratio=l1_ratio,
            alphas=int(alphas)
            if alphas.isdecimal()
            else [number_in("--alphas", text) for text in alphas.split(",")],
            min_ratio=min_ratio,
            cv=int(cv) if cv and cv.isdecimal() else cv,
            groups=groups,
            validation=validation,
            refit=refit,
            **arguments,
        )
    show_table(found.summary(), as_json, style)
    position = int(choose) if choose.isdecimal() else getattr(found, choose)
    model = found.model(-1 if position is None else position)
    if out:
        model.save(out)
        say(f"Saved the model at alpha={found.alphas[position]:.4g} to {out}.")
    raise typer.Exit(0 if model.converged else NOT_CONVERGED)


@app.command("cross-validate")
@reads_files
@takes(_arguments, "arguments")
@takes(_of_one_model, "more")
def cross_validate(
    data: Data,
    arguments: dict[str, Any],
    more: dict[str, Any],
    cv: Annotated[str, Option(help="How many folds, or the column of their labels.")] = "5",
    groups: Annotated[
        str | None, Option(help="A column of groups to keep within one fold.")
    ] = None,
    forward: Annotated[
        bool, Option("--forward", help="Predict each fold from the earlier ones.")
    ] = False,
    metrics: Metrics = None,
    unseen: Annotated[
        str | None, Option(help="For a level that a fold never met: nan or zero.")
    ] = None,
    style: Style = "text",
    as_json: AsJson = False,
) -> None:
    """Print a model's scores on held-out rows, fold by fold."""
    require_style(style)
    folds = int(cv) if cv.isdecimal() else cv
    found = fastmle.cross_validate(
        data,
        cv=folds,
        groups=groups,
        forward=forward,
        metrics=joined(metrics),
        unseen=unseen,
        **arguments | more,
    )
    show_table(found.scores, as_json, style)
