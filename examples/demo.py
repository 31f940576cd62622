"""Fit two formulas to the New York flights: python -m examples.demo"""

import shlex
import subprocess
import sys
import time
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import fastmle
from examples.flights import archive, complete_flights

COMMANDS = [
    "fit flights.csv --formula 'arr_delay ~ dep_delay + origin * log(distance)' --family linear "
    "--where 'month <= 9' --drop-missing --out model.json",
    "evaluate model.json flights.csv --where 'month > 9' --drop-missing",
    "predict model.json flights.csv --keep carrier,flight --out predictions.csv",
]


def show_command() -> None:
    with TemporaryDirectory() as folder, ZipFile(archive()) as zipped:
        zipped.extract("flights.csv", folder)
        for command in COMMANDS:
            print(f"\n$ fastmle {command}", flush=True)
            subprocess.run(
                [sys.executable, "-m", "fastmle", *shlex.split(command)], cwd=folder, check=True
            )


def main() -> None:
    flights = complete_flights()
    print(f"{len(flights):,} flights. The first run compiles for some seconds.")
    formula = "arr_delay > 15 ~ dep_delay + ns(hour, df=3) * origin + log(distance) + carrier"
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        model = fastmle.fit(flights, formula, family="logistic")
        seconds.append(time.perf_counter() - start)
    print(f"\nDoes a flight arrive over 15 minutes late?\n\n{model.summary(drop='carrier')}")
    show_command()
    print(f"\nThe logistic fit took {seconds[0]:.2f} s at first, then {seconds[1]:.2f} s.")


if __name__ == "__main__":
    main()
