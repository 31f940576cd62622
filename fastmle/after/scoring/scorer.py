"""A model as a function of one row, in plain Python."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmle._pickles import restore
from fastmle.after.scoring.lowering import Reason, means_of, reasons_of
from fastmle.errors import InputError
from fastmle.expression.arrays import ColumnError
from fastmle.expression.graph import nodes_of
from fastmle.expression.levels import is_missing
from fastmle.expression.scalars import Row, UnseenError, compile_rows
from fastmle.model.fitted import Fitted
from fastmle.support.checks import require_choice, require_count
from fastmle.support.remedies import spelt


class Explained(NamedTuple):
    """What a scorer with `explain` gives."""

    prediction: Any
    reasons: dict[str, float]  # The contributions that are not 0, from the largest in size.


class _Explainer:
    def __init__(self, reasons: Sequence[Reason], count: int) -> None:
        self._count, self._labels = count, []
        roots = [reason.value for reason in reasons]
        for prefix, parts, _ in reasons:
            own = []
            for name, levels, position in parts:
                texts = [*(f"{name} {level}" for level in levels), name]
                own.append((texts, len(roots) if position else None))
                roots += [position] if position else []
            self._labels.append((prefix, own))
        self._values = compile_rows(roots) if roots else lambda row: []

    def __call__(self, row: Row) -> dict[str, float]:
        values, found = self._values(row), dict[str, float]()
        for k in heapq.nlargest(self._count, range(len(self._labels)), lambda k: abs(values[k])):
            prefix, parts = self._labels[k]
            texts = (
                values_by_level[-1 if at is None else int(values[at])]
                for values_by_level, at in parts
            )
            found |= {prefix + ":".join(texts): values[k]} if values[k] else {}
        return found


class Scorer:
    """Call it with a dict of one row's raw columns. It gives the mean, the positive class's
    probability, or a dict of each class's."""

    def __init__(
        self,
        model: Fitted,
        offset: Any,
        exposure: Any,
        missing: str,
        unseen: str,
        explain: int | None = None,
        centres: Sequence[float] = (),
    ) -> None:
        require_count("explain", explain)
        self._explanation = [explain, centres] if explain else []
        self._explainer = explain and _Explainer(reasons_of(model, unseen, centres), explain)
        require_choice("missing", missing, ("raise", "nan"))
        require_choice("unseen", unseen, ("raise", "nan", "zero"))
        self._arguments, self._missing, self._unseen = (model, offset, exposure), missing, unseen
        means = means_of(model, offset, exposure, unseen)
        self._columns = [expr.value for expr in nodes_of(*means) if expr.op == "column"]
        self._means = compile_rows(means)
        self._classes = None if model.family.has_one_mean else np.asarray(model.classes).tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (
            "scorer",
            [*self._arguments, self._missing, self._unseen, *self._explanation],
        )

    def _why_no_value(self, row: Row) -> InputError:
        remedy = f"or pass {spelt('missing', 'nan')}."
        for name in self._columns:
            if is_missing(value := row[name]):
                return InputError(f"{name!r} is missing. Fill it in, {remedy}")
            if value in (math.inf, -math.inf):
                return InputError(f"{name!r} is {value}, which is no finite number. Correct it.")
        return InputError(f"A term has no value in this row, as with log(0). Correct it, {remedy}")

    def _why_unseen(self, error: UnseenError) -> InputError:
        (name, why), level = error.args
        if name is None:
            return InputError(why[0].upper() + why[1:])
        return InputError(
            f"{name!r}: the level {level!r} was not met in training. Pass "
            f"{spelt('unseen', 'zero')} or {spelt('unseen', 'nan')}."
        )

    def __call__(self, row: Row) -> Any:
        try:
            means = self._means(row)
            if math.isnan(means[0]) and self._missing == "raise":
                raise self._why_no_value(row)
        except KeyError as error:
            raise InputError(f"The row lacks {error}, which the model needs. Add it.") from None
        except (IndexError, TypeError):
            if isinstance(row, Mapping):
                raise
            raise InputError(
                "A scorer takes one row as a dict of its columns. For arrays, use predict."
            ) from None
        except ColumnError as error:
            raise InputError("Column {1!r}: {0}".format(*error.args)) from None
        except UnseenError as error:
            if self._unseen == "raise":
                raise self._why_unseen(error) from None
            means = [math.nan] * len(self._classes or [None])
        found = means[0] if self._classes is None else dict(zip(self._classes, means, strict=True))
        if not self._explainer:
            return found
        return Explained(found, {} if math.isnan(means[0]) else self._explainer(row))
