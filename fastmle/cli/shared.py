"""What the commands share: the app, their common options, and how they print."""

import functools
import inspect
import json
import math
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import fastmle
from fastmle.errors import collecting, printable

Command = Callable[..., None]
BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 2, 3, 130

_MOST_LINES = 60

app = typer.Typer(
    help="Logistic, linear, Poisson and other regression models, on files of any size.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[
    list[str],
    Argument(help="Files, folders or globs: CSV, Parquet, Arrow, Excel, Stata, SPSS or SAS."),
]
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
DateFormat = Annotated[str | None, Option(help="CSV: the format of dates, such as %d/%m/%Y.")]
ShortRows = Annotated[
    bool, Option("--short-rows", help="CSV: rows may leave off their last fields.")
]
Sheet = Annotated[str | None, Option(help="Workbooks: the name of the sheet.")]
Codes = Annotated[
    list[str] | None, Option(help="Stata, SPSS: columns to read without labels, as a,b.")
]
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
Metrics = Annotated[
    list[str] | None,
    Option(
        help="Any of auc, average_precision, ks, brier, gini, deviance, mae, r2 and "
        "actual_over_expected, as a,b."
    ),
]
Exponentiate = Annotated[bool, Option("--exponentiate", help="Show odds or rate ratios.")]
ShowProgress = Annotated[bool | None, Option(help="By default, after two seconds on a terminal.")]


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def split(text: str | None) -> list[str] | None:
    """Split at commas outside quotes and brackets. Any bracket closes any other, as in (0, 1]."""
    import csv

    if text is None:
        return None
    masked, opened = text, []
    for mark in re.finditer(r'"[^"]*"|([(\[{])|([)\]}])', text):
        if mark[1]:
            opened.append(mark.start())
        elif mark[2] and opened:
            start, end = opened.pop(), mark.end()
            masked = masked[:start] + text[start:end].replace(",", "\0") + masked[end:]
    return [name.strip().replace("\0", ",") for name in next(csv.reader([masked]), [])]


def joined(lists: list[str] | None) -> list[str] | None:
    """Gather into one list the names from an option that takes a,b and may be repeated."""
    return [name for names in lists for name in split(names) or ()] if lists else None


def by_term(flag: str, pairs: list[str] | None, example: str) -> dict[str, str]:
    """Parse term=value pairs. Each is split at its last "=", as a term's name may contain one."""
    if not all("=" in pair for pair in pairs or ()):
        raise fastmle.InputError(f"{flag} needs term=value, such as {example}.")
    return dict(pair.rsplit("=", 1) for pair in pairs or ())


def _source(
    data: Data,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = "utf-8",
    missing_values: MissingValues = None,
    names: Names = None,
    text: Text = None,
    date_format: DateFormat = None,
    short_rows: ShortRows = False,
    sheet: Sheet = None,
    codes: Codes = None,
) -> Any:
    return fastmle.Csv(
        data,
        delimiter={"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter or "", delimiter),
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        missing_values=joined(missing_values),
        names=split(names),
        text=joined(text),
        date_format=date_format,
        short_rows=short_rows,
        sheet=sheet,
        codes=joined(codes),
    )


def cluster_columns(given: list[str] | None, X: Any) -> Any:
    """Parse --cluster as a,b, unless the whole text, with any comma, is one column's name."""
    from fastmle.data.readers.opening import open_table

    if given and len(given) == 1:
        with collecting():  # Drop the warnings, which come again when the files are read.
            table = open_table(X, []) if "," in given[0] else None
        if "," not in given[0] or (table and given[0] in table.names):
            return given[0]
    return joined(given)


def on_cluster(data: Any, address: str, stack: ExitStack) -> Any:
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
    return SharedFiles(data.path)


def strict_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(strict_json, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def load_model(path: Path) -> Any:
    if isinstance(found := fastmle.load(path), fastmle.Groups):
        raise fastmle.InputError(
            f"{path} holds a model for each group, which only `summary` and `predict` read. In "
            "Python, fastmle.load(path)[key] is one of them."
        )
    return found


def _show_groups(groups: Any, as_json: bool) -> None:
    from fastmle.api.groups import columns_of
    from fastmle.support.table import table_of

    shown = None if as_json else _MOST_LINES
    columns = {name: column[:shown].tolist() for name, column in columns_of(groups).items()}
    numbers = {name: columns[name] for name in ("estimate", "stderr", "n_obs")}
    labels = {name: column for name, column in columns.items() if name not in numbers}
    heading = f"{len(groups):,} groups, of which {groups.converged.sum():,} converged"
    footing = ["For all the rows, pass --json."] * (groups.params.size > _MOST_LINES)
    print(
        json.dumps(strict_json(columns))
        if as_json
        else table_of(labels, numbers, [heading], footing)
    )


def show_summary(
    model: Any, as_json: bool, exponentiate: bool, style: str = "text", **chosen: Any
) -> None:
    if isinstance(model, fastmle.Groups):
        if exponentiate or style != "text" or any(chosen.values()):
            raise fastmle.InputError("Groups are shown whole, as they are. Leave out that option.")
        return _show_groups(model, as_json)
    table = model.summary(exponentiate, **chosen)
    if not as_json:
        return show_table(table, False, style)
    print(json.dumps(strict_json({"stderr": None} | table.to_dict())))


Style = Annotated[str, Option("--format", help="text, markdown, latex, html or csv.")]


def takes(read: Callable[..., Any], name: str) -> Callable[[Command], Command]:
    """Give a command the options of `read`, in place of its parameter `name`, which gets the
    result."""
    added = inspect.signature(read).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_options(**given: Any) -> None:
            found = read(**{option: given.pop(option) for option in added})
            command(**given, **{name: found})

        own = inspect.signature(command).parameters
        groups = (added.values() if option == name else [own[option]] for option in own)
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for group in groups for p in group]
        # The help lists what is required first, and the options of CSV files last.
        parameters.sort(
            key=lambda p: (p.default is not p.empty, read is _source and p.name in added)
        )
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        return with_options

    return decorate


reads_files = takes(_source, "data")


def row_options(
    weights: str | None, drop_missing: bool, offset: str | None, exposure: str | None
) -> dict[str, Any]:
    return {
        "weights": 1 if weights == "1" else weights,
        "missing": "nan" if drop_missing else None,
        "offset": 0 if offset == "0" else offset,
        "exposure": 1 if exposure == "1" else exposure,
    }


def require_style(style: str) -> None:
    from fastmle.support.checks import require_choice

    require_choice("--format", style, ("text", "markdown", "latex", "html", "csv"))


def show_table(table: Any, as_json: bool, style: str, caption: str | None = None) -> None:
    require_style(style)
    if caption and (as_json or style != "latex"):
        raise fastmle.InputError("--caption needs --format latex.")
    if as_json:
        print(json.dumps(strict_json(table.to_dict()), default=str))
    elif style == "csv":
        lines = table.to_csv().replace("\r\n", "\n").split("\n")[:-1]
        print("\n".join(map(printable if sys.stdout.isatty() else str, lines)))
    elif caption:
        print(table.to_latex(caption))
    else:
        print(table if style == "text" else getattr(table, f"to_{style}")())


def number_in(flag: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise fastmle.InputError(f"{flag} has {text!r}, which is no number. See --help.") from None
