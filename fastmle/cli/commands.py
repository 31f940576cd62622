"""The `fastmle` command. Everything heavy is imported on use, so that --help answers at once."""

import json
import math
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import fastmle
from fastmle.cli.spelling import as_flags
from fastmle.errors import FormulaError, collecting, printable, spelling

BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130

app = typer.Typer(
    help="Logistic, linear, Poisson and other regression models, on files of any size.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[list[str], Argument(help="Parquet, Arrow, CSV or TSV files, folders or globs.")]
ModelFile = Annotated[Path, Argument(help="A model written by `fit --out`.")]
AsJson = Annotated[bool, Option("--json", help="Print strict JSON, with null for NaN.")]
Delimiter = Annotated[
    str | None, Option(help="CSV: the field separator, or 'tab'. Found from the header by default.")
]
Decimal = Annotated[str | None, Option(help="CSV: the decimal mark, '.' or ','.")]
Thousands = Annotated[str | None, Option(help="CSV: a thousands separator.")]
Encoding = Annotated[str, Option(help="CSV: the text encoding.")]
MissingValues = Annotated[
    list[str] | None, Option(help="CSV: the cells that mean missing, as a,b, in place of NA etc.")
]
Names = Annotated[str | None, Option(help="CSV: the columns of a file with no header, as a,b.")]
Text = Annotated[list[str] | None, Option(help="CSV: columns of codes to keep as written, as a,b.")]
Weights = Annotated[str | None, Option(help="The column of weights.")]
DropMissing = Annotated[bool, Option("--drop-missing", help="Leave out incomplete rows.")]
Where = Annotated[
    str | None,
    Option(help="The rows to use: a true/false column, or a condition such as 'age >= 18'."),
]
Unseen = Annotated[str, Option(help="For a level not met in training: raise, zero or nan.")]
NewOffset = Annotated[str | None, Option(help="The offset's column, or 0. By default the fit's.")]
NewExposure = Annotated[
    str | None, Option(help="The exposure's column, or 1. By default the fit's.")
]
Exponentiate = Annotated[bool, Option("--exponentiate", help="Show odds or rate ratios.")]
ShowProgress = Annotated[bool | None, Option(help="By default, after two seconds on a terminal.")]


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _split(text: str | None) -> list[str] | None:
    import csv

    return None if text is None else [name.strip() for name in next(csv.reader([text]), [])]


def _joined(lists: list[str] | None) -> list[str] | None:
    """An option that takes a,b and may be repeated."""
    return [name for names in lists for name in _split(names) or ()] if lists else None


def _source(
    data: list[str],
    delimiter: str | None,
    decimal: str | None,
    thousands: str | None,
    encoding: str,
    missing_values: list[str] | None,
    names: str | None,
    text: list[str] | None,
) -> Any:
    return fastmle.Csv(
        data,
        delimiter={"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter or "", delimiter),
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        missing_values=_joined(missing_values),
        names=_split(names),
        text=_joined(text),
    )


def _clusters(given: list[str] | None, X: Any) -> Any:
    """One column's name may itself have a comma."""
    from fastmle.data.readers.opening import open_table

    if given and len(given) == 1:
        with collecting():  # Its warnings come again when the files are read.
            table = open_table(X, []) if "," in given[0] else None
        if "," not in given[0] or (table and given[0] in table.names):
            return given[0]
    return _joined(given)


def _on_cluster(data: list[str], address: str, stack: ExitStack) -> Any:
    from fastmle.data.sources.dask import SharedFiles

    try:
        from distributed import Client

        stack.enter_context(Client(address))
    except ImportError:
        raise fastmle.InputError("--scheduler needs Dask. Install the `dask` extra.") from None
    except (OSError, ValueError) as error:
        raise fastmle.InputError(
            f"No Dask scheduler answers at {address!r} ({error}). Check the address, such as "
            "tcp://host:8786."
        ) from None
    return SharedFiles(data)


def _check_output(out: Path, data: list[str], *others: Path) -> None:
    """Before the work, not after it."""
    from fastmle.data.readers.paths import find_files

    with collecting():  # Its warnings come again when the files are read.
        inputs = *others, *(file.path for file in find_files(data))
    if out.resolve() in {path.resolve() for path in inputs}:
        raise fastmle.InputError(f"--out {out} would overwrite an input. Choose another name.")
    if not out.resolve().parent.is_dir():
        raise fastmle.InputError(f"The folder of --out {out} does not exist. Create it.")


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_strict, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _show(model: Any, as_json: bool, exponentiate: bool, **chosen: Any) -> None:
    table = model.summary(exponentiate, **chosen)
    print(json.dumps(_strict({"stderr": None} | table.to_dict())) if as_json else table)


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
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = "utf-8",
    missing_values: MissingValues = None,
    names: Names = None,
    text: Text = None,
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
        _check_output(out, data)
    with ExitStack() as stack:
        X = _source(data, delimiter, decimal, thousands, encoding, missing_values, names, text)
        X = X if scheduler is None else _on_cluster(data, scheduler, stack)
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
            columns=_split(columns),
            exclude=_joined(exclude),
            categorical=_split(categorical),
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
            cluster=_clusters(cluster, X),
            absorb=_joined(absorb),
            cov=None if cov.lower() == "none" else cov,
            n_threads=n_threads,
            progress=progress,
        )
    if out:
        model.save(out)
    _show(model, as_json, exponentiate)
    for concern in concerns if as_json or not sys.stdout.isatty() else ():
        _say(f"Warning: {concern}")
    raise typer.Exit(0 if model.converged else NOT_CONVERGED)


@app.command()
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
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = "utf-8",
    missing_values: MissingValues = None,
    names: Names = None,
    text: Text = None,
    progress: ShowProgress = None,
) -> None:
    """Write one row of predictions for each row of the data."""
    from fastmle.cli.predictions import write_predictions
    from fastmle.support.progress import Progress

    _check_output(out, data, model)
    source = _source(data, delimiter, decimal, thousands, encoding, missing_values, names, text)
    with closing(Progress(progress)) as bar:
        n_rows, n_blank = write_predictions(
            fastmle.load(model),
            source,
            out,
            bar.reading,
            keep=_joined(keep) or [],
            threshold=threshold,
            missing=missing,
            unseen=unseen,
            offset=0 if offset == "0" else offset,
            exposure=1 if exposure == "1" else exposure,
        )
    blanks = f" {n_blank:,} have a missing value or an unseen level, and so no prediction."
    _say(f"Wrote {n_rows:,} rows to {out}.{blanks if n_blank else ''}")


