"""Loads a scenario from a file, from the name of a built-in, from a dict, or from a list of logs.

The input first becomes a document, which is plain dicts and lists. Changes from `--set` are applied
to the document, and then the document is checked against the schema. A scenario keeps its document,
so that `revise` can start from what the user wrote, and work out the defaults afresh. A path in a
scenario file is relative to that file, and one in a dict is relative to the current folder.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import tomli_w

from peergrid.scenarios import builtin
from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.readers.collected import COLLECTED_JSON
from peergrid.scenarios.readers.files import read_text
from peergrid.scenarios.readers.frames import is_frame
from . import own
from .energy import SERIES_KEYS, is_file_name
from .fields import expanded
from .folders import cluster_in, is_folder, with_folders_opened
from .from_python import Converter
from .in_memory import MemoryFile, with_code_named
from .keys import apply
from .schema import Scenario
from .validation import validated

_SITE_FILES = ("agreement", "hardware")

Document = dict[str, Any]
# Whatever takes a scenario takes these too, and loads them.
Loadable = Scenario | Mapping[str, Any] | str | os.PathLike[str]

FROM_A_DICT = "scenario"  # This is the source of such a scenario, which messages begin with.
MAX_DEPTH = 20
MAX_DIGITS = 100
_NO_TEXT = re.compile(r"[\0\ud800-\udfff]")  # A surrogate stands for a byte that is not UTF-8.
# This matches a quoted text, which is left alone, or a value in a table that has no quotes.
_BARE_VALUE = re.compile(r""""[^"]*"|'[^']*'|=\s*(?P<word>[\w./~+-](?:[^,}\[]|\[[^\]]*\])*)""")
_TOO_DEEP = f"lists and tables are nested over {MAX_DEPTH} deep, which no key needs"
_TOO_LONG = f"a number has over {MAX_DIGITS} digits, which no key takes"


def load(*inputs: Any, set: Mapping[str, object] | None = None) -> Scenario:
    """Load a scenario from a file, a built-in's name or a dict, or make a site of each log.

        scenario = peergrid.load({
            "site": [{"name": "a", "nodes": 64, "workload": frame}, {"name": "b", "nodes": 64}],
            "topology": graph,
            "grid": {"policy": MyProtocol},
        })

    A log is a file, a collected folder, or a frame of polars or pandas. A dict has the keys of a
    scenario file. In it, an object may take the place of a file's name:

    - a frame, for a site's `workload`, `carbon` or `price`, or for a fault's `trace`;
    - a networkx graph, for `topology`;
    - a `Protocol` or `Policy` class for `grid.policy`, and a function for `order` or `selector`.

    Beside other keys, a frame goes under `file`: `{"file": frame, "split": "cluster"}`. Dicts,
    frames and graphs are copied, so later changes to them do not reach the scenario. A class or a
    function is read each time that a run starts, with the helpers and globals that it then has.

    `set` overrides keys as `--set` does, and takes the same objects: `{"grid.policy": "local"}`.

    Raises `InputError` for bad input. See docs/simulate/scenario.md.
    """
    if not inputs:
        raise InputError("name a scenario file, a built-in scenario, or workload files")
    if not isinstance(set, Mapping | None):
        raise InputError('set: should be a dict, such as {"grid.policy": "local"}')
    if len(inputs) == 1 and isinstance(inputs[0], Scenario):
        return revise(inputs[0], set or {})
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        document = _anchored_document(plain(inputs[0], FROM_A_DICT), Path.cwd())
        return check(document, FROM_A_DICT, set or {})
    names, frames = _names_and_frames(inputs)
    check_bounds({"file": names}, ", ".join(names))
    return check(_document(names, frames), ", ".join(names), set or {})


def as_scenario(given: Loadable, seed: int | None = None) -> Scenario:
    """Loads whatever is not a scenario yet. A `seed` replaces the scenario's own."""
    if isinstance(given, Scenario) and seed is None:
        return given
    return load(given, set={} if seed is None else {"seed": seed})


