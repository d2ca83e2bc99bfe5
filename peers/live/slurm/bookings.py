"""What to ask a batch system for, so that a pilot can serve a need."""

from msgspec import structs

from peergrid.peers.live.site.backend import time_limit
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.fit import fits_of
from peergrid.policies.model.sbatch.options import as_words, from_words
from peergrid.policies.model.timebase import MINUTE, SECOND
from peergrid.policies.scheduler.need import INPUT_STEP, Need
from .dialect import BatchBooking, Dialect

IDLE = MINUTE  # and three polls: for so long a pilot holds its nodes for no attempt
HAND_OFF = MINUTE
STAGING_RATE = 2_000_000  # bytes a second, for which it is allowed more


def idle_time(poll: int) -> int:
    return IDLE + 3 * poll


def lead_time(need: Need, poll: int) -> int:
    """From a pilot's start to its command's, at most."""
    return idle_time(poll) + HAND_OFF + (need.input + INPUT_STEP) // STAGING_RATE * SECOND


def booking_for(
    need: Need, machine: Machine, dialect: Dialect, poll: int, is_exact: bool = False
) -> BatchBooking:
    """An exact one has just the time that the job asks for, with none for its lead or its grace."""
    terms = need.terms or PLAIN
    limit = time_limit(need, machine.duration(need, need.estimate))
    time = limit if is_exact else limit + terms.overrun + lead_time(need, poll)
    request = need.request  # A command is one process, unless its script says otherwise.
    request = request if request.nodes or request.tasks else structs.replace(request, nodes=1)
    options = machine.naming.options_of(need) if machine.naming else from_words(terms.sbatch)
    queue = options.pop("partition", "")
    to_name: list[str] = []
    if named := dialect.named_partitions(queue):
        fits = fits_of(machine.cluster, request, need.home) if machine.cluster else []
        suitable = (fit.partition for fit in fits if limit <= (fit.partition.max_time or limit))
        chosen = [partition for partition in suitable if partition.name in named]
    else:
        fit = machine.fit(structs.replace(need, request=request)) or machine.fit(need)
        chosen = [fit.partition] if fit else []
        to_name = [partition.name for partition in chosen if partition.name]
    time = min([time, *(partition.max_time or time for partition in chosen)])
    asked = {"stated": time, "default": None, "unlimited": 0}[terms.limit]
    return BatchBooking(request, asked, queue, to_name, as_words(options))
