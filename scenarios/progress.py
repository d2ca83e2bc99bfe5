"""Shows how far some long work has got, on a terminal or in a notebook's cell.

What is shown is removed when the work ends. `shown` says where it may appear: None means only in a
notebook, True on a terminal too, and False nowhere. Rich draws on a terminal. It would need a
widget extension in a notebook, so there one output of plain HTML is updated in place.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from html import escape
from threading import Event, Thread
from typing import TYPE_CHECKING

from .errors import printable

if TYPE_CHECKING:
    from rich.console import Console

# A cell is redrawn this often, so work that ends sooner shows nothing.
_REDRAW_SECONDS = 0.25


@cache
def stderr_console() -> "Console":
    """Return the one console for stderr, through which a line can be printed above a bar."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, stderr=True)


@contextmanager
def progress_bar(
    label: str, total: int, shown: bool | None = True
) -> Iterator[Callable[[int], None]]:
    """Give a function to call with how many of `total` are done. A file or a pipe gets nothing."""
    if shown is not False and _is_in_notebook():
        with _in_cell(_CellBar(label, total)) as cell:
            yield lambda done: setattr(cell, "done", done)
        return
    if not (shown and stderr_console().is_terminal):
        yield lambda done: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=stderr_console(), transient=True) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda done: bar.update(task, completed=done)


@contextmanager
def status_line(shown: bool | None = True) -> Iterator[Callable[[str], None]]:
    """Give a function that shows the latest status of work whose length is not known.

    A file or a pipe gets a line at most once every three seconds.
    """
    due = 0.0

    def now_and_then(text: str) -> None:
        nonlocal due
        if shown and time.monotonic() >= due:
            due = time.monotonic() + 3
            stderr_console().print(printable(text), soft_wrap=True)

    if shown is not False and _is_in_notebook():
        with _in_cell(_CellBar("starting")) as cell:
            yield lambda text: setattr(cell, "label", text)
    elif shown and stderr_console().is_terminal:
        from rich.text import Text

        with stderr_console().status("") as status:
            yield lambda text: status.update(Text(printable(text)))
    else:
        yield now_and_then


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@dataclass
class _CellBar:
    """The state of a bar in a cell. With no `total`, the bar only shows that work goes on."""

    label: str
    total: int | None = None
    done: int = 0

    def as_output(self, seconds: int) -> dict[str, str]:
        label = printable(self.label).encode(errors="replace").decode()
        figures, size = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}", ""
        if self.total:
            figures = f"{self.done:,}/{self.total:,} {figures}"
            size = f' value="{self.done}" max="{self.total}"'
        bar = f'<progress{size} style="width:20em;vertical-align:middle"></progress>'
        return {"text/plain": f"{label} {figures}", "text/html": f"{escape(label)} {bar} {figures}"}


@contextmanager
def _in_cell(bar: _CellBar) -> Iterator[_CellBar]:
    """Keep the bar drawn. A thread does so, since the work says nothing while Ray starts."""
    handle = sys.modules["IPython.display"].DisplayHandle()
    began, has_ended = time.monotonic(), Event()

    def keep_drawn() -> None:
        draw, drawn = handle.display, None
        while not has_ended.wait(_REDRAW_SECONDS):
            if (output := bar.as_output(int(time.monotonic() - began))) != drawn:
                draw(output, raw=True)
                draw, drawn = handle.update, output
        # An output cannot be removed alone, and nbconvert warns of one that has no content at all.
        if drawn:
            handle.update(dict.fromkeys(drawn, ""), raw=True)

    # The context tells the kernel which cell the output belongs to.
    drawer = Thread(target=copy_context().run, args=(keep_drawn,), daemon=True)
    try:
        drawer.start()
        yield bar
    finally:
        has_ended.set()
        if drawer.is_alive():
            drawer.join()
