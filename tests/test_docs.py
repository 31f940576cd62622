import re

import pytest

from tests.printed import PAGES, ROOT, with_output


def test_the_planted_bug_is_found_and_its_fix_passes():
    text, names = (ROOT / "docs/testing.md").read_text(encoding="utf-8"), {}
    with_output(text, names)
    with pytest.raises(AssertionError, match="The Hessian is wrong in 4 of 4 entries"):
        names["test_derivatives"]()
    with_output(text.replace("X.T * mean @ X", "X.T * (weights * mean) @ X"), names)
    names["test_derivatives"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_prints_what_the_page_shows(page):
    text = page.read_text(encoding="utf-8")
    counts = re.compile(r"(?m)^Converged after .*")  # They may vary with the processor.
    fresh = counts.sub("", with_output(text, {}))
    assert fresh == counts.sub("", text), "Run `python -m tests.printed` to refresh it."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
