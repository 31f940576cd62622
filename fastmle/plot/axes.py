"""What the plots share."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from fastmle.errors import InputError, printable
from fastmle.support.table import Table, table_of

MOST_ROWS = 200  # More estimates than this cannot be read.


def axes_for(ax: Any, height: float = 4.0) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("fastmle.plot needs matplotlib. Install the `plot` extra.") from error
    ax = pyplot.subplots(figsize=(6.0, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def drawn(ax: Any, numbers: Table | Mapping[str, Any], n_labels: int = 0) -> Any:
    """Return the axes, with the numbers kept for `table`. The first `n_labels` columns are text."""
    if not isinstance(numbers, Table):
        columns = [(k, v.tolist() if hasattr(v, "tolist") else [*v]) for k, v in numbers.items()]
        numbers = table_of(dict(columns[:n_labels]), dict(columns[n_labels:]))
    vars(ax)["_fastmle_table"] = numbers
    return ax


def table(ax: Any) -> Table:
    """The numbers of the last plot that was drawn on these axes."""
    if (found := getattr(ax, "_fastmle_table", None)) is None:
        raise InputError(
            "plot.table needs the axes that another function of fastmle.plot returned."
        )
    return cast(Table, found)


def label_ticks(ax: Any, texts: Sequence[str]) -> None:
    """Label the ticks of the x axis with the names of levels."""
    texts = [*map(printable, texts)]
    ax.set_xticks(
        range(len(texts)), texts, parse_math=False, rotation=90 * (sum(map(len, texts)) > 50)
    )


def legend(ax: Any, lines: Sequence[Any], texts: Sequence[str]) -> None:
    """Add a legend. A long one goes beside the axes, where it hides no curve."""
    place = (
        {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
        if len(texts) > 3
        else {}
    )
    for text in ax.legend(lines, [*map(printable, texts)], frameon=False, **place).get_texts():
        text.set_parse_math(False)
