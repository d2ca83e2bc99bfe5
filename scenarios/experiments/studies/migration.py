"""The study `migration`: our figures beside those of Shan, Oliker, Smith and Biswas (2004).

The workloads are drawn from a model. The table uses the paper's terms:

- B is the base amount of data that a job moves: 1,000 bytes for each CPU-second.
- FOJM is the fraction of jobs that migrate, and FDVM is the fraction of the data that migrates.
- DMOH is the data migration overhead: the share of response time that goes on moving data.

A *blind* variant chooses sites without regard to the time that a job's data takes to move.
"""

from collections.abc import Iterator, Sequence

from .study import Changes, Figures, Study

WAIT, RESPONSE = "mean_wait", "mean_response"
FOJM, FDVM, DMOH = "migrated_job_share", "migrated_data_share", "transfer_share"
_OTHER_POLICIES = ("receiver", "symmetric", "pool", "central", "hierarchical", "ideal")
# For a grid with 3 or 6 LANs, this gives the LAN that each of the twelve servers is on.
_LANS = {3: (0, 1, 2, 1, 2, 2, 2, 1, 0, 0, 0, 1), 6: (0, 1, 3, 0, 2, 5, 5, 2, 4, 1, 3, 4)}


def _data(times_b: float, lans: int = 12) -> dict[str, object]:
    """The changes that scale the data to a multiple of B, and put the servers on `lans` LANs."""
    on_lans = {f"site.S{n}.lan": lan for n, lan in enumerate(_LANS.get(lans, ()), 1)}
    return {"workload.data_per_cpu_second": 1000 * times_b, **on_lans}


_BLIND = {"grid.data_aware": False}
_FLAT = {"workload.daily_cycle": False}
# The blind variant on 3 LANs piles up transfers without end, so it runs for only a week.
_WEEK = {"workload.until": "7d"}
_VARIANTS: dict[str, Changes] = {
    **{policy: {"grid.policy": policy} for policy in ("local", "sender", *_OTHER_POLICIES)},
    "local, no cycle": {"grid.policy": "local", **_FLAT},
    "sender, no cycle": _FLAT,
    "0.1 B": _data(0.1),
    "10 B": _data(10),
    "100 B": _data(100),
    "0.1 B, 3 LANs": _data(0.1, 3),
    "10 B, 6 LANs": _data(10, 6),
    "10 B, 3 LANs": _data(10, 3),
    "10 B, blind": _data(10) | _BLIND,
    "10 B, 3 LANs, a week": _data(10, 3) | _WEEK,
    "10 B, 3 LANs, a week, blind": _data(10, 3) | _WEEK | _BLIND,
    "40% more": {"workload.scale": 1.4},
    "45% more": {"workload.scale": 1.45},
}
# A row of the table: what is measured, the paper's figure, and ours.
Finding = tuple[str, str, str]


def _sharing(f: Figures) -> Iterator[Finding]:
    for name, suffix, wait, response in (
        ("", "", "25", "60%"),
        (", no daily cycle", ", no cycle", "", ""),
    ):
        local, sender = f"local{suffix}", f"sender{suffix}"
        yield f"wait, local over sender{name}", wait, f.ratio(local, sender, WAIT).show()
        cut = f.cut(sender, local, RESPONSE).show("%")
        yield f"response, sender under local{name}", response, cut
    yield "wait, sender over central", "comparable", f.ratio("sender", "central", WAIT).show()
    for policy in _OTHER_POLICIES:
        yield f"wait, local over {policy}", "", f.ratio("local", policy, WAIT).show()
    for policy in ("sender", "receiver"):
        yield f"jobs moved (FOJM), {policy}", "", f.value(policy, FOJM).show("%")


def _volume(f: Figures) -> Iterator[Finding]:
    yield "wait, 10 B over B", "", f.ratio("10 B", "sender", WAIT).show()
    yield "wait, 100 B over B", "almost 8", f.ratio("100 B", "sender", WAIT).show()
    yield "response, 100 B over B", "1.5", f.ratio("100 B", "sender", RESPONSE).show()
    sizes = {"B": "sender", "10 B": "10 B", "100 B": "100 B"}
    for (size, variant), paper in zip(sizes.items(), ("3%", "28%", "44%"), strict=True):
        yield f"DMOH at {size}", paper, f.value(variant, DMOH).show("%")
    for (size, variant), paper in zip(sizes.items(), ("", "falls", "falls"), strict=True):
        yield f"FDVM at {size}", paper, f.value(variant, FDVM).show("%")


def _lans(f: Figures) -> Iterator[Finding]:
    yield "wait, 6 LANs over 12, at 10 B", "", f.ratio("10 B, 6 LANs", "10 B", WAIT).show()
    for name, figure, paper in (
        ("wait", WAIT, "falls"),
        ("response", RESPONSE, "falls"),
        ("FDVM", FDVM, "rises"),
        ("DMOH", DMOH, "1.4"),
    ):
        ratio = f.ratio("10 B, 3 LANs", "10 B", figure).show()
        yield f"{name}, 3 LANs over 12, at 10 B", paper, ratio
    ratio = f.ratio("0.1 B, 3 LANs", "0.1 B", RESPONSE).show()
    yield "response, 3 LANs over 12, at 0.1 B", "no effect", ratio


def _blindness(f: Figures) -> Iterator[Finding]:
    for where, aware, response, wait in (
        ("12 LANs", "10 B", "14", "28"),
        ("3 LANs, 7 days", "10 B, 3 LANs, a week", "40", "43"),
    ):
        blind, case = f"{aware}, blind", f"not data-aware, 10 B, {where}"
        yield f"{case}: response over aware", response, f.ratio(blind, aware, RESPONSE).show()
        yield f"{case}: wait over aware", wait, f.ratio(blind, aware, WAIT).show()
        yield f"{case}: DMOH", "over 96%", f.value(blind, DMOH).show("%")
        yield f"{case}: jobs blocked", "16%", f.value(blind, "blocked_job_share").show("%")


def _load(f: Figures) -> Iterator[Finding]:
    for name, figure, paper in (("wait", WAIT, "3.5"), ("response", RESPONSE, "2.4")):
        against_local = f.ratio("40% more", "local", figure).show()
        yield f"{name}, 40% more jobs over local as it was", "at most 1", against_local
        ratio = f.ratio("45% more", "40% more", figure).show()
        yield f"{name}, 45% more jobs over 40%", paper, ratio
    yield "utilization, local", "66%", f.value("local", "utilization").show("%")
    yield "utilization, 40% more jobs", "93%", f.value("40% more", "utilization").show("%")


def _findings(figures: Figures) -> Sequence[Finding]:
    return [row for part in (_sharing, _volume, _lans, _blindness, _load) for row in part(figures)]


STUDY = Study(
    "twelve-servers",
    lambda base: _VARIANTS.items(),
    ("finding", "paper", "ours"),
    _findings,
    labels=1,
)
