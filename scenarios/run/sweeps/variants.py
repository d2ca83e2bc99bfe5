"""The variants of a sweep: the product of the `--vary` values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.spec.loading import revise
from peergrid.scenarios.read.spec.overrides import parse_value, split_setting
from peergrid.scenarios.read.spec.schema import Scenario
from peergrid.scenarios.run.running import Options

_OPTIONS = ("engine", "actors")


@dataclass(frozen=True)
class Variant:
    label: Mapping[str, str]  # its cells in sweep.csv
    scenario: Scenario
    options: Options


def vary(base: Scenario, options: Options, varied: Sequence[str]) -> list[Variant]:
    axes: dict[str, list[str]] = {}
    for setting in varied:
        key, values = split_setting("--vary", setting)
        if key == "seed":
            raise InputError("--vary seed: use --seeds N, and --seed for the first")
        if key in axes:
            raise InputError(f"--vary {key}: is given twice: list all its values once")
        axes[key] = list(dict.fromkeys(_split_values(values)))
        if not all(axes[key]):
            raise InputError(f"--vary {setting}: a value is empty: write KEY=A,B,C")
    labels = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return [_variant(base, options, label) for label in labels]


def _variant(base: Scenario, options: Options, label: dict[str, str]) -> Variant:
    changes = {key: parse_value(text) for key, text in label.items() if key not in _OPTIONS}
    own_options: dict[str, Any] = {key: label[key] for key in _OPTIONS if key in label}
    return Variant(label, revise(base, changes), replace(options, **own_options))


def _split_values(text: str) -> list[str]:
    """At commas, except inside quotes, lists and tables."""
    values, depth = [""], 0
    for token in re.findall(r"\"[^\"]*\"|'[^']*'|.", text):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]
