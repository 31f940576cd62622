"""A model as SQL."""

from typing import Any

import numpy as np

from fastmle.after.scoring.lowering import means_of
from fastmle.expression.sql.limits import MOST_CHARACTERS, too_long
from fastmle.expression.sql.writer import DIALECTS, write_sql
from fastmle.families.traced import Traced
from fastmle.model.fitted import Fitted
from fastmle.support.checks import require_choice

# Each parameter takes at least this many characters of SQL, with its level or column.
_FEWEST_CHARACTERS = 40


def to_sql(
    model: Fitted, table: str | None, offset: Any, exposure: Any, dialect: str | None, unseen: str
) -> str | dict[Any, str]:
    require_choice("dialect", dialect, (None, *DIALECTS))
    require_choice("unseen", unseen, ("nan", "zero"))
    count = model.pruned.params.size * len(np.atleast_2d(model.params))
    count += sum(len(factor.values) for factor in model.by_level.factors) if model.by_level else 0
    if count * _FEWEST_CHARACTERS > MOST_CHARACTERS:  # Refuse before writing any SQL.
        raise too_long()
    keeps_infinity = isinstance(model.family, Traced) and model.family.may_have_infinite_mean
    texts = write_sql(means_of(model, offset, exposure, unseen), dialect, table, keeps_infinity)
    if model.family.has_one_mean:
        return texts[0]
    return dict(zip(np.asarray(model.classes).tolist(), texts, strict=True))
