"""The first step of a fit: open the data once, and find what y and the weights mean."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmle.data.readers.arrays import as_numeric_vector
from fastmle.data.readers.sparse import far_columns, is_sparse, with_dense
from fastmle.data.sources.clusters import STRATA, TIME, Clusters
from fastmle.data.sources.dask import is_partitioned
from fastmle.data.sources.local import LocalSource
from fastmle.data.sources.opened import Data, Opened, open_data
from fastmle.data.sources.row_summary import RowSummary
from fastmle.data.sources.source import Pilot, Source
from fastmle.data.sources.weights import Weighting, describe_weights
from fastmle.data.terms.keys import Grouping
from fastmle.data.terms.new_data import Matcher
from fastmle.data.terms.options import DataOptions, as_list
from fastmle.data.terms.roles import Beside, Key, Role, Units, name_of
from fastmle.data.terms.spans import Span
from fastmle.data.terms.terms import INTERCEPT, Terms
from fastmle.errors import InputError, RowError, numbered_among
from fastmle.families.base import Family, Response
from fastmle.fitting.formulas import reference_class, with_first_class
from fastmle.fitting.groups import require_factor
from fastmle.fitting.options import Options
from fastmle.inference.rules import Rule, Serial, Stratified
from fastmle.passes.blas import single_threaded_blas
from fastmle.passes.threads import thread_limit
from fastmle.support.checks import Seed, require_distinct
from fastmle.support.remedies import spelt

if TYPE_CHECKING:
    from fastmle.profiles.panel import Panel

_FEWEST_ROWS = 5  # The fewest rows for each level that a binary model absorbs.
# Up to this many rows, a family that has several starts tries them all. With more, a second
# maximum is rare, and each start costs as much as the fit.
FEW_ROWS = 20_000


@dataclass(frozen=True)
class Prepared:
    """Open data, which serves any number of solves. None of them changes it."""

    source: Source  # Its y and clusters are the numbers that kernels read.
    terms: Terms
    response: Response
    weighting: Weighting
    pilot: Pilot
    clusters: Clusters | None = None
    n_dropped: int = 0
    spans: Mapping[str, Span] = field(default_factory=dict)
    given: frozenset[Beside] = frozenset()  # The vectors that the caller passed.
    absorbed: Sequence[tuple[Key, ...]] = ()
    # The sorted rows, with absorbed effects. A solve does change these, so they serve only one.
    panel: "Panel | None" = None
    units: Units = field(default_factory=Units)
    random: Sequence[tuple[tuple[Key, ...], Grouping]] = ()
    rule: Rule = field(default_factory=Rule)
    strata: Grouping | None = None  # The factor after the bar, if the family compares rows.

    @property
    def has_offset(self) -> bool:
        return self.pilot.offset is not None

    @cached_property
    def search_pilot(self) -> Pilot:
        """The rows that set a local search's centres, scales and starts. Where those may decide
        which maximum it finds, they come from every row, so that the rows' order has no say."""
        count = self.weighting.n_present
        if count > FEW_ROWS or not isinstance(self.source, LocalSource):
            return self.pilot
        return self.source.pilot((np.arange(count) + 0.5) / count)


def count_parameters(terms: Terms, response: Response, options: Options) -> int:
    """Count the parameters. Without a penalty, the first class is the reference and has none."""
    if options.family.predictors:
        return len(terms.parameter_names(options.fit_intercept))
    count, thresholds = response.n_predictors, options.family.threshold_names(response.classes)
    width = len(terms.names) + max(options.fit_intercept, len(thresholds))
    return (count - (count > 1 and not options.penalised)) * width


def _describe(data: Opened, summary: RowSummary, positive: Any, family: Family) -> Response:
    response = family.describe(summary.tally, summary.weighting.require_rows(), positive)
    classes = response.classes
    # Text does not tell 1 from 1.0, so whole numbers are taken to be integers.
    if (
        data.is_text
        and classes is not None
        and classes.dtype.kind == "f"
        and not (classes % 1).any()
    ):
        return replace(response, classes=classes.astype(np.int64))
    return response


