"""Run a page's Python, to find what each block prints and draws. As a script, it rewrites them."""

import io
import re
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import numpy as np
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"(```python\n(.*?)```\n)(\n```text\n.*?```\n)?(\n!\[[^]]*\]\((figures/[\w-]+\.svg)\)\n)?",
    re.DOTALL,
)


def outline(figure):
    """Its labels and the size of its data. The SVG itself would change with matplotlib's
    version."""
    ax = figure.axes[0]
    sizes = np.concatenate([np.abs(np.asarray(line.get_ydata(), float)) for line in ax.lines])
    return f"{ax.get_xlabel()} | {ax.get_ylabel()} | {np.nanmean(sizes):.4g}"


def save_figure(name, figure):
    with matplotlib.rc_context({"svg.hashsalt": "fastmle", "svg.fonttype": "none"}):
        figure.savefig(
            ROOT / "docs" / name, metadata={"Date": None, "Description": outline(figure)}
        )


def with_output(text, names, on_figure=None):
    """Each text block that follows a Python block is replaced by what that one prints."""

    def run(match):
        with redirect_stdout(io.StringIO()) as printed:
            exec(match[2], names)
        if match[5] and on_figure:
            on_figure(match[5], pyplot.gcf())
        pyplot.close("all")
        return (
            match[1] + f"\n```text\n{printed.getvalue()}```\n" * bool(match[3]) + (match[4] or "")
        )

    matplotlib.use("agg")
    with TemporaryDirectory() as folder, chdir(folder):
        return BLOCK.sub(run, text)


if __name__ == "__main__":
    for page in [*map(Path, sys.argv[1:])] or PAGES:
        fresh = with_output(page.read_text(encoding="utf-8"), {}, save_figure)
        page.write_text(fresh, encoding="utf-8")
