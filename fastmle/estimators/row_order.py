"""Refuse a stream of batches that is sorted by its outcome, or nearly so.

The quadratic that stands for earlier rows holds only near the linear predictors at which it was
made. Sorting by the outcome moves those far, and the earlier rows are then forgotten. Sorting by a
column of X leaves them in place, and chance moves them only while the rows are few. So a stream is
refused if, since some earlier batch, they have moved far and the outcome has changed beyond chance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from fastmle.errors import InputError

_MOST_DRIFT = 0.5  # This move in eta can change a row's curvature by two thirds.
_MOST_RATIO = 3.0  # The ratio of an outcome's rates before and after a batch.
# Limits on the log-likelihood ratio for a change. The lower, which shuffled rows reach by a chance
# of exp(-20), applies where all of an outcome lies on one side of a split. Elsewhere the higher
# applies, because rows in the order of their collection are uneven.
_EVIDENCE_IF_APART, _MOST_EVIDENCE = 20.0, 100.0
# Totals are kept at counts of rows that grow by this factor, back to this share of the rows.
_SPACING, _EARLIEST = 1.1, 0.1


class Totals(NamedTuple):
    """Sums over the rows so far. Each field has a value for each class, or just one for counts."""

    rows: np.ndarray
    events: np.ndarray  # The sum of y, or of a class's indicator.
    squares: np.ndarray  # The sum of the squares of y, or of the indicator.
    drift: np.ndarray  # How far the steps have moved the mean linear predictor of earlier rows.


def history_of(counts: Sequence[float]) -> np.ndarray:
    """Start a history from the rows of an earlier `fit`, given the number in each class."""
    return np.array([np.broadcast_arrays(sum(counts), counts, counts, 0.0)])


def _divergence(share: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.asarray(rel_entr(share, expected) + rel_entr(1 - share, 1 - expected))


def _is_sorted(before: Totals, now: Totals) -> bool:
    """Whether the outcome has changed and eta has drifted since an earlier point in the stream.
    `before` has a row for each such point, which splits the stream's rows in two."""
    row_share, event_share = before.rows / now.rows, before.events / now.events
    event_share = event_share.clip(max=1)  # Earlier sums may have been rounded up.
    ratio = event_share / row_share * (1 - row_share) / (1 - event_share)
    # Kish's effective number, which is free of y's units and counts one huge value as one event.
    n_events = now.events**2 / now.squares
    evidence = n_events * _divergence(event_share, row_share)
    if len(now.rows) > 1:  # The rows of the other classes are evidence too.
        others = now.rows - now.events
        evidence += others * _divergence((before.rows - before.events) / others, row_share)
    most = np.where(np.isin(event_share, (0, 1)), _EVIDENCE_IF_APART, _MOST_EVIDENCE)
    has_changed = (evidence > most) & (np.maximum(ratio, 1 / ratio) > _MOST_RATIO)
    has_moved = np.abs(now.drift - before.drift) > _MOST_DRIFT
    return bool(has_changed.any() and has_moved.any())


def _blurred(earlier: Totals, now: Totals) -> Totals:
    """Round `earlier` up to a multiple of a typical y, so no difference of totals is a row's y."""
    unit = np.nan_to_num(now.squares / now.events, nan=1.0)
    return earlier._replace(events=np.ceil(earlier.events / unit) * unit, squares=0 * unit)


@np.errstate(divide="ignore", invalid="ignore")  # A class with no rows yet gives NaN, and passes.
def require_mixed(
    history: np.ndarray | None, y: np.ndarray, n_classes: int, drift: np.ndarray
) -> np.ndarray:
    """Add a batch to the `history`, which stacks Totals. `y` holds class numbers, or counts."""
    if n_classes:
        events = squares = np.bincount(y.astype(np.intp), minlength=n_classes)
    else:
        events, squares = y.sum(keepdims=True), (y**2).sum(keepdims=True)
    batch = np.array(np.broadcast_arrays(len(y), events, squares, drift), np.float64)
    if history is None:
        return batch[None]
    now = history[-1] + batch
    if _is_sorted(Totals(*history.swapaxes(0, 1)), Totals(*now)):
        raise InputError(
            f"The {now[0, 0]:,.0f} rows so far are sorted by y, or by something close to it, so "
            "partial_fit would forget the earlier ones. Start again with the rows shuffled across "
            "batches, or call fit, which takes files in any order."
        )
    rows = history[:, 0, 0]
    is_kept = rows >= _EARLIEST * now[0, 0]
    is_kept[-1] = len(rows) == 1 or rows[-1] >= _SPACING * rows[-2]
    last = history[-1] if n_classes else _blurred(Totals(*history[-1]), Totals(*now))
    return np.array([*history[:-1], last, now])[np.append(is_kept, True)]
