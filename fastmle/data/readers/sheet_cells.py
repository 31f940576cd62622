"""A script that pickles a workbook's cells to standard output: sheet_cells.py PATH [SHEET].

A few kB of workbook can ask for many GB, and calamine aborts if it cannot have them. So this script
runs in a separate process, with a cap on memory, and imports nothing of fastmle.
"""

import pickle
import sys
from contextlib import suppress
from typing import Any

MOST_CELLS, MOST_BYTES = 20_000_000, 2**31


def _cells(sheet: Any, has_merges: bool) -> tuple[int, list[list[Any]]]:
    """The number of the first row, and the rows. A merged cell counts for every row it spans."""
    from python_calamine import CellError

    rows = [
        [cell.value if type(cell) is CellError else cell for cell in row]
        for row in sheet.to_python(preserve_errors=True)
    ]
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges if has_merges else ():
        if top <= first < top + len(rows) and left <= column < left + sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return top + 1, rows


def _sheets(path: str, chosen: str | None = None) -> dict[str, Any]:
    """Map every sheet's name to its cells or None. Read the chosen sheet, or else all visible."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    book, has_merges = CalamineWorkbook.from_path(path), not path.lower().endswith(".ods")
    sheets, n_cells = dict[str, Any].fromkeys(book.sheet_names), 0
    for about in book.sheets_metadata:
        is_shown = (about.typ, about.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        if is_shown if chosen is None else about.name == chosen:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=has_merges)
            if (n_cells := n_cells + sheet.height * sheet.width) > MOST_CELLS:
                raise MemoryError
            sheets[about.name] = _cells(sheet, has_merges)
    return sheets


def main() -> None:
    """Write a pickle of the sheets, or of the error's text. Past a limit, the process fails."""
    from python_calamine import CalamineError

    with suppress(ImportError, ValueError, OSError):  # Not every system has caps, or one so high.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if not 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] <= MOST_BYTES:
            resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    try:
        result: Any = _sheets(*sys.argv[1:])
    except (CalamineError, OSError) as error:
        result = str(error)
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    main()
