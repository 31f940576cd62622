import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.database import DirectoryBasedExampleDatabase

from tests.strategies import CONVEX, ONE_PREDICTOR, TRACED

# The first example pays for compilation, so there is no deadline.
settings.register_profile(
    "quick",
    max_examples=60,
    derandomize=True,
    phases=[Phase.explicit, Phase.generate],  # Shrinking can take minutes. The deep profile does.
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "deep",
    settings.get_profile("quick"),
    max_examples=50 * 60,
    derandomize=False,
    database=DirectoryBasedExampleDatabase(".hypothesis/examples"),  # A rerun tries failures first.
    phases=[*Phase],
    print_blob=True,
)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=CONVEX)
def family(request):
    """Each with a convex loss. These and `traced_family` are all, so a new one misses no test."""
    return request.param


@pytest.fixture(params=TRACED)
def traced_family(request):
    return request.param


@pytest.fixture(params=ONE_PREDICTOR)
def plain_family(request):
    """Those with one linear predictor, which take offsets, HC3 and intervals."""
    return request.param


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("FASTMLE_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTMLE_REFERENCE_DATA does not name a folder of NIST and R results")
    return Path(folder)


@pytest.fixture(scope="session")
def databases():
    from tests.databases import open_databases

    with open_databases() as found:
        yield found
