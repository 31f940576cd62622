import os

import numba
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info

from bench.peers import PACKAGES, installed
from fastmle.kernels.jit.llvm import LANES


def pytest_benchmark_update_machine_info(machine_info):
    blas = {info.get("architecture") for info in threadpool_info() if info["user_api"] == "blas"}
    machine_info["fastmle"] = {
        "processor": get_host_cpu_name(),
        "lanes": LANES,
        "threads": numba.get_num_threads(),
        "blas_kernel": ", ".join(sorted(filter(None, blas))),
        "blas_forced": os.environ.get("OPENBLAS_CORETYPE"),
        "versions": {
            name: installed(name) for name in ["numba", "numpy", *PACKAGES, "dask", "dask-glm"]
        },
    }
