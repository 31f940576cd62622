"""What the plots share."""

from typing import Any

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
