"""An approximate Cholesky factor of a graph's Laplacian, which has no fill.

Eliminating a node exactly joins all its neighbours. Here each neighbour gets one new edge instead,
drawn so that the result is right on average. A chain stays exact. See Gao, Kyng and Spielman
(2023),
"Robust and practical solution of Laplacian equations by approximate elimination".
"""

import numpy as np

from fastmle.kernels.jit.compile import entry, inlined
from fastmle.kernels.jit.line import add_times, load_line, store_line, zeros

_GOLDEN = 0.6180339887498949


@inlined
def _sort(weights: np.ndarray, nodes: np.ndarray, count: int) -> None:
    """Sort the nodes by weight, with Shell's method, since a kernel can allocate nothing."""
    gap = count // 3 + 1
    while gap:
        for i in range(gap, count):
            weight, node, j = weights[i], nodes[i], i
            while j >= gap and weights[j - gap] > weight:
                weights[j], nodes[j], j = weights[j - gap], nodes[j - gap], j - gap
            weights[j], nodes[j] = weight, node
        gap = gap // 3 + 1 if gap > 1 else 0


@entry()
def eliminate(
    edges: np.ndarray,
    weights: np.ndarray,
    n_unwanted: int,
    marks: np.ndarray,
    tails: np.ndarray,
    starts: np.ndarray,
    degrees: np.ndarray,
    nodes: np.ndarray,
    shares: np.ndarray,
) -> bool:
    """Eliminate the nodes in the order of their numbers. Returns False if the factor lacks room.

    `edges` has each edge's two ends, and is overwritten. Node n_unwanted + k has the pivot
    degrees[k], and its later neighbours and their shares from starts[k] on. The columns of the
    nodes before those are not kept. `degrees` starts as what is added to the diagonal.
    `marks` starts at -1, and `tails` is working space.
    """
    heads, places, n_nodes, draw = marks[0], marks[1], marks.shape[1], 0.5
    for edge in range(len(weights)):  # From here on, an edge's first cell links it to the next.
        low, high = min(edges[0, edge], edges[1, edge]), max(edges[0, edge], edges[1, edge])
        if weights[edge] > 0:
            edges[0, edge], edges[1, edge], heads[low] = heads[low], high, edge
    for node in range(n_nodes):
        start = starts[max(0, node - n_unwanted)]
        near, sizes, count, edge = nodes[start:], shares[start:], 0, heads[node]
        while edge >= 0:
            other = edges[1, edge]
            if places[other] < 0:
                if count == len(near):
                    return False
                places[other], near[count], sizes[count], count = count, other, 0.0, count + 1
            sizes[places[other]] += weights[edge]
            edge = edges[0, edge]
        _sort(sizes, near, count)
        total = 0.0
        for k in range(count - 1, -1, -1):
            total += sizes[k]
            tails[k], places[near[k]] = total, -1
        excess = degrees[node - n_unwanted] if node >= n_unwanted else 0.0
        pivot = total + excess
        edge = heads[node]  # The old edges' cells serve for the new.
        for k in range(count - 1):
            draw = (draw + _GOLDEN) % 1.0
            first, last, wanted = k + 1, count, draw * tails[k + 1]
            while last - first > 1:
                middle = (first + last) // 2
                first, last = (middle, last) if tails[middle] > wanted else (first, middle)
            low, high, after = min(near[k], near[first]), max(near[k], near[first]), edges[0, edge]
            edges[0, edge], edges[1, edge], heads[low] = heads[low], high, edge
            weights[edge], edge = sizes[k] * (tails[k + 1] / pivot), after
        if node >= n_unwanted:
            degrees[node - n_unwanted], starts[node - n_unwanted + 1] = pivot, start + count
            for k in range(count):
                near[k], sizes[k] = near[k] - n_unwanted, sizes[k] / pivot if pivot else 0.0
                degrees[near[k]] += sizes[k] * excess
    return True


@entry()
def substitute(
    starts: np.ndarray, degrees: np.ndarray, nodes: np.ndarray, shares: np.ndarray, x: np.ndarray
) -> None:
    """Solve with the factor of `eliminate`, in place, for a Line of right sides at once."""
    for node in range(len(degrees)):
        own = load_line(x, node, 0)
        for k in range(starts[node], starts[node + 1]):
            store_line(add_times(load_line(x, nodes[k], 0), shares[k], own), x, nodes[k], 0)
    for node in range(len(degrees) - 1, -1, -1):
        inverse = 1 / degrees[node] if degrees[node] > 1e-290 else 0.0
        total = add_times(zeros(), inverse, load_line(x, node, 0))
        for k in range(starts[node], starts[node + 1]):
            total = add_times(total, shares[k], load_line(x, nodes[k], 0))
        store_line(total, x, node, 0)
