import signal
import sys

import pytest

from scenarios.cli.main import main


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, in an empty folder. Returns (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["peergrid", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return (exit_.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="w.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return to_file
