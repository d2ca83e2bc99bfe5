"""Works out what each of sacct's jobs held: CPUs, nodes, memory, GPUs and features.

Several columns may tell the same thing, and what a job was given wins over what it asked for. Slurm
lists them as *TRES*, or trackable resources. Before version 20.11 it also had columns of *GRES*, or
generic resources, such as GPUs.
"""

import re
from collections.abc import Iterator

import polars as pl

from peergrid.policies.model import units
from peergrid.scenarios.readers.host_names import expand
from peergrid.scenarios.readers.tables import Sheet
from peergrid.scenarios.readers.workloads.runs import Remarks
from .columns import count, first

_REQUEST = pl.Struct({"amount": pl.Float64, "each": pl.String})
_NO_NODES = re.compile(r"(?i)none assigned|\((null|unknown)\)")

# This maps Slurm's names to our columns.
COUNTS = {"gpu": "gpus", "shard": "gpu_shards", "mps": "mps"}
# If a job has several types of GPU, `gpu_type` has commas between them.
_GPUS = {**dict.fromkeys(COUNTS.values(), pl.Float64), "gpu_type": pl.String}
_TRES = pl.Struct(
    {
        **dict.fromkeys(["cpus", "nodes", "memory"], pl.Float64),
        **_GPUS,
        "others": pl.List(pl.String),
    }
)
_GRES = pl.Struct({**_GPUS, "is_total": pl.Boolean})
_OTHERS = re.compile(r"(license|bb)/|gres/(?!(gpu|shard|mps)(:|$)|gpu(mem|util)$)")
_GPU = re.compile(
    # Some versions wrote the number that stands for the name gpu.
    r"(?:per_(?P<each>[a-z]+):)?(?:gres[:/])?(?P<name>gpu|7696487|shard|mps)"
    r"(?::(?P<type>[^:=]+?))??(?:[:=](?P<count>\d{1,9}))?"
)

_TOKEN = re.compile(r"\*\d{1,9}|[&,|()\[\]*]|[^&,|()\[\]*\s]+")
_CLOSERS = {"(": ")", "[": "]"}
_MAX_TOKENS = _MAX_CHOICES = 256
_LOOSENED = (
    "Constraints that count nodes, or want them all alike, are loosened to what any one of their "
    "nodes may have"
)
_UNREAD = "the Constraints cannot be read, and are left out"
_Choices = list[tuple[str, ...]]


def resources(sheet: Sheet, runs: pl.DataFrame, remarks: Remarks) -> pl.DataFrame:
    given, asked = (sheet.fields(name, _tres, _TRES) for name in ("alloctres", "reqtres"))
    node_list = sheet.fields("nodelist", _hosts, pl.Struct({"names": pl.List(pl.String)}))["names"]
    is_unread = node_list.list.len() == 0
    remarks.about(is_unread, "the NodeList cannot be read, and is left out")
    node_list = pl.select(pl.when(~is_unread).then(node_list)).to_series()
    cpus = _coalesce(
        first(sheet, alloccpus=count, ncpus=count),
        given["cpus"],
        first(sheet, reqcpus=count),
        asked["cpus"],
    )
    nodes = _coalesce(
        first(sheet, nnodes=_least, allocnodes=_least),
        given["nodes"],
        node_list.list.len().cast(pl.Float64),
        first(sheet, reqnodes=_least),
        # ReqTRES says one node unless the user asked for more, even if the job then got several. So
        # a count of 1 is ignored.
        asked["nodes"].replace(1, None),
    )
    remarks.not_modelled(_coalesce(given["others"], asked["others"]))
    held = pl.DataFrame({"cpus": cpus, "nodes": nodes, "node_list": node_list})
    return held.with_columns(
        **_memory(sheet, given, asked, runs.hstack(held), remarks),
        **_gpus(sheet, given, asked, held, remarks),
        features=_features(sheet.optional("constraints"), nodes, remarks),
    )


def _coalesce(*choices: pl.Series) -> pl.Series:
    return pl.select(pl.coalesce(*choices)).to_series()


def _least(text: str) -> float | None:
    """Reads a number of nodes. A job in the queue may ask for a range, and its low end is taken."""
    return count(text.partition("-")[0] or text)


def _hosts(text: str) -> dict[str, list[str]] | None:
    """Expands a NodeList. The list of names is empty if the text cannot be read."""
    if _NO_NODES.fullmatch(text):
        return None
    try:
        return {"names": list(dict.fromkeys(expand(text)))}
    except ValueError:
        return {"names": []}