def plain(keys: Mapping[str, object], source: str) -> Document:
    """Returns a copy of a document or of changes to one, with only values that a document holds."""
    check_bounds(dict(keys), source)  # A list that holds itself cannot be converted.
    converted: Document = Converter(source).plain(keys)
    return converted


def revise(scenario: Scenario, changes: Mapping[str, object]) -> Scenario:
    """Returns a new scenario with these keys changed, as `--set` would change them."""
    return check(deepcopy(scenario._as_given), scenario.source, changes)


def short_source(source: str) -> str:
    """Returns a scenario's `source` without the folders of its files, for use in a title."""
    return some(Path(name).name for name in source.split(", "))


def as_document(scenario: Scenario) -> Document:
    return scenario.model_dump(mode="json", by_alias=True, exclude_none=True)


def as_toml(scenario: Scenario) -> str:
    return tomli_w.dumps(as_document(scenario))


def check(document: Document, source: str, changes: Mapping[str, object]) -> Scenario:
    """Applies the changes to the document, in place, and returns the checked scenario."""
    for key, value in plain(changes, source).items():
        apply(document, key, value)
    check_bounds(document, source)
    named, code = with_code_named(document)
    scenario = validated(Scenario, with_folders_opened(named), source)
    scenario._source, scenario._as_given, scenario._code = source, document, code
    return scenario


def _names_and_frames(inputs: Sequence[Any]) -> tuple[list[str], dict[str, MemoryFile]]:
    """Returns a name for each input, and the frames among them by their names."""
    names, frames = [], {}
    for number, given in enumerate(inputs, 1):
        if is_frame(given):
            name = f"frame-{number}" if len(inputs) > 1 else "frame"
            frames[name] = Converter("").file(given, name)
        elif isinstance(given, str | os.PathLike):
            name = os.fsdecode(given)
        else:
            raise InputError(
                f"cannot load a {type(given).__name__} here: give one scenario, as a file, a name "
                "or a dict, or else logs and frames, each as an argument of its own"
            )
        names.append(name)
    return names, frames


def _document(names: list[str], frames: Mapping[str, MemoryFile]) -> Document:
    first = Path(names[0])
    if len(names) == 1 and names[0] in builtin.names() and not _is_own_input(first):
        return _read_scenario(builtin.path(names[0]))
    if len(names) == 1 and not (frames or first.suffix or os.access(first, os.F_OK)):
        raise InputError(unknown("file or built-in scenario", names[0], builtin.names()))
    if any(Path(name).suffix.lower() == ".toml" for name in names):
        if len(names) > 1:
            raise InputError(f"{', '.join(names)}: give one scenario file, or only workload files")
        return _read_scenario(first)
    logs = [frames.get(name, name) for name in names]
    files = zip(_site_names(logs), logs, strict=True)
    return {"site": [{"name": site, "workload": {"file": file}} for site, file in files]}


def _is_own_input(path: Path) -> bool:
    """Tells whether the user means a path that has the name of a built-in scenario."""
    return path.is_file() or (path / COLLECTED_JSON).is_file()


def _site_names(files: Sequence[str | Path]) -> list[str]:
    """Returns a site name for each log, which is usually the file's name without its suffix.

    A collected folder is named for its cluster. If two such names are the same, the names include
    the files' folders or suffixes.
    """
    paths = [Path(re.sub(r"(?i)\.gz$", "", str(file))).absolute() for file in files]
    paths = [Path(os.path.normpath(path)) for path in paths]  # A folder may be given as `..`.
    stems = [path.name if is_folder(path) else path.stem for path in paths]
    own = [(is_folder(f) and cluster_in(f)) or stem for f, stem in zip(files, stems, strict=True)]
    choices = (
        own,
        stems,
        [f"{p.parent.name}-{p.stem}" for p in paths],
        [path.name for path in paths],
    )
    return next((names for names in choices if len(set(names)) == len(names)), stems)


