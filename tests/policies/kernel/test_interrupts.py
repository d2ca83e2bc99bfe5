import signal

from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.nodes.cluster import Cluster, NodeType, Partition
from peergrid.policies.model.resources import Request
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.rules import Rules


def test_a_signal_is_heard_in_the_middle_of_a_long_forecast():
    nodes = 20_000
    cluster = Cluster(0, (NodeType("n", nodes, 2),), (Partition("", (0,)),))
    scheduler = LocalScheduler(Machine(nodes, 2, whole_nodes=False, cluster=cluster), Rules())
    job = Job(0, 0, 0, Request(2 * nodes), 100)
    for _ in range(200):
        scheduler.admit(job, 0)
    scheduler.start_jobs(0)
    entry = scheduler.offer(job, 0)
    heard_in = []

    def note(number, frame):
        heard_in.append(frame.f_code.co_filename)

    before = signal.signal(signal.SIGVTALRM, note)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
        scheduler.wait_of(entry, 0)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert sum("kernel" in file and file != __file__ for file in heard_in) > 1
