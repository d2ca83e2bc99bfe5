"""Made-up sacct dumps of full size, so regular that their right answers can be worked out by hand.

Both clusters have 64 CPUs.
"""

START = 1_772_409_600  # a Monday, at midnight
HOURS = 5_000


def north():
    """Each hour brings eight jobs of 16 CPUs and ten minutes. Four of them wait for the others."""
    return _dump(
        (hour * 3600, 600 * (job >= 4), 600, 16) for hour in range(HOURS) for job in range(8)
    )


def south():
    """It is idle whenever north is busy, so that with sharing no job need wait."""
    return _dump((hour * 3600 + 1800, 0, 600, 64) for hour in range(HOURS))


def shortest_first():
    """Whole-machine jobs, of which the last to come is the first to start.

    In order of arrival, the four would wait 0, 540, 1,680 and 1,920 s.
    """
    round_ = [(0, 0, 600), (60, 900, 1200), (120, 540, 300), (180, 420, 60)]
    return _dump(
        (hour * 3600 + after, wait, runtime, 64)
        for hour in range(2 * HOURS)
        for after, wait, runtime in round_
    )


def _dump(jobs):
    lines = ["JobID|User|Submit|Start|Elapsed|Timelimit|NCPUS|State"]
    for number, (submit, wait, runtime, cpus) in enumerate(jobs, 1):
        times = f"{START + submit}|{START + submit + wait}"
        length = f"00:{runtime // 60:02}:00"
        lines.append(f"{number}|u{number % 5}|{times}|{length}|{length}|{cpus}|COMPLETED")
    return "\n".join(lines) + "\n"
