"""A pytest plugin that runs scikit-learn's own tests with `fastmle.sklearn`'s classes swapped in.

`make test-sklearn` loads it. Each test in `differences.toml` must fail, and every other must pass.
"""

import re
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
from sklearn import linear_model

import fastmle.sklearn

DIFFERENCES = tomllib.loads(Path(__file__).with_name("differences.toml").read_text("utf-8"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The swap lasts while the tests are imported, so scikit-learn itself keeps its own classes."""
    modules = [m for name, m in sys.modules.items() if name.startswith("sklearn.linear_model")]
    with ExitStack() as stack:
        for name in fastmle.sklearn.__all__:
            ours, theirs = getattr(fastmle.sklearn, name), getattr(linear_model, name)
            for module in modules:
                if vars(module).get(name) is theirs:
                    stack.enter_context(mock.patch.object(module, name, ours))
        return (yield)


@pytest.hookimpl(tryfirst=True)  # Before -k takes any away.
def pytest_collection_modifyitems(config, items):
    for difference in DIFFERENCES.values():
        for pattern in difference["tests"]:
            expression = re.compile(".*".join(map(re.escape, pattern.split("*"))))
            named = [item for item in items if expression.fullmatch(item.name)]
            if not named and not config.getoption("lf"):
                raise pytest.UsageError(f"differences.toml lists {pattern}, which is no test.")
            for item in named:
                item.add_marker(pytest.mark.xfail(reason=difference["reason"], strict=True))
