"""The commands that ask questions of a saved model."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import fastmle
from fastmle.cli.shared import (
    AsJson,
    Data,
    Exponentiate,
    Metrics,
    ModelFile,
    NewExposure,
    NewOffset,
    Style,
    Unseen,
    Where,
    app,
    by_term,
    joined,
    load_model,
    number_in,
    reads_files,
    row_options,
    show_summary,
    show_table,
    split,
    strict_json,
)

By = Annotated[
    list[str] | None, Option(help="Columns or expressions to group the rows by, as a,b.")
]
NewWeights = Annotated[str | None, Option(help="The weights' column, or 1. By default the fit's.")]
SkipMissing = Annotated[
    bool, Option("--drop-missing", help="Leave out incomplete rows, even if the fit did not.")
]

Target = Annotated[str | None, Option(help="The column of outcomes. By default the fit's.")]
At = Annotated[list[str] | None, Option(help="Values of a column, as age=30,50. Repeatable.")]
Level = Annotated[float, Option(help="Of the intervals.")]
FittedWhere = Annotated[
    str | None,
    Option(help="The rows to use, written as for `fit`, or true for all. By default the fit's."),
]


def _settings(at: list[str] | None) -> dict[str, Any]:
    if not all("=" in pair for pair in at or ()):
        raise fastmle.InputError("--at needs column=values, such as age=30,50.")
    return {name: split(text) for name, text in (pair.split("=", 1) for pair in at or ())}


def _rows(where: str | None) -> str | bool | None:
    return True if where and where.lower() == "true" else where


@app.command()
def summary(
    model: ModelFile,
    keep: Annotated[list[str] | None, Option(help="A term to show. Repeatable.")] = None,
    drop: Annotated[list[str] | None, Option(help="A term to hide. Repeatable.")] = None,
    exponentiate: Exponentiate = False,
    style: Style = "text",
    as_json: AsJson = False,
) -> None:
    """Print a saved model's summary."""
    show_summary(fastmle.load(model), as_json, exponentiate, style, keep=keep or None, drop=drop)


@app.command()
@reads_files
def evaluate(
    model: ModelFile,
    data: Data,
    target: Target = None,
    metrics: Metrics = None,
    by: By = None,
    where: Where = None,
    weights: NewWeights = None,
    drop_missing: SkipMissing = False,
    unseen: Unseen = "raise",
    offset: NewOffset = None,
    exposure: NewExposure = None,
    style: Style = "text",
    as_json: AsJson = False,
) -> None:
    """Print the mean log probability of the outcomes, the accuracy or RMSE, and other metrics."""

    from fastmle.api.model import fitted_of
    from fastmle.support.table import table_of

    fitted = load_model(model)
    if not (target or fitted_of(fitted).terms.target or fitted.formula):
        raise fastmle.InputError(
            "The model was fitted on an unnamed y. Name its column with --target."
        )
    options = row_options(weights, drop_missing, offset, exposure)
    options |= {"where": _rows(where), "unseen": unseen}
    scores = fitted.evaluate(data, target, metrics=joined(metrics), by=joined(by), **options)
    if by:
        return show_table(scores, as_json, style)
    if style != "text" and not as_json:
        return show_table(
            table_of({}, {name: [score] for name, score in scores.items()}), False, style
        )
    width = max(9, *map(len, scores))
    lines = (
        f"{name:<{width}} {value:{',' if name == 'n_obs' else '.6g'}}"
        for name, value in scores.items()
    )
    print(json.dumps(strict_json(scores)) if as_json else "\n".join(lines))


@app.command()
@reads_files
def effects(
    model: ModelFile,
    data: Data,
    variables: Annotated[
        list[str] | None, Option(help="The columns, as a,b. By default all.")
    ] = None,
    at: At = None,
    by: By = None,
    predictions: Annotated[
        bool, Option("--predictions", help="Average the predictions instead.")
    ] = False,
    scale: Annotated[str, Option(help="difference or ratio.")] = "difference",
    contrast: Annotated[str, Option(help="reference or pairwise.")] = "reference",
    differences: Annotated[
        str | None, Option(help="Compare the groups of this column of --by or --at.")
    ] = None,
    level: Level = 0.95,
    where: FittedWhere = None,
    weights: NewWeights = None,
    drop_missing: SkipMissing = False,
    unseen: Unseen = "raise",
    offset: NewOffset = None,
    exposure: NewExposure = None,
    style: Style = "text",
    as_json: AsJson = False,
) -> None:
    """Print average marginal effects, with their standard errors."""
    if predictions and (variables or (scale, contrast) != ("difference", "reference")):
        raise fastmle.InputError(
            "--predictions takes no --variables, --scale or --contrast. Set columns with --at."
        )
    fitted, values = load_model(model), _settings(at)
    options = row_options(weights, drop_missing, offset, exposure)
    options |= {"at": values, "by": joined(by), "level": level}
    options |= {"where": _rows(where), "unseen": unseen}
    table = (
        fitted.average_prediction(data, **options)
        if predictions
        else fitted.marginal_effects(
            data, joined(variables), scale=scale, contrast=contrast, **options
        )
    )
    show_table(table.differences(differences) if differences else table, as_json, style)


