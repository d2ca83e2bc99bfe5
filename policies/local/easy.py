"""EASY backfilling: later jobs may start if they do not delay the head of the queue."""

from policies.local.floor import Entry
from policies.local.strict import Strict


class Easy(Strict):
    overtakes = True

    def start_jobs(self, now: int) -> list[Entry]:
        started = super().start_jobs(now)
        floor = self.floor
        idle = floor.idle
        narrow = [entry for entry in self.queue if entry.width <= idle] if idle > 0 else None
        if not narrow:
            return started
        shadow, extra = floor.shadow(self.queue[0].width)
        for entry in narrow:
            if entry.width > floor.idle:
                continue
            if now + entry.duration > shadow:
                if entry.width > extra:
                    continue
                extra -= entry.width
            self.remove(entry)
            floor.occupy(entry, now)
            started.append(entry)
        return started
