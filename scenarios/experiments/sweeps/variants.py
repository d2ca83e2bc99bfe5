"""The variants of a sweep: one scenario for each combination of the varied values.

A varied key and its values form an axis. Each value has a label, which is its text in sweep.csv.
Values from Python are labelled as they would be typed on the command line. A class or a function
is labelled by its name, and a frame or a graph by its size. The size of a sweep is checked
before any variant is built.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from itertools import islice, pairwise, product
from typing import Any

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.frames import is_frame
from peergrid.scenarios.running import Options
from peergrid.scenarios.spec.from_python import is_graph
from peergrid.scenarios.spec.in_memory import MemoryCode, MemoryFile, described
from peergrid.scenarios.spec.loading import parse_value, plain, revise, split_setting
from peergrid.scenarios.spec.schema import Scenario

Axes = dict[str, dict[str, object]]  # For each varied key, its values by their labels.
MAX_RUNS = 10_000
_OPTIONS = ("engine", "actors")  # These can be varied too, though they are not scenario keys.


@dataclass(frozen=True)
class Variant:
    """One combination of the varied values. `label` has each value's text, by its key."""

    label: Mapping[str, str]
    scenario: Scenario
    options: Options


def vary(base: Scenario, options: Options, varied: Sequence[str]) -> list[Variant]:
    """The variants that the `--vary` options ask for. Each of `varied` is written KEY=A,B,C."""
    return variants_along(base, options, _parsed(varied))


def first_faults(varied: Sequence[str]) -> dict[str, object]:
    """The first value of each varied key of a fault, without which the fault may be incomplete."""
    axes = _parsed(varied)
    return {key: next(iter(axes[key].values())) for key in axes if key.startswith("fault.")}


def _parsed(varied: Sequence[str]) -> Axes:
    axes: Axes = {}
    for setting in varied:
        key, values = split_setting("--vary", setting)
        if key in axes:
            raise InputError(f"--vary {key}: is given twice: list all its values once")
        if not all(texts := _split_values(values)):
            raise InputError(f"--vary {setting}: a value is empty: write KEY=A,B,C")
        texts = _with_steps(texts, f"--vary {setting}")
        axes[key] = {text: text if key in _OPTIONS else parse_value(text) for text in texts}
    return axes


def _with_steps(texts: list[str], where: str) -> list[str]:
    """Fill in each `...`, as in 0,0.1,...,0.5, by repeating the step before it."""
    filled: list[str] = []
    for text, following in pairwise([*texts, ""]):
        if text != "...":
            filled.append(text)
            continue
        try:
            before, last, end = map(Decimal, [*filled[-2:], following])
            steps = math.ceil((end - last) / (last - before))
        except (ArithmeticError, ValueError):
            steps = 0
        if steps < 1:
            raise InputError(f"{where}: put ... between plain numbers, as in 0,0.1,...,0.5")
        check_runs(steps, where)
        filled += [f"{(last + n * (last - before)).normalize():f}" for n in range(1, steps)]
    return filled


def axes_of(varied: Mapping[str, Iterable[object]]) -> Axes:
    """The axes that the `vary` argument of `peergrid.sweep` asks for."""
    example = 'write like {"grid.policy": ["local", "sender"]}'
    if not isinstance(varied, Mapping):
        raise InputError(f"vary: should be a dict: {example}")
    axes: Axes = {}
    for key, values in varied.items():
        if isinstance(values, Mapping) and any(map(_is_object, values.values())):
            axes[key] = {str(name): plain({key: v}, "vary")[key] for name, v in values.items()}
            continue
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        listed = list(islice(values, MAX_RUNS + 1)) if is_list and not _is_object(values) else []
        if not listed:
            raise InputError(f"vary {key}: should be a list of one value or more: {example}")
        check_runs(len(listed), f"vary {key}")
        axes[key] = _labelled([plain({key: value}, "vary")[key] for value in listed])
    return axes


def _is_object(value: object) -> bool:
    """Whether the value is of a kind that has no short text of its own."""
    return is_frame(value) or is_graph(value) or callable(value) or isinstance(value, Mapping)


def _labelled(values: Sequence[object]) -> dict[str, object]:
    """The distinct values by their labels. Values that would have the same label are numbered."""
    alike: dict[str, list[object]] = {}
    labelled = []
    for value in values:
        shown = value["file"] if isinstance(value, dict) and _is_only_a_graph(value) else value
        if isinstance(shown, float):  # numpy's ranges have values such as 0.30000000000000004.
            shown = float(f"{shown:.15g}")
        is_worded = isinstance(shown, str | MemoryFile | MemoryCode | date)
        label = described(shown) if is_worded else json.dumps(shown, default=described)
        if value not in (others := alike.setdefault(label, [])):
            others.append(value)
            labelled.append((label, len(others), value))
    return {f"{label} ({n})" if len(alike[label]) > 1 else label: v for label, n, v in labelled}


def _is_only_a_graph(table: Mapping[str, object]) -> bool:
    return len(table) == 1 and isinstance(table.get("file"), MemoryFile)


def variants_along(base: Scenario, options: Options, axes: Axes) -> list[Variant]:
    """A variant for each combination of the axes' values. The last axis changes fastest."""
    if "seed" in axes:
        raise InputError("--vary seed: use --seeds N, and --seed for the first")
    sizes = [len(values) for values in axes.values()]
    check_runs(math.prod(sizes), f"--vary with {' by '.join(map(str, sizes))} values")
    variants = []
    for texts in product(*axes.values()):
        label = dict(zip(axes, texts, strict=True))
        changes = {key: axes[key][text] for key, text in label.items()}
        variants.append(variant_of(base, options, label, changes))
    return variants


def variant_of(
    base: Scenario, options: Options, label: Mapping[str, str], changes: Mapping[str, Any]
) -> Variant:
    """The variant with these changes, each of a scenario key, the engine or the actors."""
    own_options = {key: changes[key] for key in _OPTIONS if key in changes}
    keys = {key: value for key, value in changes.items() if key not in _OPTIONS}
    return Variant(label, revise(base, keys), replace(options, **own_options))


def check_runs(count: int, what: str) -> None:
    """Refuse a sweep of too many runs. `what` names the cause for the message."""
    if count > MAX_RUNS:
        raise InputError(f"{what}: that is over the limit of {MAX_RUNS:,} runs in one sweep")


def _split_values(text: str) -> list[str]:
    """Split the text at the commas that are outside quotes, lists and tables."""
    values, depth = [""], 0
    for token in re.findall(r"\"[^\"]*\"|'[^']*'|.", text):
        if token in "[{":
            depth += 1
        elif token in "]}":
            depth -= 1
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]
