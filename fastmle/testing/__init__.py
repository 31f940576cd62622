"""For property tests: awkward regression problems, and checks on likelihoods and their optima."""

from fastmle.testing.derivatives import check_gradient, check_hessian
from fastmle.testing.likelihoods import check_likelihood, check_optimum
from fastmle.testing.strategies import Problem, problems

__all__ = [
    "Problem",
    "check_gradient",
    "check_hessian",
    "check_likelihood",
    "check_optimum",
    "problems",
]
