"""Runs on a test host, and does there what a line of JSON asks for."""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import peergrid
from peergrid.peers.ray.launcher import isolated

# Ray then gives a node up after about 7 s of silence. By default it takes about a minute.
QUICK = {"health_check_period_ms": 1000, "health_check_timeout_ms": 1500}
QUICK |= {"health_check_failure_threshold": 3}
started = []


def start_ray(address, head, takes_jobs=False, is_quick=True):
    for process in started:
        with suppress(psutil.Error):
            for each in [*process.children(recursive=True), process]:
                each.kill()
    psutil.wait_procs(started)
    token = os.environ["RAY_AUTH_TOKEN"]
    with isolated(Path("/tmp")):
        os.environ["RAY_AUTH_TOKEN"] = token  # all hosts share one
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        from peergrid.peers.ray.placement import LABEL

        common = RayParams(
            node_ip_address=address,
            num_cpus=1,
            object_store_memory=200_000_000,
            labels={"host": socket.gethostname(), LABEL: "yes"},
            include_log_monitor=False,
            no_monitor=True,
        )
        if head:
            common.update(gcs_address=head)
        else:
            common.update(gcs_server_port=6379, include_dashboard=takes_jobs)
            common.update(_system_config=QUICK if is_quick else {})
        node = Node(common, head=not head, shutdown_at_exit=False, spawn_reaper=False)
    started[:] = [
        psutil.Process(p.process.pid) for each in node.all_processes.values() for p in each
    ]


def up(scenario, address):
    grid.up(scenario and peergrid.load(scenario), address=address)
    return notices


def logs(job):
    return grid.logs(job)[0].decode()


def submit_times(count, **options):
    """Seconds for each, at an idle grid."""
    times = []
    for _ in range(count):
        began = time.perf_counter()
        job = grid.submit(["true"], **options)
        times.append(time.perf_counter() - began)
        grid.wait(job)
    return times


notices = []
grid = peergrid.LiveGrid(os.environ["PEERGRID_STATE"], notify=notices.append)
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # since Ray prints
for line in sys.stdin:
    name, arguments, options = json.loads(line)
    notices.clear()
    try:
        answer = [(globals().get(name) or getattr(grid, name))(*arguments, **options), None]
    except Exception as error:
        answer = [None, repr(error)]
    print(json.dumps(answer), file=answers, flush=True)
