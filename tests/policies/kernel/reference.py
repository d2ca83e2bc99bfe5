"""A plain and slow scheduler, which the shipped one must equal.

It keeps nothing from one question to the next but the jobs themselves, and takes no shortcut. Its
plan is a list of bookings, and it finds a start by trying each time at which one ends. It shares
only its inputs with the shipped scheduler: how a job is admitted, and what each user has used.
It has no agreements, owners or time sharing.
"""

from collections import Counter
from math import inf
from typing import NamedTuple

from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.timebase import HOUR
from peergrid.policies.scheduler.admitter import Admitter
from peergrid.policies.scheduler.use import Use


class Booking(NamedTuple):
    entry: object  # None for an advance reservation
    start: int
    end: int
    width: int
    shares: tuple


class Plan:
    def __init__(self, site, now):
        self.site, self.now, self.cluster = site, now, site.machine.named_nodes
        self.bookings = [booking for booking in site.running.values() if booking.end > now]
        for one in site.rules.reservations:
            shares = tuple((node, 10**6) for node in one.nodes)
            start, end = one.window.at, one.window.at + one.window.duration
            self.bookings.append(Booking(None, start, end, one.slots, shares))

    def moments(self, start, end):
        """What is booked at each moment in that span at which less may be free than before."""
        overlapping = [one for one in self.bookings if one.start < end and one.end > start]
        times = {start, *(one.start for one in overlapping if one.start > start)}
        return [[one for one in overlapping if one.start <= time < one.end] for time in times]

    def is_at_limit(self, entry, start, end):
        for limit, amount in entry.limits:
            for booked in self.moments(start, end):
                used = sum(
                    dict(one.entry.limits + one.entry.counts_towards).get(limit, 0)
                    for one in booked
                    if one.entry
                )
                if used + amount > limit.most[0]:
                    return True
        return False

    def free_by_node(self, start, end):
        capacity = self.cluster.capacity_without(self.site.down).T.tolist()
        least = capacity
        for booked in self.moments(start, end):
            free = [list(amounts) for amounts in capacity]
            for node, *amounts in (share for one in booked for share in one.shares):
                for place, amount in enumerate(amounts):
                    free[node][place] -= amount
            least = [list(map(min, a, b)) for a, b in zip(least, free, strict=True)]
        return least

    def booking_at(self, entry, start):
        """None if the job cannot start then."""
        end, rules = start + entry.duration, self.site.rules
        if self.is_at_limit(entry, start, end):
            return None
        if not self.cluster:
            most = max(sum(one.width for one in booked) for booked in self.moments(start, end))
            fits = most + entry.width <= self.site.slots
            return Booking(entry, start, end, entry.width, ()) if fits else None
        is_whole = start > self.now and rules.reserve_whole_nodes
        idle = start > self.now and not is_whole and self.free_by_node(self.now, self.now + 1)
        shares = choose(entry.shapes[0], self.free_by_node(start, end), idle)
        if is_whole:
            shares = [(node, self.cluster.slots_by_node[node], *rest) for node, _, *rest in shares]
        return Booking(entry, start, end, entry.width, tuple(shares)) if shares else None

    def earliest(self, entry, not_before):
        times = sorted({not_before, *(one.end for one in self.bookings if one.end > not_before)})
        return next(filter(None, (self.booking_at(entry, time) for time in times)))

    def keep(self, promises):
        """Enter them all, or if any no longer holds, none. Returns those that it entered."""
        before = list(self.bookings)
        for one in promises.values():
            if one.start < self.now or not self.has_room(one):
                self.bookings = before
                return {}
            self.bookings.append(one)
        return dict(promises)

    def has_room(self, one):
        if not self.cluster or self.is_at_limit(one.entry, one.start, one.end):
            return self.booking_at(one.entry, one.start)
        free = self.free_by_node(one.start, one.end)
        return all(
            a <= b for node, *own in one.shares for a, b in zip(own, free[node], strict=False)
        )


