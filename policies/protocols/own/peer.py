"""What a user's code can see and do at any peer. Each call is checked before it has any effect."""

from collections.abc import Callable, Hashable, Iterable
from itertools import count
from math import isfinite
from numbers import Real
from random import Random
from reprlib import repr as short_repr
from typing import Any

import msgpack

from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import FAR, SECOND, from_seconds
from peergrid.policies.protocols.interface import PeerView
from peergrid.policies.scheduler.admitter import Admitter
from .code import Guarded, Misstep
from .messages import Letter, plain_number, sealed
from .views import JobView

MOST_AT_AN_INSTANT = 200_000  # timers without a delay, messages to itself, and asks of nobody


class PeerHandle:
    """`self.peer` of a service, and the base of `self.site`."""

    def __init__(
        self, peer: PeerView, code: Guarded, receive: Callable[[int, Letter], None]
    ) -> None:
        self.name: str = code.names[peer.id]
        self.random: Random = peer.random
        self._peer, self._code, self._receive = peer, code, receive
        self._numbers = count()
        self._is_counter: dict[str, bool] = {}  # by metric
        self._at_once = (0, 0)  # an instant, and the events that were asked for within it

    @property
    def now(self) -> float:
        return self._peer.now / SECOND

    @property
    def sites(self) -> list[str]:
        """All that are in the grid and that a message can reach, this one too."""
        topology, names = self._peer.topology, self._code.names
        present = (n for n in range(topology.sites) if n not in topology.left)
        return [names[n] for n in present if self._reaches(n)]

    @property
    def saved(self) -> Any:
        """What `save` was last given, by this incarnation or an earlier one. At first, None."""
        state = self._peer.saved_state
        return state and msgpack.unpackb(state, strict_map_key=False)

    def can_run(self, job: JobView, site: str) -> bool:
        """Whether that site's hardware, rules and calendar take the job, with all nodes up."""
        number, whole, island = (
            self._site_number(site),
            self._whole(job),
            self._peer.topology.island,
        )
        return island(number) == island(whole.home) and self._takes(number, whole)

    def send(self, to: str | Iterable[str], message: object) -> None:
        """To sites or services. It takes time, and faults can lose, repeat or delay it."""
        peer, letter = self._peer, sealed(message)
        receivers = [self._number(name) for name in ([to] if isinstance(to, str) else to)]
        if peer.id in receivers:
            self._wake(0, self._hear_itself, (next(self._numbers), letter))
        if others := [receiver for receiver in receivers if receiver != peer.id]:
            peer.send(others, letter)

    def after(self, seconds: float, method: Callable[..., object], *arguments: Hashable) -> None:
        """Call it then. This replaces any timer with the same method and arguments."""
        if not (isinstance(seconds, Real) and 0 <= seconds * SECOND < FAR):
            raise Misstep(f"set a timer for {short_repr(seconds)}: give seconds, from 0 up")
        self._wake(from_seconds(float(seconds)), self._ring, self._timer(method, arguments))

    def cancel(self, method: Callable[..., object], *arguments: Hashable) -> None:
        self._peer.wake(None, self._ring, self._timer(method, arguments))

    def save(self, state: object) -> None:
        """Keep plain data across a kill. It is safe before any message that follows it leaves."""
        try:
            packed = msgpack.packb(state, default=plain_number)
            msgpack.unpackb(packed, strict_map_key=False)
        except (TypeError, ValueError, OverflowError) as error:
            raise Misstep(f"cannot save {short_repr(state)}: {error}") from None
        self._peer.save_state(packed)

    def count(self, metric: str, amount: float = 1) -> None:
        """Add to a counter."""
        self._measure(metric, amount, is_counter=True)

    def record(self, metric: str, value: float) -> None:
        """Add a point to this peer's series."""
        self._measure(metric, value, is_counter=False)

    def _takes(self, site: int, job: Job) -> bool:
        """It asks the step by which that site's own scheduler admits jobs, so the two agree."""
        if site in self._peer.topology.left:
            return False
        spec = self._peer.grid.sites[site]
        admitter = Admitter(spec.machine, spec.rules)
        return not admitter.never_fits(job, self._peer.now)

    def _measure(self, metric: str, value: float, is_counter: bool) -> None:
        if metric not in self._code.code.metrics:
            raise Misstep(f"used the metric {metric!r}: declare it in `metrics`, with its unit")
        if not (isinstance(value, Real) and isfinite(value)):
            raise Misstep(f"gave {metric} the value {short_repr(value)}: give a finite number")
        if self._is_counter.setdefault(metric, is_counter) != is_counter:
            raise Misstep(f"used {metric} with both `count` and `record`: declare one for each")
        self._peer.measure(metric, float(value), is_counter)

    def _wake(self, delay: int, action: Callable[[Any], None], argument: Hashable) -> None:
        if not delay:
            self._count_at_once()
        self._peer.wake(self._peer.now + delay, action, argument)

    def _count_at_once(self) -> None:
        now, (instant, events) = self._peer.now, self._at_once
        self._at_once = now, events + 1 if instant == now else 1
        if self._at_once[1] > MOST_AT_AN_INSTANT:
            raise Misstep(f"keeps {self.name} busy for ever at one instant: add a delay")

    def _timer(self, method: Callable[..., object], arguments: tuple[Hashable, ...]) -> Hashable:
        if not callable(method):
            raise Misstep(f"set a timer on {short_repr(method)}: give a method, without calling it")
        try:
            hash((method, arguments))
        except TypeError as error:
            raise Misstep(f"set a timer whose arguments can change ({error})") from None
        return method, arguments

    def _ring(self, timer: tuple[Callable[..., object], tuple[Hashable, ...]]) -> None:
        self._code.call(None, timer[0], *timer[1])

    def _hear_itself(self, numbered: tuple[int, Letter]) -> None:
        self._receive(self._peer.id, numbered[1])

    def _reaches(self, other: int) -> bool:
        topology, me = self._peer.topology, self._peer.id
        return max(me, other) >= topology.sites or topology.island(me) == topology.island(other)

    def _number(self, name: object) -> int:
        number = self._code.numbers.get(name) if isinstance(name, str) else None
        if number is None:
            raise Misstep(f"named {short_repr(name)}, which is no site or service")
        if not self._reaches(number):
            raise Misstep(f"named {name}, to which {self.name} has no path")
        return number

    def _site_number(self, name: object) -> int:
        if (number := self._number(name)) >= self._peer.topology.sites:
            raise Misstep(f"named {name}, which is a service and runs no jobs")
        return number

    def _whole(self, job: object) -> Job:
        if not (isinstance(job, JobView) and job.whole):
            raise Misstep(f"passed {short_repr(job)} for a job: pass one that peergrid gave you")
        return job.whole
