"""The `fastmle` command. Everything heavy is imported on use, so that --help answers at once."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import fastmle
from fastmle.cli import analysis  # noqa: F401  It adds its commands.
from fastmle.cli.shared import (
    BAD_INPUT,
    INTERRUPTED,
    NOT_CONVERGED,
    AsJson,
    Data,
    DropMissing,
    Exponentiate,
    ModelFile,
    NewExposure,
    NewOffset,
    ShowProgress,
    Unseen,
    Weights,
    Where,
    app,
    check_output,
    cluster_columns,
    joined,
    on_cluster,
    reads_files,
    say,
    show_summary,
    split,
)
from fastmle.cli.spelling import as_flags
from fastmle.errors import FormulaError, collecting, spelling


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"fastmle {fastmle.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


@app.command()
@reads_files
def fit(
    data: Data,
    family: Annotated[
        str,
        Option(
            help="logistic, probit, cloglog, multinomial, ordinal, poisson, negative-binomial, "
            "linear, gamma or tweedie."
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
    firth: Annotated[
        bool, Option("--firth", help="Keep a separated logistic model finite.")
    ] = False,
    out: Annotated[Path | None, Option(help="Save the model here, as JSON.")] = None,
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
    weight_type: Annotated[str, Option(help="frequency, precision or sampling.")] = "frequency",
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
    l1: Annotated[float, Option(help="The lasso penalty.")] = 0.0,
    l2: Annotated[float, Option(help="The ridge penalty.")] = 0.0,
    standardize: Annotated[
        bool, Option("--standardize", help="Penalise each coefficient times its column's SD.")
    ] = False,
    solver: Annotated[str, Option(help="auto, newton, newton-cg or sgd.")] = "auto",
    tol: Annotated[float | None, Option(help="The relative gap to the optimum to stop at.")] = None,
    max_iter: Annotated[int | None, Option(help="The most iterations or epochs.")] = None,
    start: Annotated[Path | None, Option(help="A saved model to start from.")] = None,
    random_state: Annotated[int, Option(help="Seeds subsamples and batches.")] = 0,
    cov: Annotated[str, Option(help="auto, none, classical, hc0, hc1 or hc3.")] = "auto",
    cluster: Annotated[
        list[str] | None,
        Option(help="The column to cluster standard errors by, or several as a,b."),
    ] = None,
    absorb: Annotated[
        list[str] | None, Option(help="Factors to fit without dummies, as firm,origin:year.")
    ] = None,
    n_threads: Annotated[int | None, Option(help="The most threads for the kernels.")] = None,
    scheduler: Annotated[
        str | None, Option(help="Fit Parquet files on the Dask cluster at this address.")
    ] = None,
    exponentiate: Exponentiate = False,
    progress: ShowProgress = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model and print its summary. Exits with 3 if it did not converge."""
    if (target is None) == (formula is None):
        raise fastmle.InputError("Pass either --target, with a column, or --formula.")
    if formula is not None and "~" not in formula:
        raise fastmle.InputError("--formula needs a ~, as in 'y ~ a + b'.")
    if drop_missing and missing not in (None, "drop"):
        raise fastmle.InputError("--drop-missing cannot go with --missing. Leave out one of them.")
    if not all("=" in pair for pair in reference or ()):
        raise fastmle.InputError("--reference needs column=level, such as carrier=UA.")
    if out:
        check_output(out, data)
    with ExitStack() as stack:
        X = data if scheduler is None else on_cluster(data, scheduler, stack)
        concerns = stack.enter_context(collecting())
        model = fastmle.fit(
            X,
            formula or target,
            family=family,
            dispersion=dispersion,
            power=power,
            theta=theta,
            firth=firth,
            where=where,
            columns=split(columns),
            exclude=joined(exclude),
            categorical=split(categorical),
            positive=positive,
            reference=dict(pair.split("=", 1) for pair in reference or ()),
            missing=missing or ("drop" if drop_missing else "raise"),
            weights=weights,
            weight_type=weight_type,
            offset=offset,
            exposure=exposure,
            fit_intercept=fit_intercept,
            l1=l1,
            l2=l2,
            standardize=standardize,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            start=start,
            random_state=random_state,
            cluster=cluster_columns(cluster, X),
            absorb=joined(absorb),
            cov=None if cov.lower() == "none" else cov,
            n_threads=n_threads,
            progress=progress,
        )
    if out:
        model.save(out)
    show_summary(model, as_json, exponentiate)
    for concern in concerns if as_json or not sys.stdout.isatty() else ():
        say(f"Warning: {concern}")
    raise typer.Exit(0 if model.converged else NOT_CONVERGED)


@app.command()
@reads_files
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[Path, Option(help="A .csv, .tsv (either with .gz) or .parquet file.")],
    keep: Annotated[list[str] | None, Option(help="Columns to carry through, as a,b.")] = None,
    threshold: Annotated[
        float | None, Option(help="Predict the positive class above this probability.")
    ] = None,
    missing: Annotated[
        str, Option(help="For an incomplete row: nan (an empty prediction) or raise.")
    ] = "nan",
    unseen: Unseen = "raise",
    offset: NewOffset = None,
    exposure: NewExposure = None,
    progress: ShowProgress = None,
) -> None:
    """Write one row of predictions for each row of the data."""
    from fastmle.cli.predictions import write_predictions
    from fastmle.support.progress import Progress

    check_output(out, data, model)
    with closing(Progress(progress)) as bar:
        n_rows, n_blank = write_predictions(
            fastmle.load(model),
            data,
            out,
            bar.reading,
            keep=joined(keep) or [],
            threshold=threshold,
            missing=missing,
            unseen=unseen,
            offset=0 if offset == "0" else offset,
            exposure=1 if exposure == "1" else exposure,
        )
    blanks = f" {n_blank:,} have a missing value or an unseen level, and so no prediction."
    say(f"Wrote {n_rows:,} rows to {out}.{blanks if n_blank else ''}")


@app.command("compile")
def precompile() -> None:
    """Compile the common kernels for this processor now, so that no later fit waits for them."""
    from fastmle.fitting import precompile

    precompile.precompile()
    say("The kernels are compiled. NUMBA_CACHE_DIR, if it is set, says where they are kept.")


def main(arguments: list[str] | None = None) -> int:
    if hasattr(sys.stdout, "reconfigure"):  # A name that the terminal cannot show must not stop us.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with spelling(as_flags), collecting() as concerns:
            status = app(arguments or ["--help"], prog_name="fastmle", standalone_mode=False)
        for concern in concerns:
            say(f"Warning: {concern}")
        return status or 0
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except fastmle.InputError as error:
        for line in f"Error: {error}".split("\n", 2 * isinstance(error, FormulaError)):
            say(line)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's usage errors have no public base class.
            raise
        say(f"Error: {error.format_message()} See fastmle --help.")
    return BAD_INPUT