@app.command()
def evaluate(
    model: ModelFile,
    data: Data,
    target: Annotated[
        str | None, Option(help="The column of outcomes. By default the fit's.")
    ] = None,
    where: Where = None,
    weights: Weights = None,
    drop_missing: DropMissing = False,
    unseen: Unseen = "raise",
    offset: NewOffset = None,
    exposure: NewExposure = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = "utf-8",
    missing_values: MissingValues = None,
    names: Names = None,
    text: Text = None,
    as_json: AsJson = False,
) -> None:
    """Print the mean log probability of the outcomes, and the accuracy or RMSE."""
    from fastmle.model.record import settings_of

    fitted = fastmle.load(model)
    if not (target or settings_of(fitted).terms.target or fitted.formula):
        raise fastmle.InputError(
            "The model was fitted on an unnamed y. Name its column with --target."
        )
    scores = fitted.evaluate(
        _source(data, delimiter, decimal, thousands, encoding, missing_values, names, text),
        target,
        where=where,
        weights=1 if weights == "1" else weights,
        unseen=unseen,
        missing="nan" if drop_missing else "raise",
        offset=0 if offset == "0" else offset,
        exposure=1 if exposure == "1" else exposure,
    )
    lines = (
        f"{name:<9} {value:{',' if name == 'n_obs' else '.6g'}}" for name, value in scores.items()
    )
    print(json.dumps(_strict(scores)) if as_json else "\n".join(lines))


@app.command()
def summary(
    model: ModelFile,
    keep: Annotated[list[str] | None, Option(help="A term to show. Repeatable.")] = None,
    drop: Annotated[list[str] | None, Option(help="A term to hide. Repeatable.")] = None,
    exponentiate: Exponentiate = False,
    as_json: AsJson = False,
) -> None:
    """Print a saved model's summary."""
    _show(fastmle.load(model), as_json, exponentiate, keep=keep or None, drop=drop)


@app.command("compile")
def precompile() -> None:
    """Compile the common kernels for this processor now, so that no later fit waits for them."""
    from fastmle.fitting import precompile

    precompile.precompile()
    _say("The kernels are compiled. NUMBA_CACHE_DIR, if it is set, says where they are kept.")


def main(arguments: list[str] | None = None) -> int:
    if hasattr(sys.stdout, "reconfigure"):  # A name that the terminal cannot show must not stop us.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with spelling(as_flags), collecting() as concerns:
            status = app(arguments or ["--help"], prog_name="fastmle", standalone_mode=False)
        for concern in concerns:
            _say(f"Warning: {concern}")
        return status or 0
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except fastmle.InputError as error:
        for line in f"Error: {error}".split("\n", 2 * isinstance(error, FormulaError)):
            _say(line)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's usage errors have no public base class.
            raise
        _say(f"Error: {error.format_message()} See fastmle --help.")
    return BAD_INPUT