def _require_parameters(terms: Terms, options: Options) -> None:
    if not terms.edges[1] and not options.fit_intercept and not terms.later:
        raise InputError(
            f"X has no columns and {spelt('fit_intercept', False)}, so there is nothing to fit."
        )
    if terms.named:
        remedy = (
            f"Rename it or, for {INTERCEPT!r}, drop it or pass {spelt('fit_intercept', False)}."
        )
        require_distinct(terms.parameter_names(options.fit_intercept), remedy)


@contextmanager
def _telling_how_rows_count(data: Opened, meaning: DataOptions) -> Iterator[None]:
    """Make a `RowError` say so, if it cannot number its row as the caller would."""
    try:
        yield
    except RowError as error:
        gone = [f"the {data.n_dropped:,} dropped"] * bool(data.n_dropped)
        gone += [f"those that {spelt('where')} leaves out"] * (Role.WHERE in meaning.vectors)
        if not gone or data.row_numbers is not None:
            raise
        raise InputError(f"{error} (Rows are counted without {' and '.join(gone)}.)") from None


def _factors(data: Opened, keys: Sequence[tuple[Key, ...]]) -> list[Grouping]:
    assert isinstance(data, Data)
    groupings = data.source.vectors
    return [
        reduce(Grouping.crossed, [groupings[key.value] for key in crossing]) for crossing in keys
    ]


def _sort(data: Opened, source: Source, meaning: DataOptions, options: Options) -> "Panel":
    from fastmle.profiles.panel import sort_panel

    assert isinstance(data, Data)
    assert isinstance(source, LocalSource)
    groupings = data.source.vectors
    factors = _factors(data, meaning.absorbed)
    panel = sort_panel(source, factors, options.family, meaning.weights_may_be_copies)
    for key in dict.fromkeys(key for keys in meaning.absorbed for key in keys):
        if panel.n_singletons and key.name not in as_list(meaning.categorical):
            require_factor(key, groupings[key.value], data.is_text)
    for name in [name for name, vector in groupings.items() if isinstance(vector, Grouping)]:
        del groupings[name]  # type: ignore[attr-defined]  # The panel has them, sorted.
    return panel


def _strata(data: Opened, meaning: DataOptions) -> Grouping:
    keys = tuple(dict.fromkeys(key for crossing in meaning.absorbed for key in crossing))
    for key in keys:
        if key.name not in as_list(meaning.categorical):
            require_factor(key, _factors(data, [(key,)])[0], data.is_text)
    return _factors(data, [keys])[0]


def _require_unbiased(panel: "Panel", weighting: Weighting, options: Options) -> None:
    """Refuse an absorbed binary model with few rows a level. With two, a logit's odds ratios are
    squared (Andersen 1973)."""
    n_rows = weighting.n_obs if weighting.kind == "sampling" else weighting.total
    if (
        options.family.has_labels
        and n_rows < _FEWEST_ROWS * max(panel.sizes)
        and not options.biased_ok
    ):
        raise InputError(
            f"An absorbed factor has only {n_rows / max(panel.sizes):.3g} rows a level, so a "
            "binary model's estimates would be far too large. Use "
            f"{spelt('family', 'conditional-logistic')}, which has no such bias, or a linear "
            f"model. Or pass {spelt('biased_ok', True)}."
        )


def _summariser(options: Options) -> Callable[[LocalSource], RowSummary]:
    return partial(RowSummary.of, options.family.read, options.weight_type)


@contextmanager
def opening(
    X: Any, meaning: DataOptions, options: Options, seed: Seed, on_read: Callable[[int], None]
) -> Iterator[Opened]:
    """Open the data and limit the threads, until the context ends."""
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))  # Non-finite sums are traced to their cause.
        stack.enter_context(thread_limit(options.n_threads))
        stack.enter_context(single_threaded_blas())
        data: Opened
        if is_partitioned(X):
            from fastmle.data.sources.dask.open import PartitionedData

            data = PartitionedData(X, meaning, _summariser(options), np.random.default_rng(seed))
        else:
            data = open_data(X, meaning, stack, on_read)
        stack.enter_context(_telling_how_rows_count(data, meaning))
        yield data


