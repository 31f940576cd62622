"""Compare the working tree with a revision, and exit with 1 on a regression."""

import argparse
import statistics
import sys
from collections.abc import Collection
from pathlib import Path

from bench.tracking.revisions import ROOT, STORE, Run, accepted_since, check_out, run_in_turns
from bench.tracking.verdicts import Timing, worse_facts

# A process has luck of its own, in where its memory lies. So a suspect gets fresh ones.
_MOST_SESSIONS = 4


def time_cases(folders: dict[str, Path], names: list[str]) -> dict[str, Timing]:
    timings = {name: Timing([]) for name in names}
    for _ in range(_MOST_SESSIONS):
        print(f"Timing {len(names)} of the cases in turns", flush=True)
        found = run_in_turns(folders, names)
        for name in names:
            timings[name].sessions.append((found["base"][name], found["head"][name]))
        if not (names := [name for name in names if any(timings[name].faults(0.5))]):
            break
        folders = dict(reversed(folders.items()))  # The other side goes first.
    return timings


def compare(base: Path, head: Path) -> tuple[dict[str, Timing], dict[str, list[str]]]:
    """The timings of the cases that both have, and the faults of every case."""
    print("Compiling, and counting passes, memory and errors", flush=True)
    folders = {"base": base, "head": head}
    old, new = (Run(name, folder, timed=False) for name, folder in folders.items())
    before, after = old.cases(may_fail=True), new.cases()
    faults = {name: ["vanished"] * (name not in after) for name in before | after}
    shared = [name for name in before if name in after]
    timings = time_cases(folders, shared) if shared else {}
    for name, timing in timings.items():
        faults[name] += [*timing.faults(), *worse_facts(before[name], after[name])]
    return timings, faults


def show(timings: dict[str, Timing], faults: dict[str, list[str]], accepted: Collection) -> None:
    print(f"\n{'Case':18} {'Base, ms':>9} {'Ratio':>6} {'Quartiles':>10} {'Rounds':>7}")
    for name, found in faults.items():
        figures, note = "", "; ".join(found) + " (accepted)" * bool(found and name in accepted)
        if timing := timings.get(name):
            low, ratio, high = timing.quartiles
            times = [time for base, _ in timing.sessions for time in base["times"]]
            figures = f"{1000 * statistics.median(times):9.1f} {ratio:6.2f}"
            figures += f"  {low:.2f}-{high:.2f} {len(times):7}"
        elif not found:
            note = "new, or the base cannot run it"
        print(f"{name:18} {figures:35}  {note}".rstrip())


def main() -> None:
    parser = argparse.ArgumentParser("make bench-compare", description=__doc__)
    parser.add_argument("base", help="any git revision")
    parser.add_argument(
        "--accept", action="append", default=[], metavar="CASE", help="a change that is meant"
    )
    options = parser.parse_args()
    accepted = [*options.accept, *accepted_since(options.base)]
    timings, faults = compare(check_out(options.base, STORE / "base"), ROOT)
    show(timings, faults, accepted)
    if failed := [name for name, found in faults.items() if found and name not in accepted]:
        sys.exit(f"\nRegression in {', '.join(failed)}. If it is meant, add ARGS='--accept CASE'.")
    print(f"\nNo regression in the {len(timings)} of {len(faults)} cases that both sides ran.")


if __name__ == "__main__":
    main()
