"""For property tests: awkward regression problems, and checks on a loss's derivatives."""

from fastmle.testing.derivatives import check_gradient, check_hessian
from fastmle.testing.strategies import Problem, problems

__all__ = ["Problem", "check_gradient", "check_hessian", "problems"]
