"""The exact conditional likelihood of matched sets, by Gail, Lubin and Rubinstein's (1981)
recursion.

A way to choose a set's cases is a path through the states (cases so far, controls so far). A sweep
forwards sums the paths, in logarithms. A sweep backwards gives the chance of each step, and a
second sweep forwards gives the sums that the Hessian needs. No step costs more than one row of X.
"""

import math

import numpy as np

from fastmle.kernels.jit.compile import entry, inlined


@inlined
def _sum_paths(
    eta: np.ndarray, first: int, n_cases: int, n_controls: int, shares: np.ndarray, logs: np.ndarray
) -> float:
    """Return the log of the sum over all paths.
    For each state, `shares` gets the share of its sum that reaches it by a case."""
    for controls in range(n_controls + 1):
        logs[0], shares[controls * (n_cases + 1)] = 0.0, 0.0
        for cases in range(1, n_cases + 1):
            by_case = logs[cases - 1] + eta[first + controls + cases - 1]
            gap = logs[cases] - by_case if controls else -np.inf
            small = math.exp(-abs(gap))
            logs[cases] = (logs[cases] if gap > 0 else by_case) + math.log1p(small)
            shares[controls * (n_cases + 1) + cases] = (small if gap > 0 else 1.0) / (1 + small)
    return float(logs[n_cases])


@inlined
def _share_out(
    first: int,
    n_cases: int,
    n_controls: int,
    shares: np.ndarray,
    steps: np.ndarray,
    visits: np.ndarray,
    chances: np.ndarray,
) -> None:
    """Find each state's chance of being reached by a case, and so each row's of being a case."""
    for cases in range(n_cases + 1):
        visits[cases] = cases == n_cases
    for controls in range(n_controls, -1, -1):
        for cases in range(n_cases, 0, -1):
            state = controls * (n_cases + 1) + cases
            steps[state] = step = visits[cases] * shares[state]
            visits[cases] *= 1 - shares[state]
            visits[cases - 1] += step
            chances[first + controls + cases - 1] += step


@entry()
def sweep(
    X: np.ndarray,
    eta: np.ndarray,
    edges: np.ndarray,
    n_cases: np.ndarray,
    tables: np.ndarray,
    line: np.ndarray,
    means: np.ndarray,
    logs: np.ndarray,
    chances: np.ndarray,
    partners: np.ndarray,
) -> None:
    """Find the log of each set's likelihood denominator, and each row's chance of being a case.

    The covariance of the cases' total of x is the sum over rows of chance * x x' + x v' + v x',
    where v is the row's `partners`. `partners` and `chances` must come as zeros.
    """
    shares, steps, p = tables[0], tables[1], X.shape[1]
    for k in range(len(n_cases)):
        first, count = edges[k], n_cases[k]
        n_controls = edges[k + 1] - first - count
        logs[k] = _sum_paths(eta, first, count, n_controls, shares, line)
        _share_out(first, count, n_controls, shares, steps, line, chances)
        if not p:
            continue
        # means[cases] is the mean, over the paths to a state, of the cases' total of x.
        for controls in range(n_controls + 1):
            for cases in range(1, count + 1):
                state, i = controls * (count + 1) + cases, first + controls + cases - 1
                share, step = shares[state], steps[state]
                for j in range(p):
                    partners[i, j] += step * means[cases - 1, j]
                    means[cases, j] *= 1 - share
                    means[cases, j] += share * (means[cases - 1, j] + X[i, j])
        for i in range(first, edges[k + 1]):
            for j in range(p):
                partners[i, j] -= chances[i] * means[count, j] / 2
