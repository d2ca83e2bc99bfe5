"""The arguments of `sbatch` that say what a pilot asks for."""

from collections.abc import Sequence

from peergrid.policies.timebase import MINUTE
from .dialect import BatchBooking


def sbatch_arguments(booking: BatchBooking, site_options: Sequence[str]) -> list[str]:
    request, nodes = booking.request, booking.request.nodes
    tasks = request.tasks or nodes
    words = [] if booking.time is None else [f"--time={-(-booking.time // MINUTE)}"]
    words += [f"--ntasks={tasks}", f"--cpus-per-task={-(-request.cpus // tasks)}"]
    words += [f"--nodes={nodes}"] * bool(nodes)
    if request.memory:
        size = -(-request.memory // (nodes or request.cpus) // 2**20)
        words.append(f"--mem={size}M" if nodes else f"--mem-per-cpu={size}M")
    if request.gpus:
        each = -(-request.gpus // (nodes or 1))
        words.append(f"--gres=gpu:{each}" if nodes else f"--gpus={each}")
    words += [f"--partition={','.join(booking.partitions)}"] * bool(booking.partitions)
    return [*words, *site_options, *[f"--partition={booking.queue}"] * bool(booking.queue)]
