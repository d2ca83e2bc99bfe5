"""`peergrid run --watch`: shows the sites in the terminal while a run goes on.

A small simulation is over before anyone could see it, so the run is held back to the pace of the
wall clock. A file or a pipe gets the same picture now and then, as plain text, and is not paced
unless `--time-scale` asks for that.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from heapq import nsmallest

import polars as pl
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from peergrid.peers.outcome import Progress, Watcher
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.errors import InputError, printable
from peergrid.scenarios.results.board import Board, PeerState
from peergrid.scenarios.running import Options
from peergrid.scenarios.setup.setup import Setup
from .console import stderr

SECONDS_TO_WATCH = 15  # By default, the run is slowed down to take about this long.
STEPS = 600
SECONDS_PER_FRAME = 0.1
NEWS_SHOWN = 5
# A pipe gets about this many pictures, each with at most this many sites and lines of news.
PIPE_FRAMES, PIPE_SITES, PIPE_NEWS = 10, 16, 100
BAR_WIDTH = 16
WIDE = 64  # A narrower terminal has no room for the bars.


@contextmanager
def watching(setup: Setup, label: str, options: Options) -> Iterator[Progress]:
    """Give the watcher of a run. Its last picture stays on the screen."""
    time_scale = options.time_scale
    if time_scale is not None and not 0 < time_scale < float("inf"):
        raise InputError(f"--time-scale {time_scale:g}: give a number above 0")
    with Live(console=stderr, auto_refresh=False) as live:
        view = _View(setup, label, live, options.engine != "realtime", time_scale)
        try:
            yield view
        finally:
            view.finish()


class _View(Watcher):
    def __init__(
        self, setup: Setup, label: str, live: Live, sets_pace: bool, time_scale: float | None
    ) -> None:
        self._board, self._label, self._live = Board(setup.plan), label, live
        self._jobs, self._origin, self._span = len(setup.jobs), setup.plan.origin, _span(setup)
        self._is_terminal = stderr.is_terminal and not stderr.is_dumb_terminal
        self._is_paced = sets_pace and (self._is_terminal or time_scale is not None)
        self._time_scale = time_scale
        self._news = deque[str](maxlen=NEWS_SHOWN)
        self._news_printed = 0
        self._due = self._next_frame = 0.0  # These are on the wall clock.
        # This is on the scenario's clock.
        self._next_print = self._origin + self._span // PIPE_FRAMES
        if self._is_terminal:  # Ray takes some seconds to start.
            self._draw()

    def see(self, packed: bytes) -> None:
        self._board.add(packed)

    def reach(self, now: int) -> int:
        if self._is_paced:
            time.sleep(max(0.0, self._due - time.monotonic()))
        # A run that outlasts the guess goes ever faster, so that a long tail is soon over.
        span = max(self._span, now - self._origin)
        self._advance(now)
        if not self._is_terminal and now >= self._next_print:
            self._next_print, self._news_printed = now + span // PIPE_FRAMES, 0
            self._draw()
        elif self._is_terminal and time.monotonic() >= self._next_frame:
            self._next_frame = time.monotonic() + SECONDS_PER_FRAME
            self._draw()
        seconds = SECONDS_TO_WATCH / STEPS
        scale = self._time_scale or span / SECOND / SECONDS_TO_WATCH
        step = max(1, round(seconds * scale * SECOND))
        # Time that was lost, as in an actor's restart, is not made up by skipping ahead.
        self._due = max(self._due + seconds, time.monotonic())
        return now + step

    def finish(self) -> None:
        self._advance(self._board.now)
        self._draw()

    def _advance(self, now: int) -> None:
        news = [f"{_clock(at)}  {printable(text)}" for at, text in self._board.advance(now)]
        self._news += news
        for line in () if self._is_terminal else news:
            self._news_printed += 1
            if self._news_printed <= PIPE_NEWS:
                stderr.print(line, soft_wrap=True)
            elif self._news_printed == PIPE_NEWS + 1:
                stderr.print("and more, which faults.csv lists")

    def _draw(self) -> None:
        if not self._is_terminal:
            plain = Console(stderr=True, width=200, color_system=None)
            plain.print(self._heading(), self._table(PIPE_SITES, is_wide=False), "", sep="\n")
            return
        width, height = stderr.size
        heading = self._heading().wrap(stderr, width)
        news = list(self._news)[-max(1, height // 5) :]
        # The table also has a line of headings, and may have one of totals. One line stays free.
        rows = max(1, height - len(heading) - len(news) - 3)
        lines = (Text(line, "yellow", no_wrap=True, overflow="ellipsis") for line in news)
        self._live.update(Group(*heading, self._table(rows, width >= WIDE), *lines), refresh=True)

    def _heading(self) -> Text:
        board = self._board
        parts = [printable(self._label), f"{board.done:,} of {self._jobs:,} jobs done"]
        if board.lost:
            parts.append(f"{board.lost:,} attempt{'s' * (board.lost > 1)} lost")
        return Text.assemble((_clock(board.now), "bold"), "  ", ", ".join(parts))

    def _table(self, most: int, is_wide: bool) -> Table:
        """List the peers. If not all fit, list those in trouble, and then the longest queues."""
        board = self._board
        sites = board.peers[: board.sites]
        peers = shown = sites + [peer for peer in board.peers[board.sites :] if peer.trouble]
        if len(peers) > most:
            troubled = nsmallest(most // 2, (p for p in peers if p.trouble), lambda p: -p.queued)
            names = {peer.name for peer in troubled}
            others = (peer for peer in peers if peer.name not in names)
            shown = troubled + nsmallest(most - len(names), others, lambda p: (-p.queued, -p.used))
        letters = max(8, stderr.width // 4) if self._is_terminal else 60
        table = Table(box=None, pad_edge=False, collapse_padding=True)
        for heading in ("site", "state"):
            table.add_column(heading, no_wrap=True, max_width=letters)
        for heading in (
            ("queued", "running", "used") if stderr.width > 44 else ("queue", "run", "use")
        ):
            table.add_column(heading, justify="right", no_wrap=True)
        if is_wide:
            table.add_column(no_wrap=True)
        for peer in shown:
            state = Text(peer.trouble, "bold red") if peer.trouble else Text("up")
            table.add_row(
                Text(printable(_short(peer.name, letters))), state, *_figures([peer], is_wide)
            )
        if len(shown) < len(peers):
            troubled_sites = sum(bool(site.trouble) for site in sites)
            state = Text(f"{len(sites) - troubled_sites:,} up")
            table.add_row(f"all {len(sites):,}", state, *_figures(sites, is_wide), style="bold")
        return table


def _figures(peers: list[PeerState], with_bar: bool) -> list[Text]:
    """Return the cells for the queue, the running jobs and the use of these peers together."""
    # Sites count their slots in nodes or in CPUs, so it is their shares that are averaged.
    use = sum(min(1, peer.used / peer.slots) for peer in peers if peer.slots) / len(peers)
    queued, running = sum(p.queued for p in peers), sum(len(p.running) for p in peers)
    cells = [Text(f"{queued:,}"), Text(f"{running:,}"), Text(f"{use:.0%}")]
    full = round(use * BAR_WIDTH)
    marks = "#." if stderr.options.ascii_only else "█·"
    bar = Text.assemble((marks[0] * full, "green"), (marks[1] * (BAR_WIDTH - full), "dim"))
    return [*cells, bar] if with_bar else cells


def _short(name: str, letters: int) -> str:
    """Shorten a name in its middle, since sites often differ only in their last letters."""
    return name if len(name) <= letters else f"{name[: letters - 6]}~{name[-5:]}"


def _span(setup: Setup) -> int:
    """Guess how long the run will last, by when the jobs come and by how much work they are."""
    last, work = setup.jobs.select(
        last=(pl.col("submit") + pl.col("runtime")).max(),
        work=(pl.col("cpus").cast(pl.Float64) * pl.col("runtime")).sum(),
    ).row(0)
    cpus = sum(site.machine.cpus for site in setup.plan.grid.sites)
    return max(SECOND, int(last - setup.plan.origin), round(work / max(cpus, 1)))


def _clock(time: int) -> str:
    minutes, seconds = divmod(time // SECOND, 60)
    days, hours = divmod(minutes // 60, 24)
    return f"{f'{days:,} d ' if days else ''}{hours:02}:{minutes % 60:02}:{seconds:02}"
