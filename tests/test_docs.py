import inspect
import re
from decimal import Decimal
from importlib import import_module

import pytest

from tests.printed import PAGES, ROOT, outline, with_output


def test_the_planted_bug_is_found_and_its_fix_passes():
    text, names = (ROOT / "docs/testing.md").read_text(encoding="utf-8"), {}
    with_output(text, names)
    with pytest.raises(AssertionError, match=r"The Hessian is wrong in (\d+) of \1 entries"):
        names["test_derivatives"]()
    with_output(text.replace("X.T * mean @ X", "X.T * (weights * mean) @ X"), names)
    names["test_derivatives"]()


def assert_alike(fresh, shown):
    """Counts of passes, and the last digit of an estimate, may vary with the processor."""
    fresh, shown = (
        re.sub(r"(?m)^Converged after .*|^ +| +$| +(?= )", "", text) for text in (fresh, shown)
    )
    number, remedy = re.compile(r"\d+\.\d+(?:e[-+]\d+)?"), "Run `python -m tests.printed`."
    assert number.sub("#", fresh) == number.sub("#", shown), remedy
    for found, expected in zip(number.findall(fresh), number.findall(shown), strict=True):
        last_digit = 10.0 ** Decimal(expected).as_tuple().exponent
        assert float(found) == pytest.approx(float(expected), 1e-4, 1.1 * last_digit), remedy


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_prints_and_draws_what_the_page_shows(page):
    def check(name, figure):
        drawn = (ROOT / "docs" / name).read_text(encoding="utf-8")
        assert_alike(outline(figure), re.search("<dc:description>(.*)</dc", drawn)[1])

    text = page.read_text(encoding="utf-8")
    assert_alike(with_output(text, {}, check), text)


@pytest.mark.parametrize("name", ["insurance", "panel", "text"])
def test_an_example_runs(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name == "text":  # It passes arguments that older versions lack.
        pytest.importorskip("sklearn", minversion="1.8")
    import_module(f"examples.{name}").main()
    assert capsys.readouterr().out.count("\n") > 3


@pytest.mark.parametrize(
    "module", ["fastmle", "fastmle.plot", "fastmle.sklearn", "fastmle.testing"]
)
def test_every_public_name_has_a_docstring(module):
    for name in (module := import_module(module)).__all__:
        found = getattr(module, name)
        members = vars(found) if isinstance(found, type) else {}
        own = [
            getattr(found, key)
            for key, member in members.items()
            if key[0] != "_" and hasattr(member, "__get__")
        ]
        assert all(map(inspect.getdoc, [found, *own])), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
