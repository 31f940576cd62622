"""Run the tracked cases on a copy of the project, in a process and a Numba cache of its own."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.tracking import turns

ROOT = Path(__file__).parents[2]
STORE = ROOT / ".benchmarks"
SUITE = "bench/tracking/bench_cases.py"

Cases = dict[str, dict]  # By name: the `times` of its rounds, and whatever else it recorded.


def git(*arguments: str) -> str:
    result = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"git {' '.join(arguments)} failed: {result.stderr.strip()}")
    return result.stdout.strip()


def accepted_since(revision: str) -> list[str]:
    """The cases that commits name in a last line such as `Accept-Regression: fit[wide]`."""
    trailers = "--format=%(trailers:key=Accept-Regression,valueonly)"
    return git("log", trailers, "--end-of-options", f"{revision}..HEAD").split()


def check_out(revision: str, folder: Path) -> Path:
    """A revision from before the suite borrows the working tree's."""
    commit = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    git("archive", f"--output={folder}.zip", commit)
    shutil.unpack_archive(f"{folder}.zip", folder)
    os.remove(f"{folder}.zip")
    if not (folder / SUITE).exists():
        for name in "bench", "examples":
            shutil.copytree(ROOT / name, folder / name, dirs_exist_ok=True)
    return folder


@dataclass
class Run:
    """The suite, started in `folder`. Its cache, log and results are kept under `name`."""

    name: str
    folder: Path
    only: Sequence[str] = ()
    connection: socket.socket | None = None
    timed: bool = True

    def __post_init__(self) -> None:
        home = STORE / "runs" / self.name
        home.mkdir(parents=True, exist_ok=True)
        self.log, self._results = home / "log.txt", home / "results.json"
        self._results.write_bytes(b"")
        env = os.environ | {"NUMBA_CACHE_DIR": str(home / "numba")}
        if not self.timed:  # Another run shares the cores, and spinning threads would slow both.
            env |= {"FASTMLE_BENCH_ROUNDS": "1", "OMP_WAIT_POLICY": "passive"}
            env["OPENBLAS_NUM_THREADS"] = "1"
        shared = [self.connection.fileno()] if self.connection else []
        if shared:
            env[turns.VARIABLE] = str(*shared)
        command = [sys.executable, "-m", "pytest", f"--benchmark-json={self._results}"]
        command += [f"{SUITE}::test_{name}" for name in self.only] or [SUITE]
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                command, cwd=self.folder, env=env, stdout=log, stderr=log, pass_fds=shared
            )

    def cases(self, may_fail: bool = False) -> Cases:
        """Wait for the results. An old revision `may_fail` the cases that it cannot run."""
        failed, results = self._process.wait(), self._results.read_bytes()
        if (failed and not may_fail) or not results:
            sys.exit(f"The cases failed in {self.folder}:\n{self.log.read_text(encoding='utf-8')}")
        return {
            case["name"].removeprefix("test_"): case["extra_info"]
            | {"times": case["stats"]["data"]}
            for case in json.loads(results)["benchmarks"]
        }


def run_in_turns(folders: dict[str, Path], only: Sequence[str]) -> dict[str, Cases]:
    runs, connections = [], []
    for name, folder in folders.items():
        ours, theirs = socket.socketpair()
        with theirs:
            runs.append(Run(name, folder, only, theirs))
        connections.append(ours)
    turns.referee(connections)
    for connection in connections:
        connection.close()
    return {run.name: run.cases() for run in runs}
