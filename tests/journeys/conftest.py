"""A journey does what a user does: the installed command, in an empty folder, with its defaults."""

import os
import subprocess

import pytest

from tests.helpers import COMMAND
from tests.journeys import logs


@pytest.fixture
def peergrid(tmp_path):
    """Runs a command, and returns what it printed. The tests' own settings do not reach it."""
    ours = ("RAY_", "POLARS_", "PEERGRID_", "PYTEST_")
    environment = {name: text for name, text in os.environ.items() if not name.startswith(ours)}

    def command(*arguments):
        ran = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert ran.returncode == 0, ran.stderr
        assert "Traceback" not in ran.stderr
        return ran.stdout

    return command


@pytest.fixture
def two_logs(tmp_path):
    (tmp_path / "north.txt").write_text(logs.north())
    (tmp_path / "south.txt").write_text(logs.south())
    return "north.txt", "south.txt"


@pytest.fixture
def result_folder(tmp_path):
    """The one that a command made when it was given no `--out`."""

    def only():
        (folder,) = (tmp_path / "results").iterdir()
        return folder

    return only
