"""The waiting jobs that forecasts count, in order, and the work that they add up to."""

from bisect import bisect_left

from peergrid.policies.scheduler.entry import Entry, by_key


class Backlog:
    __slots__ = ("_works", "entries", "work")

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = sorted(entries, key=by_key)
        self._works = [entry.width * entry.duration for entry in self.entries]
        self.work = sum(self._works)

    def ahead_of(self, entry: Entry) -> int:
        """How many go before a job, which need not be here."""
        entries = self.entries
        if not entries or entries[-1].key < entry.key:
            return len(entries)
        return bisect_left(entries, entry.key, key=by_key)

    def work_of_first(self, count: int) -> int:
        works = self._works
        return sum(works[:count]) if 2 * count < len(works) else self.work - sum(works[count:])

    def add(self, entry: Entry) -> None:
        place, work = self.ahead_of(entry), entry.width * entry.duration
        self.entries.insert(place, entry)
        self._works.insert(place, work)
        self.work += work

    def discard(self, entry: Entry) -> int | None:
        """Returns the place that the job had, if any."""
        entries = self.entries
        place = bisect_left(entries, entry.key, key=by_key)
        if place == len(entries) or entries[place] is not entry:
            return None
        del entries[place]
        self.work -= self._works.pop(place)
        return place
