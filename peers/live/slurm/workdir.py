"""A site's folder on its cluster, which has a subfolder for each pilot.

The script `pilot.sh` describes the files in a pilot's folder. This module reads those files, and
clears the folder when the site stops.
"""

import re
import time
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from peergrid.peers.grid import BatchSystem
from peergrid.peers.live.process import environment
from peergrid.peers.live.requests import Layout
from peergrid.peers.outcome import EngineError
from peergrid.peers.records import Ending
from peergrid.policies.model.chance import digest
from peergrid.policies.model.timebase import SECOND
from .dialect import Dialect
from .job_command import FORGET_OURS, for_the_prefix
from .shell import Login, Shell, clock_in, last_line, quoted
from .slurm import Slurm

DIALECTS = {"slurm": Slurm}
HUNDREDTH = 10_000  # A pilot counts in hundredths of a second, each of this many microseconds.
WITHDRAWAL_SECONDS = 60
# When a site stops submitting pilots, it writes the reason to this file in its local folder.
PILOTS_STOPPED = "pilots-stopped"
PILOT = files(__package__).joinpath("pilot.sh").read_text(encoding="utf-8")
_ENDINGS = {ending.name.lower(): ending for ending in Ending}
_EXIT_REPORT = re.compile(
    rf"(exit|unused|late|signalled|{'|'.join(_ENDINGS)}) (\d+|-) (\d+|-) (\d+)"
)


class PilotExit(NamedTuple):
    """A pilot's own account of its end."""

    why: str  # This is exit, unused, late, signalled, or the name of an `Ending`.
    code: int | None
    started: int  # `started` and `ended` are wall times by the site's clock.
    ended: int


class PilotFolder(NamedTuple):
    """What a pilot's folder held at a survey, which is the site's periodic look at its pilots."""

    # The pilot was submitted, though the batch system may not have got the submission.
    is_sent: bool = False
    has_begun: bool = False
    is_staged: bool = False
    beat: int | None = None  # This is the pilot's latest heartbeat, a reading of its node's clock.
    taken: str = ""  # This names the attempt that has taken it.
    exit_report: PilotExit | None = None
    # The pilot was told to stop with this ending, perhaps by another process of the site.
    stop: Ending | None = None


class Workdir:
    """A site's folder on its cluster, with the shell and the dialect that reach it."""

    def __init__(self, system: BatchSystem, label: str, shell: Shell, login: Login) -> None:
        self.system, self.label, self.shell, self.login = system, label, shell, login
        self.dialect: Dialect = DIALECTS[system.kind](system.options)
        path = quoted(f"{system.workdir.removeprefix('~/')}/{label}")
        # Each script begins with this. A relative path is below the login's home.
        self.enter = (
            f"{self.dialect.preamble}cd; mkdir -p -m 700 -- {path} && cd -- {path} || exit\n"
        )
        if system.prefix:
            self.enter = FORGET_OURS + self.enter

    @classmethod
    def of(cls, layout: Layout, site: int, state: str, scratch: Path | None = None) -> "Workdir":
        """Returns a site's folder on its cluster.

        The folder's name, which also labels the site's batch jobs, depends on the path of the state
        folder. A copy of a state folder is another grid, and must leave this grid's batch jobs
        alone.
        """
        system = layout.grid.sites[site].batch_system
        assert system
        label = f"peergrid-{digest(layout.identity, state, site):016x}"
        variables = for_the_prefix(environment.inherited(layout), system.prefix)
        login = Login(Path(state), system.prefix, layout.grid.names[site])
        return cls(system, label, Shell(system.prefix, variables, scratch, login), login)

    def cancel_all(self, ended: Iterable[str] = ()) -> bool:
        """Cancels the site's batch jobs, and removes the folders of the `ended` pilots.

        Returns whether any batch job may be left. Running pilots are first told to stop, so that
        their end is not taken for someone else's cancellation.
        """
        replies = self.shell.steps(
            f"{self.enter}stop_all {stop_order(Ending.PREEMPTED, None)}; remove {quoted(*ended)}\n"
            f"step cancel {self.dialect.cancellation_of_all(self.label)}\n"
            "step left compgen -G '*-*/'"
        )
        return bool(replies["cancel"].code or not replies["left"].code)

    def withdraw(self) -> None:
        """Ends all the site's batch jobs, and returns once they are gone. Results are kept."""
        dialect, poll = self.dialect, self.system.poll / SECOND
        give_up = time.monotonic() + WITHDRAWAL_SECONDS
        while self.cancel_all():
            time.sleep(min(poll, 1))  # Most jobs are gone by then.
            listing = f"{self.enter}step queue {dialect.listing(self.label)}"
            queue = self.shell.steps(listing)["queue"]
            if queue.code:
                raise EngineError(last_line(queue.text))
            if all(job.is_over for job in dialect.listed(queue.text)):
                break
            if time.monotonic() > give_up:
                raise EngineError(f"{dialect.title} has been told to end them, and has yet to")
            time.sleep(poll)
        self.shell.steps(
            f'{self.enter}for name in *-*/; do [[ -e $name/taken ]] || remove "$name"; done\n'
            'rm -f pilot.sh; step done rmdir "$PWD"'
        )


def stop_order(ending: Ending, most_grace: int | None) -> str:
    """Returns the text of a pilot's file `stop`."""
    most = "" if most_grace is None else f" most={most_grace // HUNDREDTH}"
    return f"stop={ending.name.lower()}{most}"


def read_folders(text: str, asked: int) -> Iterator[tuple[str, PilotFolder]]:
    """Reads what `list_folders` printed, and yields each pilot's name and folder.

    `asked` is the site's wall time when it asked for the listing. It is used to convert the
    cluster's times to the site's clock.
    """
    shift = asked - clock_in(text)
    rows = (cells for line in text.splitlines() if len(cells := line.split("|")) == 8)
    for name, sent, began, staged, beat, taken, status, stop in rows:
        word = None
        if found := _EXIT_REPORT.fullmatch(status):
            why, code, started, ended = found.groups()
            times = (int(ended if moment == "-" else moment) + shift for moment in (started, ended))
            word = PilotExit(why, None if code == "-" else int(code), *times)
        reading = int(beat) * HUNDREDTH if beat.isdecimal() else None
        ending = _ENDINGS.get(stop.removeprefix("stop=").partition(" ")[0])
        flags = bool(sent), bool(began), bool(staged)
        yield name, PilotFolder(*flags, reading, taken, word, ending)
