"""What a PBS job asked for, and the hosts that it was given."""

import re

import polars as pl

from . import cells

CHUNKS = pl.Struct(
    {
        **dict.fromkeys(["count", "cpus", "memory", "gpus"], pl.Float64),
        **dict.fromkeys(["gpu_type", "features"], pl.String),
        "unlike": pl.Boolean,
        "others": pl.List(pl.String),
    }
)
HOSTS = pl.Struct({"cpus": pl.Float64, "names": pl.List(pl.String)})
_GPU_TYPES = ("gpu_type", "gpu_model", "gputype")  # each site chooses its own name
_KNOWN = {
    *("ncpus", "ppn", "cpp", "mem", "ngpus", "gpus", "mpiprocs", "ompthreads", "vmem"),
    *_GPU_TYPES,
}
_GPU_MODES = {"default", "shared", "exclusive", "exclusive_thread", "exclusive_process", "reseterr"}


def chunks(request: str) -> dict[str, object]:
    """`2:ncpus=8:mem=4gb+1:ngpus=1`, or Torque's `2:ppn=8:gpus=1:fast+host:ppn=4#excl`."""
    counts, sizes, properties, types, others = [], [], [], set(), set[str]()
    for chunk in request.partition("#")[0].split("+"):
        lead, *terms = chunk.split(":")
        if "=" in lead:
            terms.append(lead)
        elif not lead.isdecimal():
            others.add("host")
        stated = dict(term.lower().split("=", 1) for term in terms if "=" in term)
        counts.append(float(lead) if lead.isdecimal() else 1)
        cores_per_process = stated.get("ncpus", stated.get("cpp", "1"))
        sizes.append(
            (
                cells.count(stated.get("ppn", "1")) * cells.count(cores_per_process),
                size(stated.get("mem", "0")),
                cells.count(stated.get("ngpus", stated.get("gpus", "0"))),
            )
        )
        properties.append({term for term in terms if term and "=" not in term} - _GPU_MODES)
        types |= {stated[name] for name in _GPU_TYPES if name in stated}
        others |= stated.keys() - _KNOWN
    cpus, memory, gpus = (
        sum(count * amount for count, amount in zip(counts, amounts, strict=True)) or None
        for amounts in zip(*sizes, strict=True)
    )
    common = set.intersection(*properties)
    return {
        "count": sum(counts) or None,
        "cpus": cpus,
        "memory": memory,
        "gpus": gpus,
        "gpu_type": min(types) if len(types) == 1 and gpus else None,
        "features": "&".join(sorted(common)) or None,
        "unlike": len(set(sizes)) > 1 or len(types) > 1 or common != set.union(*properties),
        "others": sorted(others),
    }


def hosts(text: str) -> dict[str, object]:
    """`a/0*8+b/0*8`, `a/0+a/1` or `a/0-3,7`."""
    spans = re.findall(r"[/,](\d+)(?:-(\d+))?(?:\*(\d+))?", text)
    cpus = sum((float(last or at) - float(at) + 1) * float(n or 1) for at, last, n in spans)
    names = (re.split("[/:]", host)[0] for host in text.split("+"))
    return {"cpus": cpus, "names": list(dict.fromkeys(filter(None, names))) or None}


def walltime(text: str) -> float:
    if not re.fullmatch(r"(\d+:){0,3}\d+(\.\d+)?", text):
        raise ValueError(f"{text!r} is not a time limit such as 12:00:00")
    parts = map(float, reversed(text.split(":")))
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def size(text: str) -> float:
    stated = re.fullmatch(r"(\d+(?:\.\d+)?)([kmgtp]?)([bw]?)", text.lower())
    if not stated:
        raise ValueError(f"{text!r} is not a size such as 4gb")
    return cells.binary_size(stated[1], stated[2]) * (8 if stated[3] == "w" else 1)
