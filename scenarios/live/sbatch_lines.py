"""The `#SBATCH` lines of a script, as options of `submit`."""

import re
import shlex
from argparse import ArgumentError, ArgumentParser
from collections.abc import Iterator
from typing import Any

from peergrid.scenarios.errors import InputError, some

_READ = {  # each with its short form
    **{"job-name": "J", "time": "t", "array": "a", "chdir": "D", "account": "A"},
    **{"cpus-per-task": "c", "ntasks": "n", "nodes": "N", "gpus": "G", "dependency": "d"},
    **dict.fromkeys(["ntasks-per-node", "gres", "gpus-per-node", "mem", "mem-per-cpu"], ""),
}
_MEBIBYTES = {"k": 2**-10, "": 1, "m": 1, "g": 2**10, "t": 2**20}


def read_sbatch_lines(script: str, name: str, notices: list[str]) -> dict[str, Any] | None:
    """None if it has none. As in Slurm, they end at the first command."""
    if "#SBATCH" not in script:
        return None
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for long, short in _READ.items():
        parser.add_argument(f"--{long}", *[f"-{short}"] * bool(short), dest=long)
    parser.add_argument("--no-requeue", action="store_true", default=None, dest="no-requeue")
    try:
        if not (words := list(_words(script))):
            return None
        found, rest = parser.parse_known_args(words)
        options = _options({key: value for key, value in vars(found).items() if value is not None})
    except (ArgumentError, ValueError) as error:
        raise InputError(f"{name}: #SBATCH: {error}") from None
    if ignored := [word.partition("=")[0] for word in rest if word.startswith("-")]:
        notices.append(f"{name}: these #SBATCH options are ignored: {some(ignored)}")
    return options


def slurm_variables_in(script: str, name: str, notices: list[str]) -> list[str]:
    code = "\n".join(line for line in script.splitlines() if not line.lstrip().startswith("#"))
    names = sorted(set(re.findall(r"\bSLURM_[A-Z_]+", code)))
    if "SLURM_TMPDIR" in names:
        notices.append(f"{name}: only a Slurm site sets these: SLURM_TMPDIR")
    return names


def _words(script: str) -> Iterator[str]:
    for line in script.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            return
        if re.match(r"#SBATCH\s", line):
            yield from shlex.split(line.removeprefix("#SBATCH"), comments=True)


def _options(found: dict[str, str]) -> dict[str, Any]:
    same = {"job-name": "name", "array": "array", "chdir": "chdir", "account": "vo"}
    options: dict[str, Any] = {ours: found[key] for key, ours in same.items() if key in found}
    nodes = _count(found.get("nodes", "1").partition("-")[0], "--nodes")
    tasks = _count(found.get("ntasks-per-node", "1"), "--ntasks-per-node") * nodes
    tasks = _count(found["ntasks"], "--ntasks") if "ntasks" in found else tasks
    options |= {"tasks": tasks} if tasks > 1 else {}
    options |= {"nodes": nodes} if "nodes" in found and max(nodes, tasks) > 1 else {}
    options["cpus"] = tasks * _count(found.get("cpus-per-task", "1"), "--cpus-per-task")
    for key, times in (("mem", nodes), ("mem-per-cpu", options["cpus"])):
        if key in found:
            options["memory"] = times * _bytes(found[key], key)
    gres = [one for one in found.get("gres", "").split(",") if re.match(r"(gres[/:])?gpu\b", one)]
    for text, times in (
        (gres and gres[0], nodes),
        (found.get("gpus-per-node"), nodes),
        (found.get("gpus"), 1),
    ):
        if text:
            last = text.rpartition(":")[2]
            options["gpus"] = times * (int(last) if last.isdecimal() else 1)
    if "time" in found:
        options["time"] = _seconds(found["time"])
    if "dependency" in found:
        raise ValueError("--dependency names Slurm's jobs: remove it, and give submit --after")
    return options | ({"rerun": False} if "no-requeue" in found else {})


def _count(text: str, option: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{option} {text}: write a whole number")
    return int(text)


def _bytes(text: str, key: str) -> int:
    if not (match := re.fullmatch(r"(\d+)([kmgt]?)b?", text.lower())):
        raise ValueError(f"--{key} {text}: write like 500M or 4G")
    return round(int(match[1]) * _MEBIBYTES[match[2]] * 2**20)


def _seconds(text: str) -> int:
    """Without days, one or two numbers begin with minutes. Otherwise they begin with hours."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)):
        raise ValueError(f"--time {text}: write like 30, 2:00:00 or 1-12")
    parts = list(map(int, match[2].split(":")))
    lengths = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return 86400 * int(match[1] or 0) + sum(p * s for p, s in zip(parts, lengths, strict=False))
