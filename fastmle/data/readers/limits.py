"""How wide a file may be."""

from typing import Any

from fastmle.errors import InputError

# Arrow keeps a few kB for each column, whether or not it is used.
MOST_COLUMNS = 100_000


def require_few_columns(path: Any, n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(
            f"{path} has {n_columns:,} columns, and the limit for a file is {MOST_COLUMNS:,}. Save "
            "only the columns in use or, in Python, pass an array or a sparse matrix."
        )
