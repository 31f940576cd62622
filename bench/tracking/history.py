"""Measure commits that this machine has not measured, and draw the trend of every machine."""

import argparse
import json
import re
import statistics

import numba
from llvmlite.binding import get_host_cpu_name

from bench.tracking.revisions import STORE, Run, check_out, git
from bench.tracking.trend import page

HISTORY = STORE / "history"


def measure(commit: str) -> dict:
    cases = Run("base", check_out(commit, STORE / "base")).cases(may_fail=True)
    for case in cases.values():
        read = case.pop("others")["read"]
        low, median, high = statistics.quantiles(case.pop("times"))
        case.update(seconds=median, reads=[low / read, median / read, high / read])
    date, subject = git("show", "--no-patch", "--format=%cs %s", commit).split(" ", 1)
    depth = int(git("rev-list", "--count", commit))
    return {"commit": commit, "depth": depth, "date": date, "subject": subject, "cases": cases}


def main() -> None:
    parser = argparse.ArgumentParser("make bench-history", description=__doc__)
    parser.add_argument("revisions", nargs="*", default=["HEAD"], help="or ranges, as main~5..main")
    parser.add_argument(
        "--machine",
        default=f"{get_host_cpu_name()}-{numba.get_num_threads()}-threads",
        help="a name, to tell it from others with the same processor",
    )
    options = parser.parse_args()
    folder = HISTORY / re.sub(r"[^\w-]", "-", options.machine)
    folder.mkdir(parents=True, exist_ok=True)
    for commit in git("rev-list", "--no-walk", "--first-parent", *options.revisions, "--").split():
        if not (path := folder / f"{commit}.json").exists():
            print("Measuring", git("show", "--no-patch", "--format=%h %s", commit), flush=True)
            path.write_text(json.dumps(measure(commit), indent=1))

    machines: dict[str, list[dict]] = {}
    for path in sorted(HISTORY.glob("*/*.json")):
        machines.setdefault(path.parent.name, []).append(json.loads(path.read_bytes()))
    (STORE / "history.html").write_text(page(machines), encoding="utf-8")
    print("Wrote", STORE / "history.html")


if __name__ == "__main__":
    main()
