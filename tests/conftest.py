import os
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from fastmle.kernels import fused, parallel

# The first example pays for compilation, so there is no deadline.
settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "deep", settings.get_profile("quick"), max_examples=50 * 60, derandomize=False, print_blob=True
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _argument_types_never_vary():
    """The library skips Numba's check of the fused pass's arguments, so every test makes it."""
    probe, run = numba.njit(lambda rows, task, results, scratch, entries: None), parallel.run

    def checked(*arguments):
        n_seen = len(probe.overloads)
        probe(*arguments)
        run(*arguments)
        if len(probe.overloads) > n_seen:
            assert {*probe.signatures} <= {types[:-1] for types in fused.add_blocks.signatures}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "run", checked)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["logistic", "linear"])
def family(request):
    return request.param


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("FASTMLE_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTMLE_REFERENCE_DATA does not name a folder of NIST and R results")
    return Path(folder)
