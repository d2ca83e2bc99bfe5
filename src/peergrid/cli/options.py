"""The arguments and options that several commands share, each with its help."""

from collections.abc import Callable, Iterable
from glob import escape, glob
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from peergrid.scenarios import builtin


def among(names: Iterable[str]) -> Callable[[str], list[str]]:
    """Make a function that completes a word in the shell with one of these names."""
    return lambda incomplete: [name for name in names if name.startswith(incomplete)]


def _inputs(incomplete: str) -> list[str]:
    """Complete an INPUT. If no built-in matches, offer nothing, so that the shell offers files."""
    names = among(builtin.names())(incomplete)
    return names + sorted(glob(f"{escape(incomplete)}*")) if names else []  # noqa: PTH207


Inputs = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        autocompletion=_inputs,
        help="A scenario file, the name of a built-in scenario, or one or more collected folders "
        "or job logs (Slurm, PBS, LSF, SGE, SWF, or a table such as CSV).",
    ),
]
Engine = Annotated[
    str,
    Option(
        metavar="ray|inline|realtime",
        help="What runs the sites: ray simulates them on Ray actors, inline simulates them in "
        "one process, and realtime runs them on the wall clock.",
        autocompletion=among(["ray", "inline", "realtime"]),
    ),
]
TrialEngine = Annotated[
    str,
    Option(
        metavar="ray|inline",
        help="What runs the simulations: ray runs them on Ray, and inline runs them one by one in "
        "this process. The answer is the same.",
        autocompletion=among(["ray", "inline"]),
    ),
]
Actors = Annotated[
    str,
    Option(
        metavar="auto|per-site|N",
        help="How many Ray actors the sites are divided among. With per-site, each has its own.",
    ),
]
TimeScale = Annotated[
    float | None,
    Option(
        metavar="X",
        help="How many seconds of the scenario pass in one real second, on the realtime engine "
        "or with --watch.",
    ),
]
AddressOption = Annotated[
    str | None,
    Option(
        help="Join the Ray cluster at this address. Without this option or RAY_ADDRESS, "
        "a private Ray is started on this machine."
    ),
]
Seed = Annotated[int | None, Option(metavar="N", help="Use this seed in place of the scenario's.")]
Seeds = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        help="How many seeds to run each variant under, counting up from --seed. The default is 3.",
    ),
]
WindowCount = Annotated[
    int | None,
    Option(
        metavar="N",
        min=2,
        help="Cut the logs into N spans of equal length, and run each variant in each span. "
        "This takes the place of --seeds.",
    ),
]
SettingsOption = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a scenario key, as in grid.policy=local. Repeat the option for more keys.",
    ),
]
Trace = Annotated[
    bool,
    Option(
        "--trace",
        help="Record every message in messages.parquet, for peergrid explain. It changes no "
        "other result.",
    ),
]
NoReport = Annotated[
    bool,
    Option(
        "--no-report",
        help="Do not write report.html. A single run then also skips the run without sharing "
        "that the report compares it with.",
    ),
]
Watch = Annotated[
    bool,
    Option(
        "--watch",
        help="Show each site's queue, use and state while the run goes on, and faults as they "
        "strike. A quick run is slowed down to about 15 seconds, or to --time-scale.",
    ),
]
Out = Annotated[
    Path | None,
    Option(
        metavar="DIR", help="The folder for the results. The default is a new one under results/."
    ),
]
Folder = Annotated[
    Path, Argument(metavar="DIR", help="A run's result folder, or a live grid's state folder.")
]