def _read_scenario(path: Path) -> Document:
    try:
        document = parse_toml(read_text(path), str(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    check_bounds(document, str(path))
    return _anchored_document(document, path.parent)


def _anchored_document(document: Document, folder: Path) -> Document:
    """Puts `folder` before each relative path in the document, in place."""
    if "watch" in document:
        document["watch"] = _anchored(document["watch"], folder)
    faults = document.get("fault")
    for fault in faults if isinstance(faults, list) else ():
        if isinstance(fault, dict) and "trace" in fault:
            fault["trace"] = _anchored(fault["trace"], folder)
    sites = document.get("site")
    tables = [document.get(name) for name in ("topology", "grid", "scheduler")]
    for site in sites if isinstance(sites, list) else ():
        if isinstance(site, dict):
            if isinstance(site.get("workload"), str | Path):
                site["workload"] = {"file": site["workload"]}
            site |= {key: {"file": site[key]} for key in SERIES_KEYS if is_file_name(site.get(key))}
            tables += [site.get(key) for key in ("workload", "scheduler", *SERIES_KEYS)]
            site |= {key: _anchored(site[key], folder) for key in _SITE_FILES if key in site}
    for table in (table for table in tables if isinstance(table, dict)):
        table |= {key: _anchored(table[key], folder) for key in ("file", "mix") if key in table}
        table |= {key: own.anchored(table[key], folder) for key in own.GROUPS if key in table}
    return document


def _anchored(files: object, folder: Path) -> object:
    """Puts `folder` before each relative path. Other values are left for the schema to refuse."""
    if isinstance(files, list):
        return [_anchored(file, folder) for file in files]
    return str(folder / expanded(files)) if isinstance(files, str) else files


def parse_settings(settings: Iterable[str] | None, seed: int | None) -> dict[str, object]:
    """Turns the command line's `--set KEY=VALUE` and `--seed` into changes for `load`."""
    changes = parse_pairs("--set", settings)
    return changes if seed is None else changes | {"seed": seed}


def parse_pairs(option: str, settings: Iterable[str] | None) -> dict[str, object]:
    """Reads the `KEY=VALUE` of each use of an option."""
    pairs = (split_setting(option, setting) for setting in settings or ())
    return {key: parse_value(value, f"{option} {key}") for key, value in pairs}


def split_setting(option: str, setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{option} {setting}: write KEY=VALUE, such as grid.policy=local")
    return key.strip(), value.strip()


def parse_value(text: str, where: str = "a value") -> object:
    """Reads a TOML value. Anything else is text, so that words and units need no quotes."""
    try:
        return parse_toml(f"value = {text}", where)["value"]
    except tomllib.TOMLDecodeError:
        if not re.match(r"(\[\s*)?{", text):
            return text
    try:
        return parse_toml(f"value = {_BARE_VALUE.sub(_quoted, text)}", where)["value"]
    except tomllib.TOMLDecodeError:
        return text


def _quoted(found: re.Match[str]) -> str:
    """Puts quotes around a value in a table, as in `{ duration = 2d }`, unless it is TOML."""
    if (word := found["word"]) and isinstance(parse_value(word.strip()), str):
        return f"= {json.dumps(word.strip(), ensure_ascii=False)}"
    return found[0]


def parse_toml(text: str, where: str) -> dict[str, Any]:
    """Parses TOML text.

    Raises TOMLDecodeError if the text is not TOML. Raises InputError if the text is nested too
    deeply, or has a number with too many digits.
    """
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise InputError(f"{where}: {_TOO_DEEP}") from None
    except ValueError:  # Python has a limit of its own on digits.
        raise InputError(f"{where}: {_TOO_LONG}") from None


def check_bounds(value: object, where: str, keys: tuple[object, ...] = ()) -> None:
    """Refuses deep nesting, huge numbers and broken text, on which later code would crash."""
    if len(keys) > MAX_DEPTH:
        raise InputError(f"{where}: {keys[0]}: {_TOO_DEEP}")
    if isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
        raise InputError(f"{where}: {'.'.join(map(str, keys))}: {_TOO_LONG}")
    if isinstance(value, str | os.PathLike) and (odd := _NO_TEXT.search(str(value))):
        raise InputError(f"{where}: {'.'.join(map(str, keys))}: {odd[0]!r} is not UTF-8 text")
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
            check_bounds(key, where, keys)
            check_bounds(inner, where, (*keys, key))
