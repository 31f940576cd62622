"""The verdicts of `make bench-compare`, on made-up results. bench/tracking/trials.py times it."""

import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bench.tracking import compare, revisions, trend
from bench.tracking.turns import referee, wait_for_turn

CASE = {
    "times": [0.02, 0.03, 0.05, 0.02, 0.04],
    "others": {"serial": 0.057},
    "passes": 2.3,
    "memory": 4e6,
    "errors": {"objective": 2e-16, "stderr": 1e-4},
}


def slowed(factor):
    return {"times": np.multiply(CASE["times"], factor), "others": {"serial": 0.057 * factor}}


@pytest.fixture
def run(monkeypatch, capsys):
    """The exit status and output, if the working tree's sessions give these cases."""

    def run(*sessions, arguments=(), trailers=()):
        class Run:
            def __init__(self, name, folder, timed):
                self.cases = lambda may_fail=False: sessions[0] if name == "head" else {"a": CASE}

        timed = iter([*sessions, *[sessions[-1]] * 9])
        monkeypatch.setattr(compare, "Run", Run)
        monkeypatch.setattr(compare, "accepted_since", lambda revision: trailers)
        monkeypatch.setattr(compare, "check_out", lambda revision, folder: folder)
        monkeypatch.setattr(
            compare, "run_in_turns", lambda *_: {"base": {"a": CASE}, "head": next(timed)}
        )
        monkeypatch.setattr("sys.argv", ["compare", "main", *arguments])
        try:
            compare.main()
        except SystemExit as error:
            return error.code, capsys.readouterr().out
        return 0, capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (slowed(1.25), "25% slower"),
        ({"others": {"serial": 0.031}}, "speed-up fell from 1.90 to 1.03"),
        ({"passes": 3.3}, "passes rose from 2.30 to 3.30"),
        ({"memory": 5e6}, "memory rose"),
        ({"errors": {"objective": 1e-10, "stderr": 1e-4}}, "error in objective"),
        ({"errors": {"objective": np.nan, "stderr": 1e-4}}, "error in objective"),
        ({"errors": {"objective": 0.0}}, "error in stderr"),
    ],
)
def test_regressions_fail_unless_accepted(change, message, run):
    status, output = run({"a": CASE | change})
    assert "Regression in a" in status
    assert message in output
    assert run({"a": CASE | change}, arguments=["--accept", "a"])[0] == 0
    assert run({"a": CASE | change}, trailers=["a"])[0] == 0


def test_only_commits_since_the_base_accept_cases(tmp_path, monkeypatch):
    monkeypatch.setattr(revisions, "ROOT", tmp_path)
    revisions.git("init")
    settings = "-c user.name=test -c user.email=test -c commit.gpgsign=false".split()
    for ending in "Accept-Regression: old", "Accept-Regression: fit[wide] sparse", "Other: a":
        revisions.git(*settings, "commit", "--allow-empty", "-m", "Subject", "-m", ending)
    assert revisions.accepted_since("HEAD~2") == ["fit[wide]", "sparse"]


def test_a_renamed_case_fails(run):
    status, output = run({"b": CASE})
    assert "Regression in a." in status
    assert "vanished" in output


@pytest.mark.parametrize(
    "change", [{}, slowed(0.5), slowed(1.05), {"errors": {"objective": 9e-15, "stderr": 2e-4}}]
)
def test_gains_noise_and_new_cases_pass(change, run):
    assert run({"a": CASE | change, "b": CASE})[0] == 0


def test_one_unlucky_process_is_outvoted(run):
    assert run({"a": CASE | slowed(1.4)}, {"a": CASE})[0] == 0


def test_suites_alternate_until_each_has_ended():
    order = []

    def suite(name, connection, rounds):
        with connection:
            for _ in range(rounds):
                wait_for_turn(connection)
                order.append(name)

    (first, a), (second, b) = socket.socketpair(), socket.socketpair()
    with first, second, ThreadPoolExecutor(2) as threads:
        threads.map(suite, "ab", (a, b), (2, 4))
        referee([first, second])
    assert "".join(order) == "ababbb"


def test_the_trend_shows_commits_in_order_and_as_text():
    def record(depth, subject, name):
        cases = {name: {"reads": [1, 2, 3], "seconds": 0.1, "memory": 1e6}}
        return {"commit": "a" * 40, "depth": depth, "date": "", "subject": subject, "cases": cases}

    page = trend.page({"<m>": [record(2, "<script>", "<new>"), record(1, "First", "old")]})
    assert not any(tag in page for tag in ("<script", "<m>", "<new>", "http"))
    assert page.index("First</li>") < page.index("&lt;script&gt;</li>")
    assert "<b>old</b><span>gone" in page
