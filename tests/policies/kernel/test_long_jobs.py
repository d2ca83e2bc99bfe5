"""Jobs that last, or may last, for centuries."""

import sys

import numpy as np

from peergrid.policies.kernel.node_profile import NodeProfile
from peergrid.policies.kernel.shape import NodeRange, Shape
from peergrid.policies.model.admission import Admission, Queue
from peergrid.policies.model.job import Job
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import Request
from peergrid.policies.model.timebase import FAR, WEEK
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.rules import Rules
from tests.helpers import column, job


def test_a_job_of_the_longest_time_that_can_be_stated_delays_no_reservation(run):
    jobs = [job(0, 5e9), job(0, 10, 2), job(0, 1e10)]
    assert column(run({"a": {"nodes": 2, "jobs": jobs}}), "start") == [0, 5e9, 5e9 + 10]


def test_a_job_that_outlasts_every_plan_counts_towards_its_limit_until_it_ends():
    machine = Machine(2, admission=Admission(queues=(Queue("q", max_running=1),)))
    scheduler = LocalScheduler(machine, Rules())
    first = scheduler.admit(Job(0, 0, 0, Request(1), FAR // 4), 0)
    assert scheduler.start_jobs(0) == [first]
    scheduler.admit(Job(1, 0, FAR // 8, Request(1), 1), FAR // 8)
    assert scheduler.start_jobs(FAR // 8) == []


def test_a_search_for_a_job_that_outlasts_the_clock_stays_within_its_node():
    nodes = NodeProfile.of(np.array([[1], [0], [0]]), 0)
    shapes = [Shape(1, [NodeRange(0, 0, 1, 0, 1, 1, 0)])]
    nodes.book(shapes, 0, FAR // 4, 0)
    assert nodes.earliest(shapes, 2 * FAR - 1, 0) == FAR // 4
    nodes.book(shapes, FAR // 4, 2 * FAR - 1, 0)
    assert nodes.earliest(shapes, 1, 0) > FAR // 2


def test_a_job_that_ended_long_before_its_limit_is_not_kept():
    scheduler, first = LocalScheduler(Machine(2), Rules()), Job(0, 0, 0, Request(1), WEEK)
    holders = sys.getrefcount(first)
    lasting = scheduler.admit(Job(1, 0, 0, Request(1), WEEK), 0)
    for now in range(3000):
        entry = scheduler.admit(Job(now + 1, 0, now, Request(1), WEEK) if now else first, now)
        scheduler.start_jobs(now)
        scheduler.release(entry, now + 1)
    assert sys.getrefcount(first) == holders
    # The job that still runs is taken off at its limit, as ever.
    wide = scheduler.admit(Job(9000, 0, WEEK, Request(2), 1), WEEK)
    assert scheduler.start_jobs(WEEK) == [wide]
    assert not lasting.is_on_nodes
