"""The options that several commands share."""

from collections.abc import Callable, Iterable
from glob import escape, glob
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from peergrid.scenarios import builtin


def among(names: Iterable[str]) -> Callable[[str], list[str]]:
    """Completes a word in the shell."""
    return lambda incomplete: [name for name in names if name.startswith(incomplete)]


def _inputs(incomplete: str) -> list[str]:
    """Where no built-in matches, the shell completes file names."""
    names = among(builtin.names())(incomplete)
    return names + sorted(glob(f"{escape(incomplete)}*")) if names else []  # noqa: PTH207


Inputs = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        autocompletion=_inputs,
        help="A scenario file, a built-in's name, or logs (Slurm, PBS, LSF, SGE, SWF, tables).",
    ),
]
Engine = Annotated[
    str,
    Option(
        metavar="ray|inline|realtime",
        help="What runs the sites.",
        autocompletion=among(["ray", "inline", "realtime"]),
    ),
]
Actors = Annotated[
    str, Option(metavar="auto|per-site|N", help="How many Ray actors share the sites.")
]
TimeScale = Annotated[
    float | None, Option(metavar="X", help="For realtime: scenario seconds per real second.")
]
AddressOption = Annotated[
    str | None, Option(help="Join this Ray cluster (or RAY_ADDRESS), instead of a private Ray.")
]
Seed = Annotated[int | None, Option(metavar="N", help="Instead of the scenario's seed.")]
Seeds = Annotated[
    int | None,
    Option(metavar="N", min=1, help="How many seeds, counting up from --seed. By default, 3."),
]
WindowCount = Annotated[
    int | None,
    Option(metavar="N", min=2, help="Run N spans of the logs, in place of seeds."),
]
SettingsOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a scenario key, such as grid.policy=local."),
]
NoReport = Annotated[
    bool,
    Option("--no-report", help="Skip report.html, and the run under local that it compares with."),
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Where results go. By default, under results/.")
]
Folder = Annotated[Path, Argument(metavar="DIR", help="A run's result, or a live grid's state.")]
