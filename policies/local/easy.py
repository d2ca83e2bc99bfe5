"""EASY backfilling: later jobs may start if they do not delay the head of the queue."""

from policies.local.floor import Entry
from policies.local.strict import Strict


class Easy(Strict):
    overtakes = True

    def backfill(self, now: int, started: list[Entry]) -> None:
        floor, queue = self.floor, self.queue
        idle = floor.idle
        if not (narrow := [entry for entry in queue if entry.width <= idle]):
            return
        shadow, extra = floor.shadow(queue[0].width)
        window = shadow - now
        for entry in narrow:
            if entry.duration > window:
                if entry.width > extra or entry.width > floor.idle:
                    continue
                extra -= entry.width
            elif entry.width > floor.idle:
                continue
            self.remove(entry)
            floor.occupy(entry, now)
            started.append(entry)