def _memory(
    sheet: Sheet, given: pl.DataFrame, asked: pl.DataFrame, runs: pl.DataFrame, remarks: Remarks
) -> dict[str, pl.Series]:
    """Returns the column `memory`, and columns that mark jobs that asked for all or no memory."""
    amount, each = sheet.fields("reqmem", _request, _REQUEST)
    nodes = _coalesce(runs["nodes"], asked["nodes"])
    times = pl.when(each == "c").then(runs["cpus"]).when(each == "n").then(nodes.fill_null(1))
    request = (amount * pl.select(times.otherwise(1)).to_series()).replace(0, None)
    memory = _coalesce(given["memory"], asked["memory"], request)
    # An allocation without memory shows that this cluster does not count memory.
    wants_all = (amount == 0) & memory.is_null() & given["cpus"].is_null() & (runs["runtime"] > 0)
    wants_all = wants_all.fill_null(False)
    tells_memory = bool({"reqmem", "reqtres", "alloctres"} & set(sheet.header))
    omits = memory.is_null() & (runs["runtime"] > 0).fill_null(False) & tells_memory
    found = {"memory": memory}
    # Jobs that shared nodes cannot have been given all of their memory.
    if omits.any() and not _shared_nodes(runs, omits):
        found["omits_memory"] = omits.set(~omits, None)
    if not wants_all.any():
        return found
    # Where Slurm does not count memory, ReqMem is 0 for most jobs, and those jobs share nodes.
    is_no_request = _shared_nodes(runs, wants_all)
    if is_no_request is None:
        is_no_request = wants_all.sum() * 2 > (runs["runtime"] > 0).sum()
    if is_no_request:
        remarks.about(wants_all, "a ReqMem of 0 is taken as no request, and not as a whole node's")
        return found
    return found | dict.fromkeys(["all_memory", "exclusive"], wants_all.set(~wants_all, None))


def _request(text: str) -> dict[str, object] | None:
    """Reads ReqMem. Before Slurm 21.08 it ends in `c` for each CPU, or in `n` for each node."""
    each = text[-1] if text.endswith(("c", "n")) else ""
    amount = _bytes(text.removesuffix(each))
    return None if amount is None else {"amount": amount, "each": each}


def _bytes(text: str) -> float | None:
    """Reads a size. Returns None for any other text, such as the `0?` that some versions write."""
    try:
        return units.size(text, units.SLURM)
    except ValueError:
        return None


def _shared_nodes(runs: pl.DataFrame, chosen: pl.Series) -> bool | None:
    """Tells whether the chosen jobs often shared a node. Returns None without node lists."""
    placements = (
        runs.select(
            "id", "node_list", "start", end=pl.col("start") + pl.col("runtime"), whole=chosen
        )
        .explode("node_list")
        .drop_nulls()
        .unique(["id", "node_list", "start"])
        .sort("start", "end")
    )
    if placements.is_empty():
        return None
    overlaps = pl.col("start").shift(-1).over("node_list") < pl.col("end") - 1
    return len(placements.filter(overlaps, "whole")) * 10 > placements["whole"].sum()


def _gpus(
    sheet: Sheet, given: pl.DataFrame, asked: pl.DataFrame, held: pl.DataFrame, remarks: Remarks
) -> dict[str, pl.Series]:
    """Returns the columns of GPUs. ReqGRES is for each node, but AllocGRES and TRES are totals."""
    old_given, old_asked = (sheet.fields(name, _gres, _GRES) for name in ("allocgres", "reqgres"))
    nodes = held["nodes"].fill_null(1).set(old_asked["is_total"].fill_null(False), 1)
    counts = {}
    for column in COUNTS.values():
        others = pl.max_horizontal(old_given[column], asked[column], old_asked[column] * nodes)
        counts[column] = _coalesce(given[column], pl.select(others).to_series())
    # A job with whole GPUs may be shown to hold their shards too.
    has_gpus = counts["gpus"].is_not_null()
    counts |= {column: counts[column].set(has_gpus, None) for column in ("gpu_shards", "mps")}
    used = _coalesce(given["gpu_type"], old_given["gpu_type"])
    demanded = _coalesce(asked["gpu_type"], old_asked["gpu_type"])
    if not {"reqtres", "reqgres"} & set(sheet.header):
        demanded = used
    is_mixed = demanded.str.contains(",").fill_null(False)
    remarks.about(is_mixed, "GPUs of several types are taken as GPUs of any type")
    return {
        **counts,
        "gpu_type": demanded.set(is_mixed, None),
        "gpu_type_used": used.set(used.str.contains(",").fill_null(False), None),
    }