@app.command()
def estimate(
    model: ModelFile,
    expressions: Annotated[list[str], Argument(help="Of the parameters, such as 'a + b'.")],
    exponentiate: Exponentiate = False,
    level: Level = 0.95,
    style: Style = "text",
    as_json: AsJson = False,
) -> None:
    """Print any expressions of a saved model's parameters, with their standard errors."""
    table = load_model(model).estimate(*expressions, exponentiate=exponentiate, level=level)
    show_table(table, as_json, style)


@app.command()
@reads_files
def relativities(
    model: ModelFile,
    data: Data,
    at: At = None,
    level: Level = 0.95,
    where: FittedWhere = None,
    weights: NewWeights = None,
    drop_missing: SkipMissing = False,
    unseen: Unseen = "raise",
    offset: NewOffset = None,
    exposure: NewExposure = None,
    style: Style = "text",
    as_json: AsJson = False,
) -> None:
    """Print a rating table. The first value of each --at is its base."""
    options = row_options(weights, drop_missing, offset, exposure)
    options |= {"level": level, "where": _rows(where), "unseen": unseen}
    show_table(load_model(model).relativities(data, _settings(at), **options), as_json, style)


@app.command()
@reads_files
def calibration(
    model: ModelFile,
    data: Data,
    target: Target = None,
    by: By = None,
    bins: Annotated[int, Option(help="Of the prediction, without --by.")] = 10,
    where: Where = None,
    weights: NewWeights = None,
    drop_missing: SkipMissing = False,
    unseen: Unseen = "raise",
    offset: NewOffset = None,
    exposure: NewExposure = None,
    style: Style = "text",
    as_json: AsJson = False,
) -> None:
    """Print the actual and expected totals, in bins of the prediction or in groups."""
    options = row_options(weights, drop_missing, offset, exposure)
    options |= {"y": target, "bins": bins, "where": _rows(where), "unseen": unseen}
    show_table(load_model(model).calibration(data, joined(by), **options), as_json, style)


@app.command()
def compare(
    models: Annotated[list[Path], Argument(help="Models written by `fit --out`.")],
    names: Annotated[
        list[str] | None, Option(help="Their headings, as a,b. By default the files' names.")
    ] = None,
    keep: Annotated[list[str] | None, Option(help="A term to show. Repeatable.")] = None,
    drop: Annotated[list[str] | None, Option(help="A term to hide. Repeatable.")] = None,
    exponentiate: Exponentiate = False,
    show: Annotated[str, Option(help="Under each estimate: stderr or interval.")] = "stderr",
    level: Level = 0.95,
    digits: Annotated[int | None, Option(help="Decimal places.")] = None,
    labels: Annotated[list[str] | None, Option(help="As 'age=Age in years'. Repeatable.")] = None,
    stars: Annotated[
        str, Option(help="The p-values that earn a star, or none.")
    ] = "0.05,0.01,0.001",
    caption: Annotated[str | None, Option(help="For --format latex.")] = None,
    style: Style = "text",
    as_json: AsJson = False,
) -> None:
    """Print saved models side by side."""
    stems = [path.stem for path in models]
    headings = joined(names) or (stems if len({*stems}) == len(stems) else None)
    table = fastmle.compare(
        [*map(load_model, models)],
        headings,
        keep or None,
        drop=drop,
        exponentiate=exponentiate,
        show=show,
        level=level,
        digits=digits,
        labels=by_term("--labels", labels, "'age=Age in years'"),
        stars=stars != "none" and [number_in("--stars", text) for text in stars.split(",")],
    )
    show_table(table, as_json, style, caption)


@app.command()
def sql(
    model: ModelFile,
    table: Annotated[str | None, Option(help="A table's name, to put before each column.")] = None,
    offset: NewOffset = None,
    exposure: NewExposure = None,
    dialect: Annotated[
        str | None, Option(help="sqlite, duckdb or postgres. By default all.")
    ] = None,
    unseen: Annotated[str, Option(help="For a new level: nan, which is NULL, or zero.")] = "nan",
) -> None:
    """Print a saved model as a SQL expression or, with several classes, as JSON of one for each."""
    options = row_options(None, False, offset, exposure)
    found: Any = load_model(model).to_sql(
        table=table,
        offset=options["offset"],
        exposure=options["exposure"],
        dialect=dialect,
        unseen=unseen,
    )
    if isinstance(found, dict):
        found = json.dumps({str(label): text for label, text in found.items()}, indent=2)
    # Escaping a control character would change the SQL.
    if sys.stdout.isatty() and not found.replace("\n", "").isprintable():
        raise fastmle.InputError("A name or level has control characters. Send the SQL to a file.")
    if hasattr(sys.stdout, "reconfigure") and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # Other encodings could change it.
    elif (
        not found.isascii()
        and found.encode(code := sys.stdout.encoding or "utf-8", "replace").decode(code) != found
    ):
        raise fastmle.InputError(
            "This terminal cannot show a name or level. Send the SQL to a file."
        )
    print(found)
