"""The arguments of `sbatch` that say what a pilot asks for."""

import re
from collections.abc import Sequence

from peergrid.policies.model.resources import Request
from peergrid.policies.model.sbatch.options import (
    CPUS,
    GPUS,
    MEMORY,
    TASKS,
    Options,
    as_words,
    from_words,
    read_options,
)
from peergrid.policies.model.timebase import MINUTE
from .dialect import BatchBooking

_SHAPE = {*TASKS, *CPUS, "nodes"}


def sbatch_arguments(booking: BatchBooking, site_options: Sequence[str]) -> list[str]:
    """The job's own options are as it wrote them, and win over the site's."""
    own = from_words(booking.options) | ({"partition": booking.queue} if booking.queue else {})
    words = [] if booking.time is None else [f"--time={-(-booking.time // MINUTE)}"]
    if not own.keys() & _SHAPE and (booking.request.cpus > 1 or not booking.options):
        words += _shape(booking.request)
    elif booking.request.nodes > 1 and "nodes" not in own:
        words.append(f"--nodes={booking.request.nodes}")
    amounts = _amounts(booking.request, own)
    own |= {"gres": _joined(own["gres"], amounts.pop("gres", ""))} if "gres" in own else {}
    own = amounts | own
    words += [f"--partition={','.join(booking.partitions)}"] * bool(booking.partitions)
    for name, value, written in read_options(site_options):
        if name in ("gres", "exclude", "licenses") and name in own:
            own[name] = _joined(own[name], value)
        elif not (name in own or (name in MEMORY and own.keys() & MEMORY)):
            words += written
    return [*words, *as_words(own)]


def _shape(request: Request) -> list[str]:
    tasks = request.tasks or request.nodes
    words = [f"--ntasks={tasks}", f"--cpus-per-task={-(-request.cpus // tasks)}"]
    return words + [f"--nodes={request.nodes}"] * bool(request.nodes)


def _amounts(request: Request, own: Options) -> Options:
    """The memory and the GPUs that flags of `submit` ask for."""
    amounts, nodes = Options(), request.nodes
    if request.memory and not own.keys() & MEMORY:
        size = -(-request.memory // (nodes or request.cpus) // 2**20)
        amounts["mem" if nodes else "mem-per-cpu"] = f"{size}M"
    states_gpus = own.keys() & {*GPUS, "ntasks-per-gpu"} or "gpu" in _names(own.get("gres", ""))
    if request.gpus and not states_gpus:
        each = -(-request.gpus // (nodes or 1))
        amounts |= {"gres": f"gpu:{each}"} if nodes else {"gpus": str(each)}
    return amounts


def _joined(first: str, second: str) -> str:
    """Two lists as one, since sbatch heeds only one. Where both name a thing, the first wins."""
    parts = re.findall(r"(?:\[[^\]]*\]|[^,])+", second)
    return ",".join([first, *(part for part in parts if not _names(part) & _names(first))])


def _names(resources: str) -> set[str]:
    parts = re.findall(r"(?:\[[^\]]*\]|[^,])+", resources)
    return {re.sub(r"^gres[/:]", "", part).partition(":")[0] for part in parts}
