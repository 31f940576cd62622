"""Fit every group: the plain ones in the compiled loop, and then each other as `fit` would."""

import math
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from threading import Lock
from typing import Any

import numpy as np

from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.opened import Data
from fastmle.data.sources.weights import sum_weights
from fastmle.data.terms.key_index import KeyIndex
from fastmle.data.terms.keys import Grouping, labels_of
from fastmle.errors import (
    AliasedColumnWarning,
    ConvergenceWarning,
    InferenceWarning,
    InputError,
    SeparationWarning,
    collecting,
    listing,
    warn,
)
from fastmle.fitting.call import Call
from fastmle.fitting.plan import Plan, plan
from fastmle.fitting.prepare import prepared
from fastmle.fitting.problem import FitProblem, build_problem
from fastmle.fitting.recording import columns_record
from fastmle.fitting.run import fit_prepared
from fastmle.many.groups.collection import Collection, Figures
from fastmle.many.groups.plain import MOST_ROWS, Batch, PlainModels, fit_batch, may_be_plain
from fastmle.many.groups.rows import SortedRows
from fastmle.model.fitted import Fitted
from fastmle.passes.threads import on_threads

# The troubles, gravest first. The gravest that occurs gives the class of the one warning.
_TROUBLES: dict[str, type[Warning]] = {
    "could not be fitted": ConvergenceWarning,
    "did not converge": ConvergenceWarning,
    "had separation": SeparationWarning,
    "had aliased columns": AliasedColumnWarning,
    "had another warning": InferenceWarning,
}


def _trouble(model: Fitted) -> str | None:
    has_each = (
        np.isnan(model.params).all(),
        not (model.converged or model.separated),
        model.separated,
        model.aliased and model.record.warnings,
        model.record.warnings,
    )
    return next((text for text, has in zip(_TROUBLES, has_each, strict=True) if has), None)


def _warn_once(models: dict[int, Fitted], keys: Sequence[Any]) -> None:
    found: dict[str | None, list[int]] = {text: [] for text in (*_TROUBLES, None)}
    for group in sorted(models):
        found[_trouble(models[group])].append(group)
    if not (troubles := [text for text in _TROUBLES if found[text]]):
        return
    counts = (
        f"{len(found[text]):,} {text} ({listing([keys[k] for k in found[text]], 3)})"
        for text in troubles
    )
    first = found[troubles[0]][0]
    warn(
        _TROUBLES[troubles[0]](
            f"Of {len(keys):,} groups, {'; '.join(counts)}. Each one's summary says why. For "
            f"{listing([keys[first]])}: {models[first].record.warnings[0]}"
        )
    )


def _unfitted(example: Fitted, n_obs: float, n_rows: int, reason: str) -> Fitted:
    """A model whose every figure is NaN."""
    options = {k: None if k == "theta" else v for k, v in example.record.family_options.items()}
    record = replace(
        example.record,
        family_options=options,
        sample=example.record.sample._replace(n_rows=n_rows),
        warnings=(reason,),
        notes=(),
        clustered_by={},
        design={},
        stages=None,
        outcome_sums=[math.nan],
        fingerprints=[],
    )
    if errors := example.uncertainty:
        root, lost = (
            np.full((1, errors.root.shape[1]), np.nan),
            ("separating", "unmeasured", "aliases"),
        )
        errors = replace(errors, root=root, undetermined=[], reason="", **dict.fromkeys(lost))  # type: ignore[arg-type]
    names = "_df_resid _loglik deviance null_deviance _sigma _sigma_unbiased _theta_stderr".split()
    nans: Any = {name: math.nan for name in names if getattr(example, name) is not None}
    return replace(
        example,
        params=np.full(example.params.shape, np.nan),
        n_obs=n_obs,
        converged=False,
        n_passes=0.0,
        history=(),
        aliased=(),
        separated=(),
        record=record,
        uncertainty=errors,
        alias_checks=None,
        effects=None,
        strata=example.strata and example.strata.unknown(),
        _dispersion=math.nan if example.family.dispersion.is_estimated else 1.0,
        **nans,
    )


@dataclass
class _Members:
    """Gives a group's model from its number. It outlives the fit, so it holds no rows."""

    n_dropped: np.ndarray
    models: dict[int, Fitted] = field(default_factory=dict)  # From the general solver.
    batches: list[tuple[np.ndarray, Batch]] = field(default_factory=list)  # With their groups.
    plain: PlainModels | None = None

    def __call__(self, group: int) -> Fitted:
        if (model := self.models.get(group)) is None:
            assert self.plain is not None
            groups, batch = self.batches[
                bisect(self.batches, group, key=lambda batch: batch[0][0]) - 1
            ]
            model = self.plain(batch, int(groups.searchsorted(group)))
        record = replace(model.record, sample=model.record.sample._replace(is_of_group=True))
        return replace(model, record=record, n_dropped=int(self.n_dropped[group]))


