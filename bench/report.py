"""Write the docs' tables and chart from pytest-benchmark's JSON.

python -m bench.report .benchmarks/latest.json

Several files count as one run, if they are from one machine.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.pages import merged, read_sections, with_sections
from bench.scoring import EQUAL_ACCURACY

DOCS = Path(__file__).parent.parent / "docs"
PAGES = DOCS / "performance.md", DOCS / "dask.md"


class Case(NamedTuple):
    label: str
    seconds: float
    info: dict

    @property
    def reads(self) -> float:
        return self.seconds / self.info["others"]["read"]

    def rival(self) -> tuple[str, float] | None:
        """The fastest peer at equal accuracy. SGD's has a fixed budget instead.

        Where no peer was screened out and none is accurate enough, the fastest stands.
        """
        gaps, others = self.info["gaps"], self.info["others"]
        enough = self.info.get("enough", EQUAL_ACCURACY)
        accurate = [name for name, gap in gaps.items() if gap <= enough]
        names = (
            accurate if accurate or "screening" in self.info else gaps or others.keys() - {"read"}
        )
        return min(((name, others[name]) for name in names), key=lambda pair: pair[1], default=None)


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


def _ratio(value: float) -> str:
    return f"{value:.1f}" if value >= 0.95 else f"{value:.2f}"


def shape_row(case: Case) -> list[str]:
    (name, seconds), gaps = case.rival(), case.info["gaps"]
    against = f"{name}, {duration(seconds)}", f"{abs(gaps[name]):.0e}" if gaps else ""
    return [case.label, duration(case.seconds), *against, f"**{_ratio(seconds / case.seconds)}×**"]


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


def chart(cases: list[Case], name: str) -> None:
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
        figure.savefig(DOCS / f"{name}.svg", metadata={"Date": None})


def ratio_row(case: Case) -> list[str]:
    ratio = case.seconds / next(iter(case.info["others"].values()))
    return [case.label, duration(case.seconds), f"{ratio:.2f}"]


def kernel_row(case: Case) -> list[str]:
    return [case.label, duration(case.seconds), f"{case.reads:.2f}"]


def likelihood_row(case: Case) -> list[str]:
    peers = (
        f"{name} {duration(peer['seconds'])} (**{peer['seconds'] / case.seconds:.0f}×**)"
        + " at a lower accuracy" * (peer["gap"] > EQUAL_ACCURACY)
        for name, peer in case.info["peers"].items()
    )
    return [*ratio_row(case), "; ".join(peers)]


def dask_row(case: Case) -> list[str]:
    return [*source_row(case)[:-1], str(case.info["rounds"])]


def cost_model(case: Case) -> str:
    (a_round, a_task, a_row), sent = case.info["model"], case.info["sent"]
    n_rows, n_workers, n_cores, n_parts, bandwidth = 10**9, 100, 4, 1200, 125e6
    terms = {
        "A round": ("", a_round, a_round),
        "A partition's task": (f"{n_parts:,}", a_task, a_task * n_parts),
        "A million rows, on one core": (
            f"{n_rows / 1e6:,.0f} over {n_workers * n_cores} cores",
            a_row * 1e6,
            a_row * n_rows / (n_workers * n_cores),
        ),
        f"A partition's sums, {sent:,} bytes at 1 Gbit/s": (
            f"{n_parts:,}, all through one link",
            sent / bandwidth,
            sent / bandwidth * n_parts,
        ),
    }
    rows = [[name, duration(each), n, duration(total)] for name, (n, each, total) in terms.items()]
    rows.append(["**In all**", "", "", f"**{duration(sum(t[2] for t in terms.values()))}**"])
    return (
        table(["Cost of", "Each", "How many, for a billion rows", "Estimate a round"], rows)
        + f"\n\nThe first three are fitted to rounds on 2 to 512 partitions and up to 4M rows, "
        f"which they match within {case.info['misfit']:.0%}."
    )


def machine(info: dict) -> str:
    ours = info["fastmle"]
    versions = ", ".join(f"{name} {number}" for name, number in ours["versions"].items() if number)
    forced = " (forced by OPENBLAS_CORETYPE)" if ours["blas_forced"] else ""
    return (
        f"Measured on {ours['threads']} cores of {info['cpu']['brand_raw']} "
        f"({ours['processor']}, {ours['lanes']} float64 lanes), with OpenBLAS's "
        f"{ours['blas_kernel']} kernel{forced}.\nVersions: {versions}."
    )


# For each marked table of the docs: its tests, its header and how to write a row.
TABLES = {
    "fits": (
        ("test_newton", "test_sgd"),
        "Problem|fastmle|Gap|Passes|Extra memory|Fastest peer|Its gap|Speed-up",
        fit_row,
    ),
    "ratios": (
        ("test_robust", "test_ten_times", "test_one_thread", "test_processor"),
        "Fit|Time|Ratio",
        ratio_row,
    ),
    "shapes": (("test_shape",), "Problem|fastmle|Fastest peer|Its gap|Speed-up", shape_row),
    "families": (
        ("test_family", "test_firth"),
        "Fit|Time|Against|Its time|Ratio",
        lambda case: source_row(case)[:-1],
    ),
    "likelihoods": (("test_likelihood",), "Fit|Time|In Poisson fits|Peers", likelihood_row),
    "compiling": (
        ("test_compiling",),
        "First fit of 1,000 rows|New|In a later process",
        lambda case: [
            "A user's zero-inflated Poisson",
            *(duration(case.info[key]) for key in ("new", "cached")),
        ],
    ),
    "groups": (
        ("test_groups",),
        "Fit|Time|Against|Its time|Ratio",
        lambda case: source_row(case)[:-1],
    ),
    "absorbed": (
        ("test_absorbed",),
        "Panel|fastmle|Fastest peer|Its distance, in SE|Speed-up|Extra memory ÷ columns",
        lambda case: [*shape_row(case), f"{case.info['memory']:.2f}"],
    ),
    "strengths": (
        ("test_strength",),
        "Problem|fastmle|Fastest peer|Its distance, in SE|Speed-up",
        shape_row,
    ),
    "survival": (
        ("test_cox", "test_two_stages"),
        "Fit|Time|Against|Its time|Ratio",
        lambda case: source_row(case)[:-1],
    ),
    "deliverables": (("test_deliverable",), "Call|Time|Ratio", ratio_row),
    "after": (
        ("test_after",),
        "Call|Time|Against|Its time|Ratio",
        lambda case: source_row(case)[:-1],
    ),
    "paths": (
        ("test_path",),
        "Path|fastmle|Fastest peer|Its gap|Speed-up|Extra memory",
        lambda case: [*shape_row(case), f"{case.info['memory'] / 1e6:.0f} MB"],
    ),
    "levels": (("test_levels",), "Fit|Time|Ratio", ratio_row),
    "sources": (("test_source",), "Fit|Time|Against|Its time|Ratio|Peak memory", source_row),
    "formulas": (
        ("test_formula",),
        "Fit|Time|Against|Its time|Ratio",
        lambda case: source_row(case)[:-1],
    ),
    "dask": (("test_dask",), "Fit|Time|Against|Its time|Ratio|Rounds", dask_row),
    "kernels": (("test_log_loss",), "X (128M values)|Time|Reads of X", kernel_row),
    "startup": (
        ("test_first", "test_later"),
        "Process|Wall time",
        lambda case: [case.label, duration(case.seconds)],
    ),
}


def main(*paths: str) -> None:
    runs = [json.loads(Path(path).read_text()) for path in paths]
    if len(processors := {run["machine_info"]["fastmle"]["processor"] for run in runs}) > 1:
        sys.exit(f"These runs are from {' and '.join(sorted(processors))}. Report each alone.")

    def cases(tests: tuple[str, ...]) -> list[Case]:
        return [
            Case(found["extra_info"].get("label"), found["stats"]["median"], found["extra_info"])
            for run in runs
            for found in run["benchmarks"]
            if found["name"].startswith(tests)
        ]

    sections = {
        name: table(header.split("|"), [*map(row, cases(tests))])
        for name, (tests, header, row) in TABLES.items()
        if cases(tests)
    }
    is_whole = all(cases((test,)) for tests, _, _ in TABLES.values() for test in tests)
    if is_whole:
        sections["machine"] = machine(runs[0]["machine_info"])
    pages = {page: page.read_text(encoding="utf-8") for page in PAGES}
    old = {name: rows for text in pages.values() for name, rows in read_sections(text).items()}
    if not is_whole:
        mark = "" if f"({(processor := min(processors))}," in old["machine"] else processor
        sections = {name: merged(old[name], new, mark) for name, new in sections.items()}
    if found := cases(("test_cost_model",)):
        sections["cost"] = cost_model(*found)
    for name, figure in ("fits", "speed"), ("shapes", "shapes"):
        found = cases(TABLES[name][0])
        if found and len(found) == sections[name].count("\n") - 1:  # It has every row.
            chart(found, figure)
    for page, text in pages.items():
        page.write_text(with_sections(text, sections), encoding="utf-8")
    print(*sections.values(), sep="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
