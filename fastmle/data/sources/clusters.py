"""Number the clusters, for the kernel that sums each one's scores."""

from typing import Any, NamedTuple

import numpy as np

from fastmle.data.readers.arrays import chunks
from fastmle.data.readers.arrow import warn_of_float_codes
from fastmle.data.readers.table import Coded
from fastmle.data.terms.labels import is_missing, reject_missing, reject_missing_codes


def _number(cluster: np.ndarray) -> Coded:
    if cluster.dtype.kind in "iu" and 0 <= cluster.min() <= cluster.max() < len(cluster) // 16:
        return Coded(cluster, range(int(cluster.max()) + 1))  # Already usable, which saves a sort.
    if cluster.dtype.kind == "O":
        numbers: dict[Any, int] = {}
        codes = np.fromiter((numbers.setdefault(c, len(numbers)) for c in cluster), np.int64)
        ids = ends = list(numbers)
    else:
        ids = np.unique(cluster)  # type: ignore[assignment]
        warn_of_float_codes(np.asarray(ids), "cluster")
        codes, ends = (
            np.empty(len(cluster), np.int32 if len(ids) < 2**31 else np.int64),
            [ids[0], ids[-1]],
        )
        for rows in chunks(len(cluster)):
            codes[rows] = np.searchsorted(ids, cluster[rows])
    if any(map(is_missing, ends)):
        reject_missing(cluster, "cluster")
    return Coded(codes, ids)


class Clusters(NamedTuple):
    n_codes: int
    n_present: int  # Clusters with any weight.


def number_clusters(cluster: Any, weights: Any) -> tuple[Coded, np.ndarray]:
    """Also which of the levels have any weight."""
    coded = cluster if isinstance(cluster, Coded) else _number(cluster[:])
    reject_missing_codes(coded, "cluster")
    present = np.zeros(len(coded.levels), bool)
    for rows in chunks(len(coded)):
        codes = coded.codes[rows]
        present[codes if weights is None else codes[weights[rows] > 0]] = True
    return coded, present
