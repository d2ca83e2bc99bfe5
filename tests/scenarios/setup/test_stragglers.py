"""Jobs from long before a log's span do not stretch it, whatever the log's format."""

from functools import cache

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.experiments.calibration.calibration import find_subjects
from peergrid.scenarios.experiments.sweeps.windows import cut_windows
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import check

DAY, EPOCH = 86_400, 1_700_000_000
LEAD = 27 * DAY
THREE_DAYS = [(LEAD + 864 * n, 600) for n in range(300)]
FORMATS = {
    "sacct": ("w.txt", "JobID|Submit|Start|ElapsedRaw|NCPUS\n", "{n}|{date}|{date}|{runtime}|1\n"),
    "dated table": ("w.csv", "submit,wait,runtime,cpus\n", "{date},0,{runtime},1\n"),
    "plain table": ("w.csv", "submit,wait,runtime,cpus\n", "{at},0,{runtime},1\n"),
    "swf": ("w.swf", "", "{n} {at} 0 {runtime} 1 -1 -1 1 -1 -1 1 1 1 1 1 1 -1 -1\n"),
}


@pytest.fixture(params=FORMATS)
def log_with(request, write):
    name, header, row = FORMATS[request.param]

    def log(straggler_runs=LEAD + 2 * DAY):
        rows = (
            row.format(n=n, at=at, date=EPOCH + at, runtime=runtime)
            for n, (at, runtime) in enumerate([(0, straggler_runs), *THREE_DAYS], 1)
        )
        return write(header + "".join(rows), name)

    return log


def submits(scenario):
    return set_up(scenario).jobs["submit"] / 1e6


@pytest.mark.parametrize("straggler_runs", [60, LEAD + DAY])
def test_scaling_adds_its_jobs_within_the_span(log_with, straggler_runs):
    times = submits(peergrid.load(log_with(straggler_runs), set={"workload.scale": 1.3}))
    assert ((times < LEAD).sum(), (times >= LEAD).sum()) == (1, 390)


def test_utilization_and_a_warm_up_begin_with_the_span(log_with):
    assert set_up(peergrid.load(log_with())).measured_from == LEAD * 1e6
    warmed = set_up(peergrid.load(log_with(), set={"workload.warm_up": "1d"}))
    assert warmed.jobs["is_measured"].sum() == 200


def test_windows_divide_the_span_and_keep_the_stragglers_that_still_run(log_with):
    cut = cut_windows([peergrid.load(log_with(LEAD + DAY // 2))], 3, cache(read_log))
    jobs = [set_up(scenario).jobs for (scenario,) in cut.windows.values()]
    assert [own["is_measured"].sum() for own in jobs] == [100, 100, 100]
    assert [own["submit"].min() == 0 for own in jobs] == [True, False, False]
    assert cut.windows[1][0].workload.warm_up == 1200


def test_calibration_splits_the_span(log_with):
    ((subject,), _) = find_subjects(peergrid.load(log_with()))
    assert (subject.cut, subject.seen["is_scored"].sum()) == ((LEAD + 2 * DAY) * 1e6, 200)


def test_other_workloads_begin_with_the_span(log_with, write):
    other = write(
        "submit,runtime,cpus\n" + "".join(f"{n * 3600},60,1\n" for n in range(72)), "b.csv"
    )
    model = {"model": "lublin", "duration": "3d"}
    workloads = {"a": log_with(), "b": other, "c": model}
    sites = [{"name": name, "nodes": 8, "workload": own} for name, own in workloads.items()]
    setup = set_up(check({"site": sites}, "test", {}))
    others = setup.jobs.filter(pl.col("home") > 0)
    begins = setup.work_begins
    assert begins >= LEAD
    assert others["home"].n_unique() == 2
    assert (others["submit"] / 1e6).is_between(begins, begins + 3 * DAY).all()
    assert setup.diagnostics.doubts == []


def test_a_quiet_weekend_is_part_of_the_span(write):
    times = [*range(0, 2 * DAY, 6 * 3600), *range(2 * DAY, 30 * DAY, 600)]
    log = write("submit,runtime,cpus\n" + "".join(f"{at},60,1\n" for at in times))
    assert read_log(log).begins is None
