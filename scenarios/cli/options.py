"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Inputs = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        help="A scenario file, a built-in's name, or logs (sacct, PBS, SWF, Batsim, tables).",
    ),
]
Engine = Annotated[str, Option(metavar="ray|inline|realtime", help="What runs the sites.")]
Actors = Annotated[
    str, Option(metavar="auto|per-site|N", help="How many Ray actors share the sites.")
]
TimeScale = Annotated[
    float | None, Option(metavar="X", help="For realtime: scenario seconds per real second.")
]
Address = Annotated[
    str | None, Option(help="Join this Ray cluster (or RAY_ADDRESS), instead of a private Ray.")
]
Seed = Annotated[int | None, Option(metavar="N", help="Instead of the scenario's seed.")]
Seeds = Annotated[int, Option(metavar="N", min=1, help="How many seeds, counting up from --seed.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a scenario key, such as grid.policy=local."),
]
NoReport = Annotated[
    bool, Option("--no-report", help="Skip the run without sharing that a run is compared with.")
]
NoTable = Annotated[bool, Option("--no-report", help="Write the results, and print no table.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Where results go. By default, under results/.")
]
Folder = Annotated[Path, Argument(metavar="DIR", help="The result folder of a run.")]
