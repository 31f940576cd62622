"""The history as one HTML page, with no scripts and nothing to fetch."""

from html import escape

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>fastmle: speed by commit</title>
<style>
:root {{ color-scheme: light dark; font: 15px system-ui, sans-serif; }}
body {{ max-width: 75rem; margin: 2rem auto; padding: 0 1rem; }}
section {{ display: grid; gap: 1.5rem; grid-template-columns: repeat(auto-fill, 17rem); }}
figure {{ margin: 0; }}
figcaption span {{ float: right; }}
text {{ font-size: 11px; fill: currentColor; }}
.rule {{ stroke: #8885; }}
polyline, .spread {{ fill: none; stroke: #3b82c4; }}
circle {{ fill: #3b82c4; }}
</style>
<h1>Speed by commit</h1>
<p>Each case's time, as a ratio to a parallel read of 256 MB in the same run. Lower is better.
Bars span the quartiles, and the numbers under them are those of the commits below.
Point at a dot for its details.</p>
{}
</html>
"""
_LEFT, _RIGHT, _TOP, _BOTTOM = 40, 262, 10, 110


def _details(record: dict, case: dict) -> str:
    passes = f", {case['passes']:.2f} passes" if "passes" in case else ""
    return escape(
        f"{record['commit'][:7]} {record['subject']}\n{case['reads'][1]:.2f} reads, "
        f"{1000 * case['seconds']:.1f} ms{passes}, {case['memory'] / 1e6:.1f} MB"
    )


def _chart(name: str, records: list[dict]) -> str:
    found = {k: r["cases"][name] for k, r in enumerate(records) if name in r["cases"]}
    top = 1.1 * max(case["reads"][2] for case in found.values())

    def x(k: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (k + 0.5) / len(records), 1)

    def y(reads: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * reads / top, 1)

    shapes = [
        f'<path class="rule" d="M{_LEFT},{y(level)}H{_RIGHT}"/>'
        f'<text x="{_LEFT - 6}" y="{y(level) + 4}" text-anchor="end">{level:.1f}</text>'
        for level in (0, top / 2, top)
    ]
    shapes += [
        f'<text x="{x(k)}" y="{_BOTTOM + 16}" text-anchor="middle">{k + 1}</text>'
        for k in range(0, len(records), 1 + len(records) // 8)
    ]
    points = " ".join(f"{x(k)},{y(case['reads'][1])}" for k, case in found.items())
    shapes.append(f'<polyline points="{points}"/>')
    for k, case in found.items():
        low, median, high = map(y, case["reads"])
        shapes.append(
            f'<path class="spread" d="M{x(k)},{low}V{high}"/><circle cx="{x(k)}" cy="{median}" '
            f'r="3"><title>{_details(records[k], case)}</title></circle>'
        )
    last = found.get(len(records) - 1)
    latest = f"{last['reads'][1]:.2f} reads" if last else "gone"
    return (
        f"<figure><figcaption><b>{escape(name)}</b><span>{latest}</span></figcaption>"
        f'<svg viewBox="0 0 272 132">{"".join(shapes)}</svg></figure>'
    )


def page(machines: dict[str, list[dict]]) -> str:
    parts = []
    for machine, records in machines.items():
        records = sorted(records, key=lambda record: (record["depth"], record["date"]))
        names = dict.fromkeys(name for record in reversed(records) for name in record["cases"])
        commits = (
            f"<li><code>{r['commit'][:7]}</code> {r['date']} {escape(r['subject'])}</li>"
            for r in records
        )
        charts = (_chart(name, records) for name in names)
        parts += [f"<h2>{escape(machine)}</h2><section>", *charts, "</section><ol>", *commits]
        parts.append("</ol>")
    return _PAGE.format("\n".join(parts))
