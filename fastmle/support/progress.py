"""A progress bar on standard error, for fits that turn out to be long."""

import sys
import time
from typing import Any

_PATIENCE = 2.0


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """A progress bar. With `show` None, it appears after two seconds in a terminal or notebook."""

    def __init__(self, show: bool | None) -> None:
        self._show, self._started = show, time.monotonic()
        self._bar: Any = None

    def _is_due(self) -> bool | None:
        if self._show is None and time.monotonic() - self._started > _PATIENCE:
            self._show = _is_watched()
        return self._show

    def _update(self, text: str, share: float | None = None) -> None:
        if self._bar is None:
            from rich import console, progress

            columns = (
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.TimeElapsedColumn(),
            )
            screen = console.Console(
                file=sys.stderr, force_jupyter=False, force_terminal=_is_watched()
            )
            self._bar = progress.Progress(
                *columns,
                console=screen,
                transient=_is_watched(),
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task = self._bar.add_task(text, total=None)
            self._bar.start()
        # A bar that reached its total would stop its clock.
        total = None if share is None else 1.001
        self._bar.update(self._task, description=text, total=total, completed=share)

    def reading(self, n_rows: int) -> None:
        if self._is_due():
            self._update(f"Reading: {n_rows:,} rows")

    def fitting(self, n_passes: float) -> None:
        if self._is_due():
            self._update(f"Fitting: pass {int(n_passes) + 1}", n_passes % 1)

    def following(self, n_done: int, n_fits: int, what: str = "path") -> None:
        if self._is_due():
            self._update(f"Fitting the {what}: {n_done:,} of {n_fits:,} fits", n_done / n_fits)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