def _in_the_loop(
    problem: FitProblem, chosen: Plan, rows: SortedRows
) -> Iterator[tuple[np.ndarray, Batch]]:
    """Fit the small groups in the compiled loop. No fit depends on its batch or its thread."""
    source = problem.data.source
    assert isinstance(source, LocalSource)
    small = np.flatnonzero(rows.sizes <= MOST_ROWS)
    batches = [*rows.batches(small[:1], source), *rows.batches(small[1:], source)]
    reading = Lock() if source.n_parts > 1 else nullcontext()  # One part is mapped at a time.

    def fit(groups: np.ndarray) -> tuple[np.ndarray, Batch]:
        with reading:
            block, starts = rows.block(groups, source)
        return groups, fit_batch(problem, chosen, block, starts)

    return on_threads(fit, batches)


def _one(call: Call, data: Data, problem: FitProblem, start: Any, shared: Any) -> Fitted:
    """Fit one group by the general solver. `problem` is the problem of all the rows."""
    classes = problem.data.response.classes
    with collecting() as concerns:
        own = prepared(data, call.meaning, call.options, call.positive)
        seen = own.response.classes
        if classes is not None and seen is not None and len(seen) < len(classes):
            absent = [label for label in classes.tolist() if label not in seen.tolist()]
            raise InputError(f"y is never {listing(absent)} in this group. Merge rare classes.")
        model = fit_prepared(own, call.options, concerns, start, call.seed)
    return replace(model, classes=classes, record=replace(model.record, **shared))


def _count_dropped(data: Data, index: KeyIndex, count: int) -> np.ndarray:
    levels = [index.levels_of(columns)[0] for columns in data.dropped]
    return np.bincount(1 + np.concatenate([[-1], *levels]), minlength=count + 1)[1:]


def fit_each(call: Call, data: Data, start: Any, on_done: Callable[[int, int], None]) -> Collection:
    """Fit every group. `on_done` is told how many groups have been fitted, and of how many."""
    by, vectors = call.meaning.by, {**data.source.vectors}
    grouping = reduce(Grouping.crossed, [vectors[key.value] for key in by])
    pooled = prepared(data, replace(call.meaning, absorbed=()), call.options, call.positive)
    problem, rows = (
        build_problem(pooled, call.options),
        SortedRows.of(grouping, data.source.weights),
    )
    chosen, index, count = plan(problem), KeyIndex(tuple(by), rows.labels), len(rows.sizes)
    members = _Members(_count_dropped(data, index, count))
    options, width = call.options, data.terms.edges[1]
    if call.meaning.absorbed or options.family.is_conditional:
        shape: tuple[int, ...] = (width,)
    elif options.has_instruments:
        shape = (width + options.fit_intercept,)
    else:
        shape = problem.reported(np.zeros(problem.objective.coordinates.size)).shape
    figures = Figures.blank(count, shape)

    if start is None and may_be_plain(problem, chosen):
        for groups, batch in _in_the_loop(problem, chosen, rows):
            members.batches.append((groups, batch))
            plain = groups[is_plain := batch.is_plain]
            figures.params[plain], figures.n_obs[plain] = (
                batch.params[is_plain],
                batch.n_obs[is_plain],
            )
            figures.stderr[plain] = batch.stderr[is_plain] if chosen.cov else np.nan
            figures.converged[plain] = True
            on_done(int(figures.converged.sum()), count)
    left, examples = np.flatnonzero(~figures.converged), np.flatnonzero(figures.converged)[:1]
    if len(left) or len(rows.order) < data.source.n_rows:
        pooled.source.require_finite()  # A bad value is the caller's mistake, and no group's.

    failures, shared = {}, columns_record(pooled)
    others = {key.value for key in by} - {key.value for key in call.meaning.other_keys}
    source = replace(data.source, vectors={k: v for k, v in vectors.items() if k not in others})
    for done, (group, own) in enumerate(rows.sources(np.union1d(left, examples), source)):
        try:
            model = _one(call, replace(data, source=own, n_dropped=0), problem, start, shared)
        except InputError as error:
            weighting = sum_weights(own.weights, call.options.weight_type, own.n_rows)
            failures[group] = weighting.n_obs, own.n_rows, str(error)
            continue
        if group in examples:
            members.plain = PlainModels(model, pooled.weighting)
        else:
            members.models[group] = model
        on_done(count - len(left) + done, count)

    keys = labels_of(rows.labels)
    if len(failures) == count:
        raise InputError(f"No group can be fitted. For {listing(keys[:1])}: {failures[0][2]}")
    example = members(min({*range(count)} - {*failures}))
    members.models |= {group: _unfitted(example, *failure) for group, failure in failures.items()}
    for group, model in members.models.items():
        figures.put(group, model)
    _warn_once(members.models, keys)
    is_named = all(isinstance(call.meaning.vectors[key], str) for key in by)
    return Collection(index, is_named, example, figures, members)
