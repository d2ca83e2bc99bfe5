"""Everything that commands print to the terminal.

Results go to stdout. Progress, notices and errors go to stderr. Text that users chose, such as the
name of a site, is never read as Rich's markup, and its control characters never reach the terminal.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from peergrid.scenarios.errors import printable

_out = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: str = "", style: str | None = None) -> None:
    """Print a line of the result."""
    _out.print(printable(text), style=style, soft_wrap=True)


def clear() -> None:
    _out.clear()


def notify(notices: Iterable[str]) -> None:
    """Print each notice as a `note:` line."""
    for notice in notices:
        stderr.print(Text.assemble(("note: ", "yellow"), printable(notice)), soft_wrap=True)


def tell(step: str) -> None:
    """Print a line about a step of some long work."""
    stderr.print(printable(step), style="dim", soft_wrap=True)


def complain(problem: object) -> None:
    """Print an `error:` line."""
    stderr.print(Text.assemble(("error: ", "bold red"), printable(str(problem))), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> None:
    """Print a table. Its first `labels` columns hold text, and the others hold figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column, heading in enumerate(map(printable, headings)):
        table.add_column(heading, justify="left" if column < labels else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    if _out.is_terminal:
        _out.print(table)
    else:  # A file or a pipe has no width, so no cell needs to be folded.
        Console(markup=False, emoji=False, highlight=False, width=1000).print(table)


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Give a function that shows the latest status of work whose length is not known.

    If stderr is not a terminal, a line is written at most once every three seconds.
    """
    due = 0.0

    def now_and_then(text: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + 3
            stderr.print(printable(text), soft_wrap=True)

    if not stderr.is_terminal:
        yield now_and_then
        return
    with stderr.status("") as status:
        yield lambda text: status.update(Text(printable(text)))


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Give a function to call with how many of `total` are done. Only a terminal shows it."""
    if not stderr.is_terminal:
        yield lambda done: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=stderr, transient=True) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda done: bar.update(task, completed=done)