def prepared(data: Opened, meaning: DataOptions, options: Options, positive: Any) -> Prepared:
    summarise = _summariser(options)
    with numbered_among(data.row_numbers):
        summary = data.summary(summarise)
        tally = with_first_class(summary.tally, reference_class(meaning.formula))
        _require_parameters(data.terms, options)
        response = _describe(data, summary._replace(tally=tally), positive, options.family)
        options.require_size(count_parameters(data.terms, response, options), response.n_predictors)
        source, clusters, labels = data.numbered(response.numbers)
    panel, factors = None, _factors(data, meaning.random) if meaning.random else []
    strata = _strata(data, meaning) if options.family.is_conditional and meaning.absorbed else None
    if meaning.absorbed and not strata:
        panel = _sort(data, source, meaning, options)
        source, summary = panel.source, summarise(panel.source)
        response = replace(_describe(data, summary, None, options.family), classes=response.classes)
        _require_unbiased(panel, summary.weighting, options)
        clusters = clusters and clusters.among(panel.source.vectors)
    rule, units = Rule(clusters), meaning.units
    if units.strata:
        rule = Stratified.of(name_of(units.strata), labels[STRATA], data.census, clusters)
    elif units.time:
        rule = Serial.of(name_of(units.time), labels[TIME], options.lags, summary.weighting.n_obs)
    if options.grouped_by and clusters and clusters.n_present < 2:
        raise InputError(f"{spelt('cluster')} has only one cluster. Clustered errors need many.")
    return Prepared(
        source,
        data.terms,
        response,
        summary.weighting,
        source.pilot(),
        clusters,
        data.n_dropped,
        data.spans,
        frozenset(meaning.vectors),
        meaning.absorbed,
        panel,
        units,
        [*zip(meaning.random, factors, strict=True)],
        rule,
        strata,
    )


@contextmanager
def prepare(
    X: Any,
    meaning: DataOptions,
    options: Options,
    positive: Any = None,
    seed: Seed = 0,
    on_read: Callable[[int], None] = lambda n_rows: None,
) -> Iterator[Prepared]:
    with opening(X, meaning, options, seed, on_read) as data:
        yield prepared(data, meaning, options, positive)


def prepare_batch(
    X: Any,
    y: Any,
    weights: Any,
    family: Family,
    terms: Terms,
    classes: np.ndarray | None,
    shift: np.ndarray | None,
    unseen: str,
) -> Prepared:
    """Prepare a batch of `partial_fit`. Earlier ones settled the terms, classes and any shift."""
    pieces = [*Matcher(terms, family.has_labels, unseen).rows(X, y)]
    for piece in pieces:
        piece.require_finite(allow_nan=False)
    designs = [piece.block.design for piece in pieces]
    if is_sparse(X) and designs[0].n_rows:
        # A column far from 0 has a large extent, and the weak ridge on early batches would swamp
        # it. So even those that are only as far out as their own range are centred.
        far = far_columns(designs[0], 1.0) if shift is None else np.flatnonzero(shift)
        designs = [with_dense(designs[0], far)]
    edges = [0, *accumulate(design.n_rows for design in designs)]
    vectors: dict[str, Any] = {"y": np.concatenate([family.encode(p.y, classes) for p in pieces])}
    if weights is not None:
        vectors["weights"] = as_numeric_vector(weights, "weights", edges[-1])
    source = LocalSource(designs.__getitem__, vectors, edges=edges)
    weighting = describe_weights(source.weights, "frequency", source.n_rows)
    response = Response(classes, n_predictors=family.count_predictors(classes))
    return Prepared(source, terms, response, weighting, source.pilot())
