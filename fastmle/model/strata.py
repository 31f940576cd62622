"""What a Cox model or a conditional logit keeps of its sets."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastmle.data.terms.key_index import KeyIndex


@dataclass(frozen=True, eq=False)
class Strata(KeyIndex):
    """The strata and their baseline hazards. A conditional logit keeps no labels, and no times."""

    count: int
    n_events: float
    concordance: float
    edges: np.ndarray  # Where each stratum's times start, and where the last one's stop.
    times: np.ndarray  # The times of events, rising within each stratum.
    log_steps: np.ndarray  # The log of the cumulative hazard's step at each time, where eta is 0.

    @cached_property
    def _known(self) -> dict[int, np.ndarray]:
        return {}

    def log_hazards(self, stratum: int, times: np.ndarray) -> np.ndarray:
        """Return the log of a stratum's cumulative hazard at each time, with any step there."""
        own = slice(*self.edges[stratum : stratum + 2])
        if stratum not in self._known:
            self._known[stratum] = np.logaddexp.accumulate(np.append(-np.inf, self.log_steps[own]))
        return np.asarray(self._known[stratum][self.times[own].searchsorted(times, "right")])

    def unknown(self) -> "Strata":
        return replace(self, concordance=np.nan, log_steps=np.nan * self.log_steps)

    def state(self) -> dict[str, Any]:
        names = "count n_events concordance edges times log_steps".split()
        return {
            "variables": [key.text for key in self.keys],
            "labels": [
                tuple(values) if values.dtype == object else values for values in self.labels
            ],
            **{name: getattr(self, name) for name in names},
        }