def units_in(free, shape, nodes):
    cpus, gpus, memory, *pools = free
    sizes = nodes.sizes if shape.pieces else ()
    pieces = sum(max(left, 0) // size for left, size in zip(pools, sizes, strict=False) if size)
    for units in range(nodes.most, 0, -1):
        taken = taken_of(shape, nodes, units)
        has_amounts = all(a <= b for a, b in zip(taken, (cpus, gpus, memory), strict=True))
        if has_amounts and units * shape.pieces <= pieces:
            return units
    return 0


def taken_of(shape, nodes, units):
    cpus = -(-units * nodes.cpus // nodes.grain) * nodes.grain
    memory = -(-units * nodes.memory // nodes.memory_grain) * nodes.memory_grain
    return cpus, units * shape.gpus, memory


def pieces_in(pools, nodes, count):
    """GPUs that are partly in use go first, and of those the fullest."""
    taken = [0] * len(pools)
    for pool in sorted(range(len(pools)), key=lambda pool: pools[pool] % GPU_PARTS or GPU_PARTS):
        while count and 0 < nodes.sizes[pool] <= pools[pool] - taken[pool]:
            taken[pool], count = taken[pool] + nodes.sizes[pool], count - 1
    return taken


def choose(shape, free, idle):
    """Busy nodes before `idle` ones, then by rank, and then the fullest that can take all."""
    offers = []
    for nodes in shape.ranges:
        for node in range(nodes.first, nodes.end):
            if units := units_in(free[node], shape, nodes):
                is_idle = bool(idle and units_in(idle[node], shape, nodes))
                is_short = shape.is_loose and units < shape.count
                size = -units if is_short else free[node][0]
                offers.append(((is_idle, nodes.rank, is_short, size, node), nodes, units))
    shares, missing = [], shape.count
    for (*_, node), nodes, units in sorted(offers, key=lambda offer: offer[0]):
        if units := min(units, missing):
            pools = pieces_in(free[node][3:], nodes, units * shape.pieces) if shape.pieces else ()
            shares.append((node, *taken_of(shape, nodes, units), *pools))
            missing -= units
    return [] if missing else shares if shape.is_loose else sorted(shares)


class ReferenceScheduler:
    def __init__(self, machine, rules):
        self.machine, self.rules, self.slots, self.down = machine, rules, machine.slots, ()
        self.admitter, self.use = Admitter(machine, rules), Use(rules, machine)
        self.waiting, self.running, self.promises = [], {}, {}

    def admit(self, job, now, blocked):
        entry = self.admitter.entry_for(job, now)
        entry.is_blocked = blocked
        self.admitter.arrivals += 1
        self.waiting.append(entry)
        self.use.note(entry)
        return entry

    def unblock(self, entry, now):
        entry.is_blocked = False

    def withdraw(self, entry, now):
        self.waiting.remove(entry)
        self.use.note(entry)
        if entry in self.promises:
            self.move_up(now, entry)

    def release(self, entry, now):
        del self.running[entry]
        self.use.note(entry)
        self.move_up(now)

    def resize(self, slots, down, now):
        self.slots, self.down, self.promises = slots, down, {}

    def move_up(self, now, leaving=None):
        plan = Plan(self, now)
        self.promises = plan.keep(self.promises)
        if leaving in self.promises:
            plan.bookings.remove(self.promises.pop(leaving))
        for entry in sorted(self.promises, key=lambda entry: self.fixed_place(entry, self.aged_at)):
            plan.bookings.remove(self.promises[entry])
            self.promises[entry] = plan.earliest(entry, now)
            plan.bookings.append(self.promises[entry])

    # The order.

    def fixed_place(self, entry, now):
        ageing = self.admitter.ageing
        is_aged = ageing is not None and now >= entry.job.submit + ageing
        return (0, entry.job.submit, entry.key[1]) if is_aged else (1, *entry.key)

    def in_order(self, now, newcomers=()):
        self.aged_at, rules, weights = now, self.rules, self.rules.weights
        queue = [e for e in (*self.waiting, *newcomers) if e.can_run_on(self.slots, self.down)]
        if users := self.use.users:
            by_user = {users.number(entry): () for entry in queue}
            standings, whole = users.standings(by_user, now) if queue else ((), 1)

        def score(entry):
            waited, size = now - entry.job.submit, entry.width / self.slots
            size = (size + entry.fit.nodes / self.machine.nodes) / 2 if entry.fit else size
            total = weights.static * entry.priority + weights.age * waited / HOUR
            total = total + weights.size * size + weights.expansion * (1 + waited / entry.duration)
            return total - (
                (users and weights.fairshare * standings[users.number(entry)] / whole) or 0
            )

        def place(entry):
            fixed = self.fixed_place(entry, now)
            by_score = -score(entry) if rules.order == "priority" and fixed[0] else 0
            return -entry.tier, fixed[0], by_score, fixed

        return sorted(queue, key=place)

    def standing(self, queue, now):
        """Under conservative backfilling, the jobs up to the first that a rule has moved."""
        lowest = min((entry.urgency for entry in self.running), default=inf)
        lowest = lowest if self.rules.preempt != "none" else inf
        standing, fixed = [], sorted(queue, key=lambda entry: self.fixed_place(entry, now))
        for entry, other in zip(queue, fixed, strict=True):
            if (
                self.rules.backfill != "conservative"
                or entry is not other
                or entry.urgency > lowest
            ):
                break
            standing.append(entry)
        return standing

    # A pass.

    def start_jobs(self, now):
        """Returns the jobs that start, and those that are evicted."""
        self.use.settle(now, {*self.waiting, *self.running})
        rules, plan = self.rules, Plan(self, now)
        queue = [entry for entry in self.in_order(now) if not entry.is_blocked]
        standing = self.standing(queue, now)
        reserved = plan.keep({e: one for e, one in self.promises.items() if e in standing})
        depth = {"easy": rules.depth, "conservative": inf}.get(rules.backfill, 0)
        passed, seen, started, evicted, has_preempted = Counter(), None, [], [], False
        for place in range(len(queue)):
            entry, not_before = queue[place], now
            is_seen = entry in reserved or not seen or entry in seen
            if entry in reserved:
                not_before = reserved[entry].start
                plan.bookings.remove(reserved.pop(entry))
            may_start = not passed[entry.group] or (rules.backfill != "none" and is_seen)
            booking = may_start and not_before == now and plan.booking_at(entry, now)
            for victim in self.victims(plan, entry) if may_start and not booking else ():
                plan.bookings.remove(self.running.pop(victim))
                if victim in started:
                    started.remove(victim)
                    self.waiting.append(victim)
                    if victim.fit:
                        victim.seat((), self.machine)
                else:
                    evicted.append(victim)
                    self.use.note(victim)
                booking, has_preempted = plan.booking_at(entry, now), True
            if booking:
                plan.bookings.append(self.place(entry, booking))
                started.append(entry)
            elif not plan.is_at_limit(entry, now, now + 1):
                seen = seen or self.looked_at(plan, queue[place:])
                if passed[entry.group] < depth and is_seen:
                    booking = plan.earliest(entry, not_before)
                    if booking.start < now + (rules.window or inf):
                        reserved[entry] = booking
                        plan.bookings.append(booking)
                passed[entry.group] += 1
                if (
                    rules.tiling
                    and rules.backfill != "none"
                    and passed[entry.group] == max(depth, 1)
                ):
                    self.tile(plan, queue, place, seen)
        self.promises = {e: reserved[e] for e in standing if e in reserved and not has_preempted}
        for entry in started:
            entry.start(now)
            self.use.note(entry)
        self.use.settle(now, {*self.waiting, *self.running})
        return started, evicted

    def place(self, entry, booking):
        if entry.fit:
            entry.seat(booking.shares, self.machine)
        self.waiting.remove(entry)
        end = booking.start + entry.duration
        self.running[entry] = Booking(entry, booking.start, end, entry.width, entry.shares)
        return self.running[entry]

    def looked_at(self, plan, rest):
        """A job at a limit uses up no look."""
        seen, looks = [], []
        for entry in rest:
            if len(looks) == self.rules.lookahead:
                break
            if plan.is_at_limit(entry, plan.now, plan.now + 1):
                seen.append(entry)
            elif looks.count(entry.user) != self.rules.lookahead_per_user:
                seen.append(entry)
                looks.append(entry.user)
        return seen

    def tile(self, plan, queue, place, seen):
        places = [n for n in range(place + 1, len(queue)) if queue[n].group == queue[place].group]
        own = [queue[n] for n in places]
        tiles = [entry for entry in own if entry in seen and plan.booking_at(entry, plan.now)]
        room = self.slots - sum(entry.width for entry in self.running)
        best = {0: []}  # by width, the earliest set that fills it
        for entry in reversed(tiles):
            best |= {
                w + entry.width: [entry, *s] for w, s in best.items() if w + entry.width <= room
            }
        chosen = best[max(best)]
        for n, entry in zip(places, [*chosen, *(e for e in own if e not in chosen)], strict=True):
            queue[n] = entry

    def victims(self, plan, entry):
        """The least urgent and youngest jobs until it fits, less any that it does not need."""

        def fits_without(victims):
            before = plan.bookings
            plan.bookings = [one for one in before if one.entry not in victims]
            fits, plan.bookings = plan.booking_at(entry, plan.now), before
            return fits

        lesser = [other for other in reversed(self.running) if other.urgency < entry.urgency]
        lesser = sorted(lesser, key=lambda other: other.urgency) * (self.rules.preempt != "none")
        for count in range(1, len(lesser) + 1):
            if fits_without(victims := lesser[:count]):
                for spared in reversed(victims[:-1]):
                    if fits_without(fewer := [one for one in victims if one is not spared]):
                        victims = fewer
                return victims
        return []

    # A bid.

    def wait(self, job, now):
        """None if the job does not fit."""
        if not (new := self.admitter.offer(job, now, self.slots, self.down)):
            return None
        rules, plan, queue = self.rules, Plan(self, now), self.in_order(now, [new])
        ahead = queue[: queue.index(new)]
        if rules.backfill == "conservative" and rules.order != "priority":
            in_the_way = [entry for entry in queue if entry is not new]
        else:
            in_the_way = ahead
        if len(in_the_way) > rules.bid_depth:
            work = sum(entry.width * entry.duration for entry in in_the_way)
            work += sum(one.width * (one.end - now) for one in self.running.values())
            return -(-work // self.slots)
        standing = self.standing(queue, now)
        booked = plan.keep({e: one for e, one in self.promises.items() if e in standing})
        in_turn = dict.fromkeys((entry.group for entry in queue), now)
        for entry in ahead:
            if entry not in booked:
                not_before = in_turn[entry.group] if rules.backfill == "none" else now
                booked[entry] = plan.earliest(entry, not_before)
                plan.bookings.append(booked[entry])
            in_turn[entry.group] = max(in_turn[entry.group], booked[entry].start)
        not_before = in_turn[new.group]
        if rules.backfill != "none":
            times = sorted({now, *(booked[entry].start for entry in ahead)})
            seen = next(time for time in times if self.is_seen(new, ahead, booked, time))
            not_before = min(not_before, seen)
        if not_before == now and not plan.booking_at(new, now) and self.victims(plan, new):
            return 0
        return plan.earliest(new, not_before).start - now

    def is_seen(self, new, ahead, booked, time):
        users = [entry.user for entry in ahead if booked[entry].start > time]
        in_all, per_user = self.rules.lookahead or inf, self.rules.lookahead_per_user or inf
        return len(users) < in_all and users.count(new.user) < per_user
