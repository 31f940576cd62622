"""Score a path's models on the rows of `validation`, which they meet as any new data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastmle.data.formula.calls import learns, walk
from fastmle.data.readers.table import from_levels
from fastmle.data.sources.dask import SharedFiles
from fastmle.data.terms.labels import as_column, match_label
from fastmle.data.terms.new_data import NewRows
from fastmle.errors import InputError, InputWarning, prefixed, warn
from fastmle.expression.values import Coded
from fastmle.families import Family
from fastmle.kernels.kinds import Kind
from fastmle.many.paths.scoring import score_rows
from fastmle.model.fitted import Fitted
from fastmle.model.outcomes import outcomes
from fastmle.model.reading import given_rows, with_outcome, with_weights
from fastmle.model.rows import NewData, reduce_rows, unknown_rows
from fastmle.passes.blas import single_threaded_blas
from fastmle.passes.block import Block
from fastmle.passes.request import Request
from fastmle.passes.threads import thread_limit
from fastmle.support.remedies import speaking, spelt, stock

# If over this share of the held-out weight is unscored, the score would describe other rows.
_MOST_UNSCORED = 0.1
_WHY_UNSCORED = (
    "They have a class that no training row has, or lie outside the training rows' cut(). Give "
    "cut() its own breaks, or split the rows in another way."
)


class _NewClasses(NewData):
    """Rows of a class that the model lacks get no prediction, in place of an error."""

    def scored(self, may_prune: bool = True) -> Iterator[tuple[NewRows, np.ndarray]]:
        classes = [] if self.model.classes is None else self.model.classes.tolist()
        for rows, eta in super().scored(may_prune):
            y = as_column(rows.y)
            if not isinstance(y, Coded):
                labels, codes = np.unique(y, return_inverse=True)
                y = from_levels(codes, labels.tolist())
            is_new = [match_label(label, classes) is None for label in y.levels]
            if (are_new := y.lookup(is_new, False, bool)).any():
                eta[are_new] = np.nan
                known = [classes[0] if new else k for k, new in zip(y.levels, is_new, strict=True)]
                yield replace(rows, y=replace(y, levels=known)), eta
            else:
                yield rows, eta


def _sums(params: np.ndarray, families: list[Family], data: NewData) -> np.ndarray:
    """Each model's deviance, the weight that was scored, and the weight and rows that were not."""
    sums, unscored = np.zeros(len(families) + 1), np.zeros(2)
    for eta, y, weights, rows in outcomes(data):
        weights = np.ones(len(y)) if weights is None else weights
        is_unknown = unknown_rows(eta)
        unscored += weights[is_unknown].sum(), np.count_nonzero(weights[is_unknown])
        block = Block(rows.block.design, {**rows.block.vectors, "y": y, "weights": weights})
        request = Request(Kind.EACH_ETA, None, params, np.zeros(block.design.n_columns))
        sums += score_rows(block, np.flatnonzero(~is_unknown & (weights > 0)), request, families)
    return np.append(sums, unscored)


def held_out_rows(
    model: Fitted, X: Any, where: Any, given: SimpleNamespace, unseen: str
) -> NewData:
    """Open the held-out rows as new data for `model`. `given` has the arguments of the fit."""
    family, terms = model.family, model.terms
    calls = (call for node in terms.recipe.nodes.values() for call in walk(node))
    has_own_range = any(call.is_call("cut") and learns(call) for call in calls)
    X = X.paths if isinstance(X, SharedFiles) else X
    data = given_rows(model, X, where, offset=given.offset, exposure=given.exposure, unseen=unseen)
    data = replace(
        with_weights(
            with_outcome(data, None if isinstance(given.y, str) else given.y), given.weights
        ),
        written_offset=terms.recipe.offset,  # The fit added `offset` to the formula's.
        # The rows that a fit would drop are gone by then, so NaN marks one that none can predict.
        missing="raise" if given.missing == "raise" and not has_own_range else "nan",
    )
    return data if family.has_one_mean else _NewClasses(**vars(data))


def validation_deviances(
    models: Sequence[Fitted], X: Any, where: Any, given: SimpleNamespace
) -> np.ndarray:
    """Each model's mean deviance, from one read. `given` has the arguments of the fit."""
    families = [model.family for model in models]
    if families[0].has_one_mean:  # Deviances at different thetas cannot be compared.
        families = families[-1:] * len(models)
    params = np.concatenate([*map(Fitted.full_params, models)])
    function = partial(_sums, params, families)
    with (
        prefixed("The held-out rows cannot be scored."),
        speaking(or_allow_missing=stock("or_drop_from_fit")),
        thread_limit(given.n_threads),
        single_threaded_blas(),
        np.errstate(all="ignore"),
    ):
        sums = reduce_rows(held_out_rows(models[0], X, where, given, "zero"), function, np.add)
    deviances, (scored, unscored, n_unscored) = sums[:-3], sums[-3:]
    if n_unscored:
        cause = f"The training rows' fit cannot predict {n_unscored:,.0f} of the held-out rows"
        if unscored > _MOST_UNSCORED * (scored + unscored):
            raise InputError(f"{cause}. {_WHY_UNSCORED}")
        warn(InputWarning(f"{cause}, so cv_deviance leaves those out. {_WHY_UNSCORED}"))
    if not scored:
        raise InputError(
            f"No held-out row is complete and has weight. Check {spelt('validation')}."
        )
    return np.asarray(np.where(np.isnan(deviances), np.inf, deviances / scored))