def _tres(text: str) -> dict[str, object]:
    """Reads a list such as `cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=4G`, which has 2 GPUs in all."""
    amounts = dict(item.strip().partition("=")[::2] for item in text.split(","))

    def number(name: str) -> float | None:
        return count(amounts[name]) if name in amounts else None

    typed = {
        resource: {
            name.partition(":")[2]: number(name) or 0
            for name in amounts
            if name.startswith(f"gres/{resource}:")
        }
        for resource in COUNTS
    }
    return {
        "cpus": number("cpu"),
        "nodes": number("node"),
        "memory": _bytes(amounts.get("mem", "")) or None,
        **{
            column: number(f"gres/{resource}") or sum(typed[resource].values()) or None
            for resource, column in COUNTS.items()
        },
        "gpu_type": _types(typed),
        "others": [name for name in amounts if _OTHERS.match(name)],
    }


def _gres(text: str) -> dict[str, object]:
    """Reads a list such as `gpu`, `gpu:2`, `gpu:a100:2,mic:1`, `shard:2` or `PER_JOB:gpu:4`."""
    items = re.sub(r"\([^()]*\)", "", text.lower()).split(",")
    gpus = [stated for item in items if (stated := _GPU.fullmatch(item.strip()))]
    typed: dict[str, dict[str, float]] = {resource: {} for resource in COUNTS}
    for gpu in gpus:
        typed.get(gpu["name"], typed["gpu"])[gpu["type"]] = float(gpu["count"] or 1)
    return {
        **{column: sum(typed[resource].values()) or None for resource, column in COUNTS.items()},
        "gpu_type": _types(typed),
        "is_total": any(gpu["each"] == "job" for gpu in gpus),
    }


def _types(typed: dict[str, dict[str, float]]) -> str | None:
    names = {name.lower() for counts in typed.values() for name, n in counts.items() if name and n}
    return ",".join(sorted(names)) or None


def _features(constraints: pl.Series, nodes: pl.Series, remarks: Remarks) -> pl.Series:
    """Turns each job's `--constraint` into alternative sets of features, such as `a&b|c`.

    Each of the job's nodes must have all the features of at least one set.
    """
    if not constraints.count():
        return constraints
    asked = pl.DataFrame({"text": constraints, "nodes": nodes.fill_null(1)})
    known = pl.DataFrame(
        [(*pair, *_alternatives(*pair)) for pair in asked.drop_nulls().unique().rows()],
        {**asked.schema, "features": pl.String, "remark": pl.String},
        orient="row",
    )
    found = asked.join(known, ["text", "nodes"], "left", maintain_order="left")
    for remark in (_LOOSENED, _UNREAD):
        remarks.about(found["remark"] == remark, remark)
    return found["features"]


def _alternatives(text: str, nodes: float) -> tuple[str | None, str | None]:
    """Returns the alternatives of one constraint, and a remark if it was loosened or dropped."""
    tokens = _TOKEN.findall(text.strip("\"'"))
    if tokens in ([], ["(", "null", ")"]):
        return None, None
    counts = [int(token[1:]) for token in tokens if token[0] == "*" and token[1:]]
    try:
        if len(tokens) > _MAX_TOKENS:
            raise ValueError
        choices = _choices(iter(tokens), None, sum(counts) >= nodes)
    except ValueError:
        return None, _UNREAD
    is_loose = nodes > 1 and ("[" in tokens or any(count < nodes for count in counts))
    joined = "|".join(map("&".join, choices)) if all(choices) else None
    return joined, _LOOSENED if is_loose else None


def _choices(tokens: Iterator[str], closer: str | None, counts_cover: bool) -> _Choices:
    """Parses tokens up to `closer`. In Slurm, `&` binds no tighter than `|`.

    `counts_cover` says whether counts such as `a*2` add up to all of the job's nodes.
    """
    choices: _Choices = [()]
    operator: str | None = "&"
    while operator != closer:
        token = next(tokens, "&")
        if operator not in ("&", ",", "|") or token[0] in "&,|)]*":
            raise ValueError
        term: _Choices = (
            _choices(tokens, _CLOSERS[token], counts_cover) if token in _CLOSERS else [(token,)]
        )
        following = next(tokens, None)
        if following and following[0] == "*" and following[1:]:
            following = next(tokens, None)
            if not counts_cover:  # Some of the job's nodes need not have this feature.
                term = [()]
            elif closer == "]" and choices != [()]:  # Each count is of different nodes.
                operator = "|"
        if operator == "|":
            choices = [*choices, *term]
        else:
            choices = [tuple(dict.fromkeys(a + b)) for a in choices for b in term]
        if len(choices := list(dict.fromkeys(choices))) > _MAX_CHOICES:
            raise ValueError
        operator = following
    return choices
