"""Everything that commands print to the terminal, except the bars of `scenarios.progress`.

Results go to stdout. Progress, notices and errors go to stderr. Text that users chose, such as the
name of a site, is never read as Rich's markup, and its control characters never reach the terminal.
"""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from peergrid.scenarios.display import Line, Part
from peergrid.scenarios.errors import printable
from peergrid.scenarios.progress import stderr_console

_out = Console(markup=False, emoji=False, highlight=False)
stderr = stderr_console()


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


def show(overview: Iterable[Part]) -> None:
    for part in overview:
        if isinstance(part, Line):
            say(part.text, "bold" if part.is_bold else None)
        else:
            show_table(*part)
