"""The commands that help to find or write a scenario: `peergrid list`, `init` and `schema`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from peergrid.scenarios import builtin
from peergrid.scenarios.errors import InputError
from .console import notify, say, show_table


def list_builtins() -> None:
    """List the built-in scenarios and studies."""
    from peergrid.scenarios.experiments.studies import STUDIES

    scenarios = [(f"run {name}", builtin.description(name)) for name in builtin.names()]
    studies = [(f"study {name}", about) for name, about in STUDIES.items()]
    show_table(["peergrid ...", "what it is"], scenarios + studies, labels=2)


def init(
    name: Annotated[
        str,
        Argument(
            help="The name of the file to write. The name of a built-in scenario copies that "
            "scenario, and any other name copies demo.",
        ),
    ],
    logs: Annotated[
        list[str] | None,
        Argument(
            metavar="[LOG...]",
            help="Job logs to start from, in place of a built-in scenario. Each becomes a site, "
            "with the hardware that the log shows.",
        ),
    ] = None,
) -> None:
    """Write NAME.toml, a scenario for you to edit.

    An existing file is never replaced.
    """
    path = Path(name if name.lower().endswith(".toml") else f"{name}.toml")
    if logs:
        from peergrid.scenarios.setup.drafting import draft_scenario

        text, notices = draft_scenario(logs, path.parent)
        notify(notices)
        contents = text.encode()
    else:
        contents = builtin.path(path.stem if path.stem in builtin.names() else "demo").read_bytes()
    try:
        with path.open("xb") as file:
            file.write(contents)
    except FileExistsError:
        raise InputError(f"{path} exists already: choose another name") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    say(f"Wrote {path}. Edit it, then: peergrid run {path}")


def schema() -> None:
    """Print the JSON Schema of scenario files, with which an editor can check and complete them."""
    from peergrid.scenarios.spec.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
