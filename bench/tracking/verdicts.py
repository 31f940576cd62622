"""What counts as a regression, between one case's results on the base and on the working tree."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Halfway, as a ratio, to the 25% that must be caught. From half of that, a case is timed again.
SLOWER = 1.12
LOST_SPEED_UP = 1.25
_PASSES, _MEMORY, _MEMORY_SLACK, _ERRORS = 1.02, 1.1, 2**16, 3
# Smaller errors come and go with the order of additions, or with where the last step lands.
_HARMLESS = {"objective": 1e-12, "stderr": 1e-5, "values": 1e-13}


def worse_facts(base: dict, head: dict) -> Iterator[str]:
    """These do not depend on the clock, so one run settles them."""
    if not head.get("passes", 0) <= _PASSES * base.get("passes", 0):
        yield f"passes rose from {base.get('passes', 0):.2f} to {head['passes']:.2f}"
    if not head["memory"] <= _MEMORY * base["memory"] + _MEMORY_SLACK:
        yield f"memory rose from {base['memory'] / 1e6:.2f} to {head['memory'] / 1e6:.2f} MB"
    for name, before in base["errors"].items():
        after = head["errors"].get(name, np.inf)
        if not after <= max(_ERRORS * before, _HARMLESS[name]):
            yield f"error in {name} rose from {before:.1e} to {after:.1e}"


def speed_up(case: dict) -> float:
    """Over one thread, for a case that measures it."""
    return case["others"]["serial"] / np.median(case["times"]) if "serial" in case["others"] else 1


class Timing(NamedTuple):
    """Each of `sessions` is the case's results from a fresh pair of processes: base, then head."""

    sessions: list[tuple[dict, dict]]

    @property
    def quartiles(self) -> np.ndarray:
        """Of the ratios of neighbouring rounds, which share most of the machine's noise."""
        rounds = (zip(base["times"], head["times"], strict=False) for base, head in self.sessions)
        return np.quantile([new / old for pairs in rounds for old, new in pairs], [0.25, 0.5, 0.75])

    @property
    def speed_ups(self) -> np.ndarray:
        return np.median([[*map(speed_up, pair)] for pair in self.sessions], axis=0)

    def faults(self, share: float = 1.0) -> Iterator[str]:
        """A `share` below 1 brings the limits that much nearer."""
        ratio, (before, after) = self.quartiles[1], self.speed_ups
        if ratio > SLOWER**share:
            yield f"{ratio - 1:.0%} slower"
        if before / after > LOST_SPEED_UP**share:
            yield f"parallel speed-up fell from {before:.2f} to {after:.2f}"
