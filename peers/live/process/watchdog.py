"""A site's jobs are children of this process, so that they stop even if the site cannot stop them.

It stops each at its time limit or just before the end of its grant, and all of them when the site
is gone. If it is stopped itself, the kernel wakes it, so that it ends only the jobs that are due.
If it is killed, or is stuck when a grant ends, the kernel ends all its jobs: see `kernel.py`.
"""

import select
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Lock, Thread

from msgspec import Struct, msgpack

from peergrid.peers.live.system_clocks import STEADY, awake_time, steady_time
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import MILLISECOND, NEVER, SECOND
from .attempt import Attempt, Launch
from .kernel import Alarm

WAKE_AFTER = 10 * MILLISECOND  # of being late


class Steer(Struct, tag=True):
    folder: str
    deadline: int | None = None
    rate: int | None = None
    ending: Ending | None = None
    most_grace: int = NEVER


def watch(site: Connection) -> None:
    attempts: dict[str, Attempt] = {}
    sending, wake_up = Lock(), Alarm(STEADY, signal.SIGCONT)
    # A home that sleeps with this machine replaces nothing meanwhile, so that time does not count.
    kill, kill_awake = Alarm(STEADY, signal.SIGKILL), Alarm(time.CLOCK_MONOTONIC, signal.SIGKILL)
    unfollowed, followers = SimpleQueue[str | None](), 0
    orders = select.poll()
    orders.register(site, select.POLLIN)

    def set_kill_alarms(slept: int) -> None:
        granted = [one for one in list(attempts.values()) if one.deadline < NEVER]
        near = [one.latest for one in granted if one.sleeps_with_its_home]
        kill.set(min((o.latest for o in granted if not o.sleeps_with_its_home), default=NEVER))
        kill_awake.set(min((end - slept for end in near if end < NEVER), default=NEVER))

    def follow() -> None:
        while folder := unfollowed.get():
            exit_status = attempts[folder].follow()
            del attempts[folder]
            with sending, suppress(OSError):
                site.send_bytes(msgpack.encode((folder, exit_status)))

    try:
        while True:
            now, slept = _read_clocks()
            dues = [attempt.watch(now, slept) for attempt in list(attempts.values())]
            # It looks at each whole second, since a wait does not count the machine's sleep.
            due = min([now - now % SECOND + SECOND, *dues])
            set_kill_alarms(slept)
            wake_up.set(max(due, now := steady_time()) + WAKE_AFTER)
            if not orders.poll(max(0, due - now) / MILLISECOND):
                continue
            order = msgpack.decode(site.recv_bytes(), type=Launch | Steer)
            if isinstance(order, Launch):
                attempts[order.folder] = Attempt(order)
                set_kill_alarms(slept)
                attempts[order.folder].start()
                unfollowed.put(order.folder)
                if followers < len(attempts):  # each needs a thread, and starting one is slow
                    followers += 1
                    Thread(target=follow).start()
            elif steered := attempts.get(order.folder):
                _steer(steered, order)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    finally:
        for attempt in list(attempts.values()):
            attempt.stop(Ending.LOST, most_grace=0)
        kill.set(NEVER)
        kill_awake.set(NEVER)
        for _ in range(followers):
            unfollowed.put(None)


def _read_clocks() -> tuple[int, int]:
    """The steady time, and how much of it the machine has slept."""
    while True:
        before, awake, now = steady_time(), awake_time(), steady_time()
        if now - before < MILLISECOND:  # or a pause between the readings would pass for sleep
            return now, (now - awake) // MILLISECOND * MILLISECOND  # so the alarms stay as set


def _steer(attempt: Attempt, order: Steer) -> None:
    if order.deadline is not None:
        attempt.deadline = order.deadline
    if order.rate is not None:
        attempt.pace(order.rate)
    if order.ending is not None:
        attempt.stop(order.ending, order.most_grace)


def _reset_signals() -> None:
    """Jobs would inherit what Ray's worker blocks, and what `nohup` or a shell's `&` ignores."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Popen resets these
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


if __name__ == "__main__":
    _reset_signals()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    watch(Connection(int(sys.argv[1])))
