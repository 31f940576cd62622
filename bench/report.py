"""Write the tables and chart of docs/performance.md from pytest-benchmark's JSON.

python -m bench.report .benchmarks/latest.json
"""

import json
import re
import sys
from pathlib import Path
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.scoring import EQUAL_ACCURACY

DOCS = Path(__file__).parent.parent / "docs"


class Case(NamedTuple):
    label: str
    seconds: float
    info: dict

    @property
    def reads(self) -> float:
        return self.seconds / self.info["others"]["read"]

    def rival(self) -> tuple[str, float] | None:
        """The fastest peer at equal accuracy. SGD's has a fixed budget instead."""
        limit = EQUAL_ACCURACY if "screening" in self.info else float("inf")
        peers = [
            (name, self.info["others"][name])
            for name, gap in self.info["gaps"].items()
            if gap <= limit
        ]
        return min(peers, key=lambda peer: peer[1], default=None)


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def fit_row(case: Case) -> list[str]:
    against, info = ["none installed", "", ""], case.info
    if rival := case.rival():
        name, seconds = rival
        against = [
            f"{name}, {duration(seconds)}",
            f"{abs(info['gaps'][name]):.0e}",
            f"**{seconds / case.seconds:.1f}×**",
        ]
    costs = [f"{abs(info['gap']):.0e}", f"{info['passes']:.1f}", f"{info['memory'] / 1e6:.1f} MB"]
    return [case.label, duration(case.seconds), *costs, *against]


def source_row(case: Case) -> list[str]:
    (name, seconds), peak = (
        min(case.info["others"].items(), key=lambda item: item[1]),
        case.info.get("peak"),
    )
    ratio = (
        f"{seconds / case.seconds:.1f}× faster"
        if "gaps" in case.info
        else f"{case.seconds / seconds:.2f}× as long"
    )
    return [
        case.label,
        duration(case.seconds),
        name,
        duration(seconds),
        ratio,
        f"{peak / 1e6:.0f} MB" if peak else "",
    ]


def chart(cases: list[Case]) -> None:
    rivals = [(case, rival) for case in cases if (rival := case.rival())]
    ratios = [rival[1] / case.seconds for case, rival in rivals]
    with rc_context({"font.size": 9, "svg.hashsalt": "fastmle", "svg.fonttype": "none"}):
        figure = Figure(figsize=(8, 0.9 + 0.3 * len(rivals)), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh([case.label for case, _ in rivals], ratios, color="#2b6ca3")
        notes = (
            f"{ratio:.1f}×  {rival[0]}" for ratio, (_, rival) in zip(ratios, rivals, strict=True)
        )
        axes.bar_label(bars, list(notes), padding=4)
        axes.set(xlim=(0, 1.6 * max(ratios, default=1)), xlabel="Times as fast as the fastest peer")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


def main(path: str) -> None:
    results = json.loads(Path(path).read_text())

    def cases(*tests: str) -> list[Case]:
        found = (b for b in results["benchmarks"] if b["name"].startswith(tests))
        return [
            Case(b["extra_info"]["label"], b["stats"]["median"], b["extra_info"]) for b in found
        ]

    machine, fits = results["machine_info"]["fastmle"], cases("test_newton", "test_sgd")
    versions = ", ".join(
        f"{name} {number}" for name, number in machine["versions"].items() if number
    )
    brand = results["machine_info"]["cpu"]["brand_raw"]
    forced = " (forced by OPENBLAS_CORETYPE)" if machine["blas_forced"] else ""
    sections = {
        "machine": f"Measured on {machine['threads']} cores of {brand} "
        f"({machine['processor']}, {machine['lanes']} float64 lanes), with OpenBLAS's "
        f"{machine['blas_kernel']} kernel{forced}.\nVersions: {versions}.",
        "fits": table(
            [
                "Problem",
                "fastmle",
                "Gap",
                "Passes",
                "Extra memory",
                "Fastest peer",
                "Its gap",
                "Speed-up",
            ],
            [fit_row(case) for case in fits],
        ),
        "ratios": table(
            ["Fit", "Time", "Ratio"],
            [
                [
                    case.label,
                    duration(case.seconds),
                    f"{case.seconds / next(iter(case.info['others'].values())):.2f}",
                ]
                for case in cases("test_robust", "test_ten_times")
            ],
        ),
        "sources": table(
            ["Fit", "Time", "Against", "Its time", "Ratio", "Peak memory"],
            [source_row(case) for case in cases("test_source")],
        ),
        "kernels": table(
            ["X (128M values)", "Time", "Reads of X"],
            [
                [case.label, duration(case.seconds), f"{case.reads:.2f}"]
                for case in cases("test_log_loss")
            ],
        ),
        "startup": table(
            ["Process", "Wall time"],
            [[case.label, duration(case.seconds)] for case in cases("test_first", "test_later")],
        ),
    }
    page = DOCS / "performance.md"
    text = page.read_text(encoding="utf-8")
    for name, content in sections.items():
        text = re.sub(f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{content}\n\g<2>", text)
        print(content, end="\n\n")
    page.write_text(text, encoding="utf-8")
    chart(fits)


if __name__ == "__main__":
    main(sys.argv[1])
