"""A watchdog that is stopped, or whose machine sleeps, ends only the jobs that are due."""

import secrets
import signal
from contextlib import closing

import pytest
from msgspec import msgpack

from peergrid.peers.live.process.process_tags import VARIABLE
from peergrid.peers.live.process.processes import Processes
from peergrid.peers.live.process.watchdog import Attempt, Launch
from peergrid.peers.live.requests import ExitStatus
from peergrid.peers.live.site.presence import FILE, Presence, no_replacement_before
from peergrid.peers.live.system_clocks import awake_time, steady_time
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import HOUR, NEVER, SECOND
from tests.helpers import eventually

pytestmark = pytest.mark.slow

LEASE = 8 * SECOND


def launch(folder, script, tag="", **keys):
    folder.mkdir()
    usual = {"limit": HOUR, "deadline": NEVER, "margin": LEASE // 16, "grace": 0}
    return Launch(
        folder=str(folder),
        command=[b"/bin/sh", b"-c", f"touch up; {script}".encode()],
        environment={VARIABLE.encode(): f"{tag}{secrets.token_hex(8)}/".encode()},
        directory=bytes(folder),
        **usual | {"cpus": [], "memory": 0, "problem": None} | keys,
    )


def test_a_stopped_watchdog_ends_the_jobs_that_are_due_and_no_others(tmp_path):
    with closing(Processes(tmp_path, tag := f"{secrets.token_hex(8)}/")) as executor:
        watchdog = executor.open()

        def start(name, script, **keys):
            watchdog.send_bytes(msgpack.encode(launch(tmp_path / name, script, tag, **keys)))
            eventually((tmp_path / name / "up").exists)

        def ending():
            assert watchdog.poll(30)
            folder, status = msgpack.decode(watchdog.recv_bytes(), type=tuple[str, ExitStatus])
            return folder.rpartition("/")[2], status.ending

        waits = "until [ -e ../go ]; do sleep 0.05; done"
        start("own", waits)
        Presence(tmp_path, lambda: 0, LEASE).has_been_away()  # and then that home falls asleep
        soon = steady_time() + 2 * SECOND
        start("of a sleeping home", waits, deadline=soon, home_presence=str(tmp_path / FILE))
        start("expired", waits, deadline=soon)
        start("late", waits, limit=2 * SECOND)
        executor._process.send_signal(signal.SIGSTOP)
        assert dict([ending(), ending()]) == {"expired": Ending.EXPIRED, "late": Ending.TIMEOUT}
        (tmp_path / "go").touch()
        assert [ending()[1], ending()[1]] == [Ending.COMPLETED] * 2


@pytest.mark.parametrize(
    ("limit", "asleep", "ending"),
    [(HOUR, 9 * HOUR, Ending.CANCELLED), (HOUR, 0, Ending.TIMEOUT), (NEVER, 0, Ending.CANCELLED)],
)
def test_a_time_limit_counts_only_time_awake(tmp_path, limit, asleep, ending):
    (attempt := Attempt(launch(tmp_path / "job", "exec sleep 600", limit=limit))).start()
    now = steady_time()
    attempt.watch(now + 9 * HOUR, now - awake_time() + asleep)
    attempt.stop(Ending.CANCELLED)
    assert attempt.follow().ending is ending


def test_home_promises_a_lease_from_the_end_of_each_absence_and_no_more(tmp_path):
    now, file = HOUR, str(tmp_path / FILE)
    presence = Presence(tmp_path, lambda: now, LEASE)
    assert (no_replacement_before(file, now), presence.has_been_away()) == (0, True)
    for _ in range(20):
        now = presence.due
        assert (presence.has_been_away(), no_replacement_before(file, now)) == (False, HOUR + LEASE)
    now = 5 * HOUR
    assert no_replacement_before(file, now) == now + LEASE
    assert (presence.has_been_away(), no_replacement_before(file, now + SECOND)) == (
        True,
        now + LEASE,
    )
