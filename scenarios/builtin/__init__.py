"""The scenarios that ship with peergrid. The first line of each describes it."""

from pathlib import Path

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


def path(name: str) -> Path:
    return _FOLDER / f"{name}.toml"


def description(name: str) -> str:
    return path(name).read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
