"""What the readers of other programs' files share."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastmle.errors import InputError
from fastmle.expression.values import LARGEST_EXACT


def require_extra(module: str, path: Path, what: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{path} is {what}, which needs the `formats` extra: pip install 'fastmle[formats]'."
        )


def whole_as_integers(numbers: Any) -> Any:
    """Turn whole floats into integers. These programs keep IDs as floats, which would be written
    out with an exponent."""
    is_whole = pc.and_(
        pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), float(LARGEST_EXACT))
    )
    return numbers.cast(pa.int64()) if pc.all(is_whole).as_py() else numbers
