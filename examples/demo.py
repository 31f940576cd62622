"""Fit both models to the New York flights: python -m examples.demo"""

import time

import fastmle
from examples.flights import complete_flights, design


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
    print("\nTime to fit, with standard errors", *times, sep="\n  ")


if __name__ == "__main__":
    main()
