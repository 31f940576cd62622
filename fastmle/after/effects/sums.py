"""Sums over rows of a model's predictions and effects, with their gradients in its parameters."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastmle.after.effects.doubts import N_DOUBTS, Probes
from fastmle.after.effects.means import Means, means_of
from fastmle.after.effects.pairs import Pairs, pair_sums
from fastmle.after.effects.variables import Change, Setting, made_up_column, smooth_variables
from fastmle.after.grouped import add_by_key, column_sums, groups_of
from fastmle.data.readers.arrays import row_numbers
from fastmle.data.terms.new_data import NewRows
from fastmle.data.terms.roles import Role, with_exposure
from fastmle.data.terms.spans import is_zero_or_one
from fastmle.errors import InputError, numbered_among
from fastmle.expression.syntax import column_node
from fastmle.model.fitted import Fitted
from fastmle.model.rows import NewData, counted_rows, predictors, products
from fastmle.passes.block import Block
from fastmle.passes.design import Design

_MOST_VALUES = 2**19  # The most values of gradients that are made at a time.


@dataclass(frozen=True)
class _Rows:
    """A chunk, of which `some` rows count."""

    model: Fitted
    probes: Probes
    rows: NewRows
    eta: np.ndarray  # For the rows that count.
    some: Any
    weights: np.ndarray | None
    codes: np.ndarray | None
    n_groups: int
    # The whole chunk, if these rows are only some of its groups.
    whole: "_Rows | None" = None
    # A column's place, and the value that it is taken to have in every row.
    pinned: tuple[int, float] | None = None

    def _sums(self, design: Design, values: np.ndarray | Pairs) -> np.ndarray:
        if isinstance(values, Pairs):
            a = values.a if self.weights is None else values.a * self.weights
            return pair_sums(design, Pairs(a, values.b), self.codes, self.n_groups)
        values = values if self.weights is None else values * self.weights
        return column_sums(design, values, self.codes, self.n_groups)

    def totals(self, values: np.ndarray | Pairs) -> np.ndarray:
        return self._sums(Design(len(self.eta), 0), values)

    @property
    def size(self) -> float:
        """About how many values the chunk holds."""
        design = self.rows.block.design
        return design.n_rows * (len(design.places) + design.entries_per_row + 2) + self.eta.size

    def of_groups(self, is_chosen: np.ndarray) -> "_Rows":
        if self.codes is None or is_chosen.all():
            return self
        (block, chunk), stays = (self.rows.block, self.rows.chunk), is_chosen[self.codes]
        mask = np.zeros(block.n_rows, bool)
        mask[self.some] = stays
        picks, counted = row_numbers(mask), np.flatnonzero(stays)
        block = Block(block.design.keep(picks), block.vectors_at(picks))
        return replace(
            self,
            rows=NewRows(block, chunk=chunk and chunk.narrowed(mask, True), maker=self.rows.maker),
            eta=self.eta[counted],
            some=slice(None),
            weights=None if self.weights is None else self.weights[counted],
            codes=(is_chosen.cumsum(dtype=self.codes.dtype) - 1)[self.codes[counted]],
            n_groups=int(is_chosen.sum()),
            whole=self,
        )

    def _kept(self, design: Design) -> Design:
        return design if isinstance(self.some, slice) else design.keep(self.some)

    @cached_property
    def _design(self) -> Design:
        return self._kept(self.rows.block.design)

    def own_sums(self, values: np.ndarray | Pairs) -> np.ndarray:
        sums = self._sums(self._design, values)
        if self.pinned:
            sums[..., 1 + self.pinned[0]] = self.pinned[1] * sums[..., 0]
        return sums

    @cached_property
    def means(self) -> Means:
        copy = replace(self)  # A cycle would keep the arrays until the garbage is collected.
        return means_of(self.model, self.eta, copy.own_sums, copy.totals)

    @cached_property
    def probed(self) -> np.ndarray:
        return self.probes.of(self._design, self.pinned)

    @cached_property
    def _by_column(self) -> Any:
        return self._design.take(np.arange(len(self.eta))).as_scipy().tocsc()

    def numbers(self, column: str) -> np.ndarray:
        """The numbers that a raw column holds, in any order. Missing ones are left out."""
        if (maker := self.rows.maker) and self.rows.chunk:
            values = replace(maker.scope(self.rows.chunk), fills={}).numbers(column_node(column))[
                self.some
            ]
            return values[~np.isnan(values)] if column in maker.terms.recipe.fills else values
        design, (place,) = self._design, self.model.terms.places[column]
        if design.is_csr:
            stored = self._by_column.data[slice(*self._by_column.indptr[place : place + 2])]
            return np.append(stored, [0.0] * (len(stored) < design.n_rows))
        values = design.dense_columns[place]
        return np.asarray(values[design.picks] if design.is_picked(values) else values)

    def spread(self, column: str) -> float:
        """Return a long step in a column. A slope is multiplied by this before it is probed."""
        values, span = self.numbers(column), self.model.record.spans.get(column)
        spread = np.fmax(
            np.ptp(values) if len(values) else 0.0, span.high - span.low if span else 0
        )
        return float(spread or np.abs(values).max(initial=0.0) or 1.0)

    @cached_property
    def _by_level(self) -> Any:
        """Each row's absorbed or random effects, which no setting changes."""
        if not self.model.by_level:
            return 0.0
        return self.eta - predictors(self.model, self.rows.block)[self.some]

    def at(self, setting: Setting) -> "_Rows":
        if not any(setting):
            return self
        terms, rows = self.model.terms, self.rows
        firsts = np.zeros(rows.block.n_rows, np.int8)
        inside, whole = (
            {k: made_up_column(terms, k, [v], firsts) for k, v in values.items()}
            for values in setting
        )
        design, offset, chunk = rows.block.design, rows.block.offset, rows.chunk
        if rows.maker and chunk:
            chunk = rows.maker.with_columns(chunk, inside)
            design = rows.maker.design(chunk, whole)
            offset, exposure, _ = rows.maker.numbers(chunk)
            offset = with_exposure(offset, exposure, chunk.place)
        elif design.sparse:
            raise InputError("A sparse X cannot have a column set to one value. Pass a dense one.")
        else:
            own = zip(terms.columns, design.dense_columns, strict=True)
            design = replace(design, dense=[inside.get(name, value) for name, value in own])
        block = Block(design, {} if offset is None else {"offset": offset})
        eta = predictors(self.model, block)[self.some] + self._by_level
        return replace(self, rows=replace(rows, block=block, chunk=chunk), eta=eta)

    def _pinned_in_turn(self, place: int, values: Sequence[float]) -> Iterator["_Rows"]:
        """Yield the rows at each value, as `at` would, for a column that is a term of its own. No
        design is made, so X may be CSR."""
        own = products(self._design, np.eye(1, self._design.n_columns + 1, place + 1))[:, 0]
        for value in values:
            eta = self.eta + np.multiply.outer(
                value - own, self.model.coef_by_predictor[..., place]
            )
            yield replace(self, eta=eta, pinned=(place, value))

    def _offset_slope(self, column: str) -> Any:
        maker, chunk, total = self.rows.maker, self.rows.chunk, 0.0
        if not (maker and chunk):
            return total
        scope, name = maker.scope(chunk), maker.theirs.get(column, column)
        if offset := maker.vectors.get(Role.OFFSET):
            total += offset.name == name
            if offset.expression and self.model.terms.recipe.has_slope(offset.expression, column):
                total += scope.slope(offset.expression, column)[self.some]
        if (exposure := maker.vectors.get(Role.EXPOSURE)) and exposure.name == name:
            total += 1 / scope.numbers(column_node(column))[self.some]
        return total

    def _own_place(self, column: str) -> int | None:
        """Return the place of the column's parameter, if the column is a term and is in no
        other."""
        terms = self.model.terms
        is_in_others = any(column in node.columns for node in terms.recipe.nodes.values())
        if is_in_others or column in terms.recipe.fills or np.any(self._offset_slope(column)):
            return None
        places = [*terms.places.get(column, ())]
        return places[0] if len(places) == 1 and terms.names[places[0]] == column else None

    def _slope(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The summed slope of the mean in a raw column, and the probes' slopes.

        The design is linear in each variable, so its derivative is the design of that variable's
        derivative, in the terms that have it.
        """
        model, terms, rows, probes = self.model, self.model.terms, self.rows, self.probes
        if (place := self._own_place(column)) is not None:
            return self.means.own_slope(place), probes.multipliers[None, :, 1 + place]
        move, parts = np.zeros(self.eta.shape), []
        np.atleast_2d(move.T)[0] += self._offset_slope(column)  # Only the first eta has offsets.
        probed = np.zeros((1, len(probes.multipliers)))
        for variable in smooth_variables(model, column):
            assert rows.maker is not None
            assert rows.chunk is not None
            values = rows.maker.scope(rows.chunk).slope(terms.recipe.node(variable), column)
            design = self._kept(rows.maker.design(rows.chunk, {variable: values}))
            mask = np.isin(np.arange(-1, design.n_columns), terms.places[variable])
            params = model.full_params().reshape(-1, len(mask)) * mask
            move += products(design, params).reshape(move.shape)
            probed = probed + probes.masked(mask).of(design)
            parts.append((design, mask))
        return self.means.slope(
            move, lambda values: sum(mask * self._sums(part, values) for part, mask in parts)
        ), probed

    def _with_doubts(self, sums: np.ndarray, doubts: Sequence[np.ndarray]) -> np.ndarray:
        counts = np.zeros((*sums.shape[:2], N_DOUBTS))
        for k, mask in enumerate(doubts):
            counts[..., k] = self.totals(np.broadcast_to(mask, len(self.eta)).astype(float))
        return np.concatenate([counts, sums], axis=-1)

    def prediction(self, seen: "_Rows") -> np.ndarray:
        doubts = self.probes.of_prediction(self.probed, seen.probed)
        return self._with_doubts(self.means.level(), doubts)

    def effects(self, change: Change, seen: "_Rows", has_bases: bool) -> Iterator[np.ndarray]:
        """Yield each effect's sums. `seen` is these rows as they were given. With `has_bases`, each
        effect's classes are followed by those of the prediction that it starts from."""
        probes, name = self.probes, change.name

        def joined(sums: np.ndarray, doubts: Any, base: np.ndarray | None) -> np.ndarray:
            effect = self._with_doubts(sums, doubts)
            return effect if base is None else np.concatenate([effect, base], axis=1)

        place = self._own_place(name) if change.is_of_flag else None
        if not change.levels or (place is not None and probes.is_linear and not has_bases):
            sums, probed = self._slope(name)
            step = probed * (seen.whole or seen).spread(name) if probed.size else probed
            base = self.prediction(seen) if has_bases else None
            yield joined(sums, probes.of_effect(step, self.probed), base)
            return
        each = map(self.at, change.settings)
        each_level = each if place is None else self._pinned_in_turn(place, change.levels)
        found: dict[int, Any] = {}
        for earlier, later in change.pairs:
            while later not in found:
                at_level = next(each_level)
                base = at_level.prediction(seen) if has_bases else None
                found[len(found)] = at_level.means.level(), at_level.probed, base
            (low, start, base), (high, end, _) = found[earlier], found[later]
            found[later] = found[later] if change.contrast == "pairwise" else None
            with np.errstate(invalid="ignore"):  # Infinite means have no difference.
                difference = high - low
            yield joined(difference, probes.of_effect(end - start, start, end), base)

    def is_flag(self, column: str) -> bool:
        return bool(is_zero_or_one(self.numbers(column)).all())


class Question(NamedTuple):
    """At each setting of the `grid`: the `wanted` effects or, with none, the prediction itself."""

    grid: Sequence[Mapping[str, Any]]
    wanted: Sequence[Change]
    shape: tuple[int, int, int]  # Of a group's sums: by result, class and (doubts, sum, gradient).
    is_ratio: bool

    @classmethod
    def of(
        cls,
        model: Fitted,
        grid: Sequence[Mapping[str, Any]],
        wanted: Sequence[Change],
        is_ratio: bool,
    ) -> "Question":
        n_results = len(grid) * (sum(change.n_results for change in wanted) or 1)
        n_classes = 1 if model.family.has_one_mean else np.size(model.classes)  # type: ignore[arg-type]
        shape = n_results, n_classes * (1 + is_ratio), N_DOUBTS + 1 + model.params.size
        return cls(grid, wanted, shape, is_ratio)

    def results(self, seen: _Rows, amounts: frozenset[str]) -> Iterator[np.ndarray]:
        for rows in (seen.at(Setting(values)) for values in self.grid):
            if not self.wanted:
                yield rows.prediction(seen)
            for change in self.wanted:
                if change.is_of_flag and change.name in amounts:
                    yield np.zeros((seen.n_groups, *self.shape[1:]))
                else:
                    yield from rows.effects(change, seen, self.is_ratio)


@dataclass(frozen=True)
class EffectSums:
    """Sums by group. Many groups' gradients can outweigh the rows, which are then held instead."""

    weights: Mapping[Any, float] = field(default_factory=dict)  # Each group's total weight.
    n_rows: int = 0
    amounts: frozenset[str] = frozenset()  # Possible flags that proved to hold more than 0 and 1.
    held: Sequence[tuple[_Rows, Sequence[Any]]] = ()  # Chunks, with their groups.
    by_group: Mapping[Any, np.ndarray] = field(default_factory=dict)  # The other chunks' sums.

    def __add__(self, other: "EffectSums") -> "EffectSums":
        return EffectSums(
            add_by_key({**self.weights}, other.weights),
            self.n_rows + other.n_rows,
            self.amounts | other.amounts,
            [*self.held, *other.held],
            add_by_key({**self.by_group}, other.by_group),
        )

    def pieces(
        self, question: Question, groups: Sequence[Any]
    ) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
        """Yield (slices, sums) for a few groups and results at a time. The slices say which."""
        (n_results, *shape), place = question.shape, {group: k for k, group in enumerate(groups)}
        places = [np.array([place[group] for group in labels]) for _, labels in self.held]
        # Picking out some groups reads every row, which must not cost more than their sums.
        most = max(_MOST_VALUES, sum(len(seen.eta) for seen, _ in self.held))
        room, counts = max(1, most // math.prod(shape)), np.zeros(len(groups), int)
        for own in places:  # A group takes room in each chunk that has it.
            counts[own] += 1
        starts = np.flatnonzero(np.diff((counts.clip(1).cumsum() - 1) // room, prepend=-1))
        for start, stop in pairwise([*starts.tolist(), len(groups)]):
            parts = [
                (own[is_in] - start, question.results(seen.of_groups(is_in), self.amounts))
                for (seen, _), own in zip(self.held, places, strict=True)
                if (is_in := (start <= own) & (own < stop)).any()
            ]
            for first in range(0, n_results, step := max(1, room // (stop - start))):
                results = slice(first, min(first + step, n_results))
                sums = np.zeros((stop - start, results.stop - first, *shape))
                for k, group in enumerate(groups[start:stop] if self.by_group else ()):
                    if group in self.by_group:
                        sums[k] = self.by_group[group][results]
                for own, each in parts:
                    for k, result in enumerate(islice(each, step)):
                        sums[own, k] += result
                yield (slice(start, stop), results), sums

    def summed(self, question: Question) -> "EffectSums":
        """Add the held chunks into the groups' sums, so that no rows are held."""
        groups = [*dict.fromkeys(group for _, labels in self.held for group in labels)]
        table = np.empty((len(groups), *question.shape))
        for place, sums in replace(self, by_group={}).pieces(question, groups):
            table[place] = sums
        by_group = add_by_key({**self.by_group}, dict(zip(groups, table, strict=True)))
        return replace(self, held=(), by_group=by_group)


def effect_sums(question: Question, data: NewData) -> EffectSums:
    found, probes, size = EffectSums(), Probes.of_model(data.model), 0.0
    for rows, eta in data.scored(may_prune=False):
        with numbered_among(rows.numbers):
            weights = data.weights_of(rows, eta)
        if not len(eta := eta[some := counted_rows(eta, weights)]):
            continue
        if size > len(found.weights) * math.prod(question.shape):
            found, size = found.summed(question), 0.0
        codes, labels = groups_of(data, rows, some)
        weights = None if weights is None else weights[some]
        seen = _Rows(data.model, probes, rows, eta, some, weights, codes, len(labels))
        amounts = frozenset(
            change.name
            for change in question.wanted
            if change.is_of_flag and not seen.is_flag(change.name)
        )
        totals = dict(zip(labels, seen.totals(np.ones(len(eta)))[:, 0].tolist(), strict=True))
        found += EffectSums(totals, len(eta), amounts, [(seen, labels)])
        size += seen.size
    # Rows cannot leave their Dask task.
    return found if data.partition is None else found.summed(question)
