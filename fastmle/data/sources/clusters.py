"""Number the clusters, for the kernel that sums each one's scores."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations, compress
from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.readers.arrow import about
from fastmle.data.terms.keys import Grouping
from fastmle.data.terms.labels import reject_missing, reject_missing_codes
from fastmle.data.terms.roles import GROUPING_ROLES, Units
from fastmle.expression.conversion import require_exact_codes
from fastmle.expression.levels import is_missing
from fastmle.expression.spelling import require_one_spelling
from fastmle.expression.values import Coded
from fastmle.support.remedies import spelt

STRATA, TIME = "strata", "time"  # The names of their row vectors.
# For STRATA and TIME: each code's label, or None if the code has no weight.
Labels = Mapping[str, Sequence[Any]]


def _number(cluster: np.ndarray, name: str) -> Coded:
    if cluster.dtype.kind in "iu" and 0 <= cluster.min() <= cluster.max() < len(cluster) // 16:
        return Coded(cluster, range(int(cluster.max()) + 1))  # Already usable, which saves a sort.
    if cluster.dtype.kind == "O":
        numbers: dict[Any, int] = {}
        codes = np.fromiter((numbers.setdefault(c, len(numbers)) for c in cluster), np.int64)
        ids = ends = list(numbers)
    else:
        ids = np.unique(cluster)  # type: ignore[assignment]
        with about(name):
            require_exact_codes(np.asarray(ids))
        codes, ends = (
            np.empty(len(cluster), np.int32 if len(ids) < 2**31 else np.int64),
            [ids[0], ids[-1]],
        )
        for rows in chunks(len(cluster)):
            codes[rows] = np.searchsorted(ids, cluster[rows])
    if any(map(is_missing, ends)):
        reject_missing(cluster, name)
    return Coded(codes, ids)


class Way(NamedTuple):
    """One of the sums in a clustered meat: a row vector of codes, and whether it is added."""

    name: str
    n_codes: int
    sign: int = 1


class Clusters(NamedTuple):
    ways: Sequence[Way]  # One for each cluster variable, then one for each intersection of them.
    counts: Sequence[int]  # For each variable, the clusters with any weight.

    @property
    def n_present(self) -> int:
        return min(self.counts)

    def among(self, vectors: Mapping[str, Any]) -> "Clusters":
        """Count the clusters in `vectors` again, after rows have been removed."""
        coded = (Coded(vectors[name], range(n)) for name, n, _ in self.ways[: len(self.counts)])
        return self._replace(counts=[int(number_clusters(way, None)[1].sum()) for way in coded])

    @classmethod
    def of(cls, sizes: Mapping[str, tuple[int, int]]) -> "Clusters | None":
        """Build the ways. `sizes` maps a vector's name to its numbers of codes and of codes in use.
        By inclusion and exclusion, an intersection of an even number of variables is subtracted
        (Cameron, Gelbach and Miller 2011)."""
        sizes = {name: counts for name, counts in sizes.items() if name not in (STRATA, TIME)}
        ways = [Way(name, n, (-1) ** name.count("&")) for name, (n, _) in sizes.items()]
        counts = [count for name, (_, count) in sizes.items() if "&" not in name]
        return cls(ways, counts) if ways else None


def cluster_vectors(vectors: Mapping[str, Any], units: Units) -> dict[str, Any]:
    """Return the given cluster vector, or else a Grouping for each `Way`, strata and time."""
    if not units.keys:
        return {role.value: vectors[role.value] for role in GROUPING_ROLES if role.value in vectors}
    ways, crossings = range(len(units.clusters)), {STRATA: units.strata, TIME: units.time}
    for chosen in (chosen_ways for size in ways for chosen_ways in combinations(ways, size + 1)):
        keys = (key for k in chosen for key in units.clusters[k])
        crossings[f"cluster {'&'.join(map(str, chosen))}"] = (*units.strata, *keys)
    return {
        name: reduce(Grouping.crossed, [vectors[key.value] for key in keys])
        for name, keys in crossings.items()
        if keys
    }


def number_clusters(cluster: Any, weights: Any, name: str = "cluster") -> tuple[Coded, np.ndarray]:
    """Number the clusters, and mark those that have any weight."""
    if isinstance(cluster, Grouping):
        cluster = Coded(cluster.codes, range(cluster.n_groups))
    coded = cluster if isinstance(cluster, Coded) else _number(cluster[:], name)
    reject_missing_codes(coded, name)
    present = np.zeros(len(coded.levels), bool)
    for rows in chunks(len(coded)):
        codes = coded.codes[rows]
        present[codes if weights is None else codes[weights[rows] > 0]] = True
    return coded, present


def may_be_misspelt(clusters: Coded) -> bool:
    """Tell whether the clusters' labels are text that was not declared a category."""
    has_text = len(clusters.levels) and isinstance(clusters.levels[0], str)
    return bool(has_text and not clusters.is_category)


def with_clusters(
    vectors: Mapping[str, Any], units: Units
) -> tuple[dict[str, Any], Clusters | None, Labels]:
    """Replace the vectors' Groupings with a code for each row in each way of clustering."""
    found, sizes = {n: v for n, v in vectors.items() if not isinstance(v, Grouping)}, {}
    labels = {}
    for name, cluster in cluster_vectors(vectors, units).items():
        coded, present = number_clusters(cluster, vectors.get("weights"), name)
        if name in (STRATA, TIME):
            pairs = zip(cluster.as_coded().levels, present.tolist(), strict=True)
            labels[name] = [label if has_weight else None for label, has_weight in pairs]
        if may_be_misspelt(coded):
            require_one_spelling(spelt(name), compress(coded.levels, present))
        found[name], sizes[name] = coded.codes, (len(present), int(present.sum()))
    return found, Clusters.of(sizes), labels
