"""The parts of a page that lie between `<!-- name -->` and `<!-- end -->`."""

import re

_SECTION = re.compile(r"(?s)<!-- (\w+) -->\n((?:(?!<!--).)*)\n<!-- end -->")


def read_sections(page: str) -> dict[str, str]:
    return dict(_SECTION.findall(page))


def with_sections(page: str, sections: dict[str, str]) -> str:
    return _SECTION.sub(
        lambda old: f"<!-- {old[1]} -->\n{sections.get(old[1], old[2])}\n<!-- end -->", page
    )


def _label(row: str) -> str:
    return re.sub(r" \(on `[^`]+`\)$", "", row.split(" | ")[0])


def merged(old: str, new: str, processor: str = "") -> str:
    """The old table, with the rows of the new. Those name their `processor`, if one is given."""
    header, rule, *rows = new.splitlines()
    if processor:
        rows = [row.replace(" | ", f" (on `{processor}`) | ", 1) for row in rows]
    kept = [row for row in old.splitlines()[2:] if row.startswith("|")]
    return "\n".join([header, rule, *{_label(row): row for row in kept + rows}.values()])
