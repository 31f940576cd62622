"""Fit both models to the New York flights: python -m examples.demo"""

import shlex
import subprocess
import sys
import time
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import fastmle
from examples.flights import archive, complete_flights, design

COMMANDS = [
    "fit flights.csv --target arr_delay --family linear --columns dep_delay,distance,origin "
    "--drop-missing --out model.json",
    "evaluate model.json flights.csv --drop-missing",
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
    X = design(flights)
    print(f"{len(X):,} flights, {X.shape[1]} columns. The first run compiles for about 10 s.")
    questions = {
        "logistic": ("Does a flight arrive over 15 minutes late?", flights["arr_delay"] > 15),
        "linear": ("By how many minutes is it late?", flights["arr_delay"]),
    }
    times = []
    for family, (question, y) in questions.items():
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            model = fastmle.fit(X, y, family=family)
            seconds.append(time.perf_counter() - start)
        print(f"\n{question}\n\n{model.summary()}")
        times.append(f"{family}: {seconds[0]:.2f} s at first, then {seconds[1]:.2f} s")
    show_command()
    print("\nTime to fit, with standard errors", *times, sep="\n  ")


if __name__ == "__main__":
    main()
