import re
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_code(text):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    return names


def test_the_planted_bug_is_found_and_its_fix_passes():
    text = (ROOT / "docs/testing.md").read_text(encoding="utf-8")
    with pytest.raises(AssertionError, match="The Hessian is wrong in 4 of 4 entries"):
        run_code(text)["test_derivatives"]()
    run_code(text.replace("X.T * mean @ X", "X.T * (weights * mean) @ X"))["test_derivatives"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_links_lead_somewhere(page, tmp_path, monkeypatch, capsys):
    text = page.read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    run_code(text)
    printed = capsys.readouterr().out
    for shown in re.findall(r"```\n\n```text\n(.*?)\nConverged", text, re.DOTALL):
        assert shown in printed
    for file, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", text):
        target = (page.parent / file if file else page).read_text(encoding="utf-8")
        headings = re.findall(r"^#+ (.*)", target, re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
        ]
