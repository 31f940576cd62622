"""The `fastmle` command. Everything heavy is imported on use, so that --help answers at once."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import fastmle
from fastmle.cli import analysis, fitting  # noqa: F401  They add their commands.
from fastmle.cli.shared import (
    BAD_INPUT,
    INTERRUPTED,
    Data,
    ModelFile,
    NewExposure,
    NewOffset,
    ShowProgress,
    Unseen,
    app,
    joined,
    number_in,
    reads_files,
    say,
    split,
)
from fastmle.cli.spelling import FLAGS
from fastmle.errors import FormulaError, collecting
from fastmle.support.remedies import speaking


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
def predict(
    model: ModelFile,
    data: Data,
    out: Annotated[Path, Option(help="A .csv, .tsv (either with .gz) or .parquet file.")],
    keep: Annotated[list[str] | None, Option(help="Columns to carry through, as a,b.")] = None,
    threshold: Annotated[
        float | None, Option(help="Predict the positive class above this probability.")
    ] = None,
    quantiles: Annotated[
        str | None, Option(help="Write these quantiles of y too, as 0.1,0.9.")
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
    from fastmle.cli.outputs import check_output, free_parquet_name
    from fastmle.cli.predictions import predictions_file, write_predictions
    from fastmle.support.progress import Progress

    fitted, kept = fastmle.load(model), joined(keep) or []
    check_output(out, predictions_file(fitted, out, kept), data, model)
    with closing(Progress(progress)) as bar, speaking(or_drop_new_rows=", or pass --missing nan"):
        written = write_predictions(
            fitted,
            data,
            out,
            bar.reading,
            keep=kept,
            threshold=threshold,
            quantiles=[number_in("--quantiles", text) for text in split(quantiles) or ()],
            missing=missing,
            unseen=unseen,
            offset=0 if offset == "0" else offset,
            exposure=1 if exposure == "1" else exposure,
        )
    blanks = f" {written.n_blank:,} have a missing value or an unseen level, and so no prediction."
    say(f"Wrote {written.n_rows:,} rows to {out}.{blanks if written.n_blank else ''}")
    if count := written.n_guarded:
        say(
            f"{count:,} {'cell' if count == 1 else 'cells'} got a leading apostrophe, so that a "
            "spreadsheet will not run the text as a formula. For the exact text, as a join needs, "
            f"pass --out {free_parquet_name(out)} instead."
        )


@app.command("compile")
def compile_kernels() -> None:
    """Compile the common kernels for this processor now, so that no later fit waits for them."""
    from fastmle.cli.precompile import precompile

    precompile()
    say("The kernels are compiled. NUMBA_CACHE_DIR, if it is set, says where they are kept.")


def main(arguments: list[str] | None = None) -> int:
    if hasattr(sys.stdout, "reconfigure"):  # A name that the terminal cannot show must not stop us.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with speaking(FLAGS), collecting() as concerns:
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
