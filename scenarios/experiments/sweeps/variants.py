"""The variants of a sweep: one scenario for each combination of the varied values.

A varied key and its values form an axis. Each value has a label, which is its text in sweep.csv.
Values from Python are labelled as they would be typed on the command line. The size of a sweep is
checked before any variant is built.
"""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice, pairwise, product
from typing import Any

import numpy as np

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.running import Options
from peergrid.scenarios.spec.loading import parse_value, revise, split_setting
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
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        plain = [_plain(value) for value in islice(values, MAX_RUNS + 1)] if is_list else []
        if not plain:
            raise InputError(f"vary {key}: should be a list of one value or more: {example}")
        check_runs(len(plain), f"vary {key}")
        axes[key] = {v if isinstance(v, str) else json.dumps(v, default=str): v for v in plain}
    return axes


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
        own_options: dict[str, Any] = {key: changes.pop(key) for key in _OPTIONS if key in label}
        variants.append(Variant(label, revise(base, changes), replace(options, **own_options)))
    return variants


def check_runs(count: int, what: str) -> None:
    """Refuse a sweep of too many runs. `what` names the cause for the message."""
    if count > MAX_RUNS:
        raise InputError(f"{what}: that is over the limit of {MAX_RUNS:,} runs in one sweep")


def _plain(value: object) -> object:
    """Turn a path or a numpy number into the plain value that a scenario can hold."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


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
