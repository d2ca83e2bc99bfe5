import signal

import pytest

from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.cluster import Cluster, NodeType, Partition
from peergrid.policies.model.resources import Request
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.rules import Rules


class Interrupted(Exception):
    pass


def test_a_signal_is_heard_in_the_middle_of_a_long_forecast():
    nodes = 20_000
    cluster = Cluster(0, (NodeType("n", nodes, 2),), (Partition("", (0,)),))
    scheduler = LocalScheduler(Machine(nodes, 2, whole_nodes=False, cluster=cluster), Rules())
    job = Job(0, 0, 0, Request(2 * nodes), 100)
    for _ in range(200):
        scheduler.admit(job, 0)
    scheduler.start_jobs(0)
    entry = scheduler.offer(job, 0)

    def interrupt(number, frame):
        if frame.f_globals["__name__"].startswith("peergrid.policies.kernel"):
            raise Interrupted

    # Where a signal lands is chance, so the forecast is repeated until one lands inside it. If the
    # kernel let none in, they would all be heard here, between two forecasts.
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.005, 0.005)
        with pytest.raises(Interrupted):
            for now in range(1, 100):
                scheduler.wait_of(entry, now)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
