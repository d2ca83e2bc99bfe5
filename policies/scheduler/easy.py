"""EASY backfilling: later jobs may start if they do not delay the head of the queue."""

from peergrid.policies.scheduler.entry import Entry
from peergrid.policies.scheduler.strict import Strict


class Easy(Strict):
    overtakes = True

    def backfill(self, now: int, started: list[Entry]) -> None:
        floor, queue = self.floor, self.queue
        idle = floor.idle
        window, chosen = None, []
        for entry in queue:
            if entry.width > idle:
                continue
            if window is None:
                shadow, extra = floor.shadow(queue[0].width)
                window = shadow - now
            if entry.duration > window:
                if entry.width > extra:
                    continue
                extra -= entry.width
            chosen.append(entry)
            if not (idle := idle - entry.width):
                break
        for entry in chosen:
            queue.remove(entry)
            floor.occupy(entry, now)
            started.append(entry)
