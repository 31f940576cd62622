"""Run a page's Python, and find what each block prints. As a script, it rewrites the pages."""

import io
import re
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(```python\n(.*?)```\n)(\n```text\n.*?```\n)?", re.DOTALL)


def with_output(text, names):
    """Each text block that follows a Python block is replaced by what that one prints."""

    def run(match):
        with redirect_stdout(io.StringIO()) as printed:
            exec(match[2], names)
        return match[1] + f"\n```text\n{printed.getvalue()}```\n" * bool(match[3])

    matplotlib.use("agg")
    with TemporaryDirectory() as folder, chdir(folder):
        return BLOCK.sub(run, text)


if __name__ == "__main__":
    for page in [*map(Path, sys.argv[1:])] or PAGES:
        page.write_text(with_output(page.read_text(encoding="utf-8"), {}), encoding="utf-8")
