"""A collected folder as a site: its limits, outages, reservations and past use."""

import json

import pytest

import peergrid
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.experiments.calibration.findings import fitted_scenario
from peergrid.scenarios.results.provenance import input_files
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import as_toml

T, HOUR = 1_735_689_600, 3600  # T is the start of 2025 in UTC.
NODES = "NodeName=n[1-2] CPUTot=4 Partitions=batch\n"
CONFIG = """\
Configuration data as of 2025-01-02T00:00:00
AccountingStorageEnforce = limits
PriorityType = priority/multifactor
PriorityWeightFairShare = 100
PriorityDecayHalfLife = 02:00:00
SchedulerParameters = bf_interval=1
SelectType = select/cons_tres
SelectTypeParameters = CR_CORE
"""
HEADER = "JobID|User|Account|Partition|QOS|Reservation|Submit|Start|ElapsedRaw|TimelimitRaw|NCPUS"


def job(submit, start, hours=1, user="ann", reservation="", node="n1"):
    times = f"{T + submit * HOUR}|{T + start * HOUR}|{hours * HOUR}|{hours * 60}"
    return f"{user}|lab|batch|normal|{reservation}|{times}|4|{node}"


def spans(header, *rows):
    lines = (
        f"{name}|{T + start * HOUR}|{T + end * HOUR if end else 'Unknown'}|{rest}"
        for name, start, end, rest in rows
    )
    return "\n".join([header, *lines]) + "\n"


def events(*rows):
    return spans("NodeName|TimeStart|TimeEnd|State", *((*row, "DOWN") for row in rows))


def reservations(*rows):
    return spans("Name|TimeStart|TimeEnd|NodeName", *rows)


@pytest.fixture
def folder(tmp_path):
    def fill(*jobs, **files):
        (path := tmp_path / "north").mkdir(exist_ok=True)
        rows = [f"{HEADER}|NodeList", *(f"{n}|{row}" for n, row in enumerate(jobs, 1))]
        files = {"jobs": "\n".join(rows), "nodes": NODES, "config": CONFIG} | files
        for name, text in files.items():
            if text is not None:
                (path / f"{name}.txt").write_text(text)
        return path

    return fill


def run(*paths, **keys):
    return peergrid.run(peergrid.load(*paths, set=keys), engine="inline")


def starts(path, **keys):
    return [round(start / HOUR, 2) for start in run(path, **keys).jobs["start"]]


def test_a_node_that_goes_down_finishes_its_job_and_starts_no_other(folder):
    jobs = job(0, 0, 2), job(0, 0, 6, node="n2"), job(1, 4)
    result = run(folder(*jobs, events=events(("n1", 1, 3), ("n1", 3, 4), ("gone", 1, 2))))
    assert (result.jobs["start"] / HOUR).round(2).to_list() == [0, 0, 4]
    assert result.jobs["attempts"].to_list() == [1, 1, 1]
    assert result.summary["trust"]["verdict"] == "good"


def test_a_drained_nodes_job_does_not_hold_up_the_other_nodes(folder):
    assert starts(folder(job(0, 0, 5), job(2, 2, node="n2"), events=events(("n1", 1, 9)))) == [0, 2]


def test_an_open_outage_ends_when_the_log_shows_the_node_at_work(folder):
    path = folder(job(0, 0, 9, node="n2"), job(1, 3), events=events(("n1", -5, None)))
    assert starts(path) == [0, 3]


def test_a_job_for_which_too_few_nodes_are_up_waits_for_them(folder):
    path = folder(job(0, 0), job(2, 4), events=events(("n1", 1, 4), ("n2", 1, 5)))
    assert starts(path) == [0, 4]


def test_a_changed_reservation_is_one_and_takes_only_its_own_jobs(folder):
    rows = ("batch", 2, 3, "n1"), ("batch", 3, 6, "n[1-2]"), ("maintenance", 5, 7, "n[1-2]")
    path = folder(job(0, 0), job(0, 2, 3, reservation="batch"), job(2, 7, 2), r=reservations(*rows))
    assert starts(path) == [0, 2, 7]
    assert starts(path, **{"scheduler.reservations": []}) == [0, 0, 2]
    assert starts(path, **{"scheduler.reservations": [{"at": "7h", "duration": "1h"}]}) == [0, 2, 8]


def test_a_reservation_that_states_only_cpus_gets_enough_nodes(folder):
    text = spans("Name|TimeStart|TimeEnd|TRES", ("course", 0, 4, "cpu=4"))
    assert starts(folder(job(0, 0), job(0, 1), r=text)) == [0, 1]


def test_jobs_of_an_unknown_reservation_get_a_notice(folder):
    notices = set_up(peergrid.load(folder(job(0, 0, reservation="r")))).diagnostics.notices
    assert any("1 of its jobs ran in reservations" in notice for notice in notices)


QOS = "Name|MaxJobsPU|MaxWall|UsageFactor\nnormal|1|02:00:00|2.0\n"


@pytest.mark.parametrize("files", [{}, {"nodes": None}, {"nodes": None, "config": None}])
def test_limits_hold_with_or_without_the_nodes(folder, files):
    path = folder(job(0, 0), job(0, 1), job(0, 0, user="bob", node="n2"), qos=QOS, **files)
    assert starts(path) == [0, 1, 0]


def test_stated_keys_win_one_by_one_and_the_saved_scenario_repeats_them(folder, write):
    path = folder(job(0, 0), job(0, 1), qos=QOS)
    keys = {"scheduler.qos": [{"name": "normal", "max_running_per_user": 2}]}
    scenario = peergrid.load(path, set=keys)
    saved = peergrid.load(write(as_toml(scenario), "saved.toml"))
    first, second = (set_up(one).grid.sites[0].rules for one in (scenario, saved))
    assert (first, first.accounting.qos[0].usage_factor) == (second, 2)
    assert starts(path, **keys) == [0, 0]
    assert {file.stem for file in input_files(scenario)} == {"jobs", "nodes", "config", "qos"}
    assert set_up(peergrid.load(path, set={"site.north.nodes": 9})).grid.sites[0].machine.nodes == 9


def test_a_calibrated_scenario_keeps_the_folders_files(folder, write, tmp_path):
    folder(job(0, 0), qos=QOS)
    scenario = peergrid.load(write('[[site]]\nname = "a"\nworkload = "north"', "a.toml"))
    assert len(scenario.site[0].hardware) == 3
    fitted = peergrid.load(write(fitted_scenario(scenario, [], tmp_path), "fitted.toml"))
    assert fitted.site == scenario.site


def test_todays_limits_reject_no_job_that_ran(folder):
    closed = "Account|User|GrpJobs\nlab||0\nlab|ann|\n"
    result = run(folder(job(0, 0, 3), job(0, 3), qos=QOS, associations=closed))
    assert (result.jobs["start"] / HOUR).round(2).to_list() == [0, 3]
    assert "max_time of normal, max_running of lab" in " ".join(result.summary["notices"])


@pytest.mark.parametrize(("last", "older"), [(2, 1000), (8, 0)])
def test_sshares_use_is_traced_back_to_the_start_of_a_short_log(folder, last, older):
    def left(since, until, rate=0.693147 / (2 * HOUR)):
        return 4 * (2 ** -((last + 2 - until) / 2) - 2 ** -((last + 2 - since) / 2)) / rate

    now = 1000 * 2 ** -((last + 2) / 2) + left(0, 2) + left(last, last + 2)
    shares = f"Account|User|RawShares|RawUsage\nlab||1|\n lab|ann|1|{now:.0f}\n"
    setup = set_up(peergrid.load(folder(job(0, 0, 2), job(last, last, 2), shares=shares)))
    use = setup.grid.sites[0].rules.accounting.associations[-1].use
    assert use == pytest.approx(older, abs=5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("qos.txt", "has lost its header"),
        (None, "is empty"),
        ("summary.json", "holds results"),
        ("notes", "has no output of sacct"),
    ],
)
def test_another_folder_is_refused_in_one_line(tmp_path, name, cause):
    if name:
        (tmp_path / name).write_text(json.dumps({}))
    with pytest.raises(InputError, match=cause):
        peergrid.load(tmp_path)


def test_the_record_of_a_collection_gives_the_name_zone_span_and_doubts(folder):
    local = "NodeName|TimeStart|TimeEnd\nn[1-2]|2025-01-01T02:00:00|2025-01-01T04:00:00\n"
    path = folder(job(-30, -30, 31), job(0, 0), job(2, 3), events=local)
    record = {"format": 1, "cluster": "lab", "timezone": "Europe/Berlin"}
    record |= {"since": "2025-01-01T01:00:00+01:00"}
    record |= dict.fromkeys(["until", "collected_at"], "2025-01-01T09:00:00+01:00")
    record["gaps"] = [{"file": "jobs.txt", "kind": "hidden", "message": "PrivateData hides jobs"}]
    (path / "collected.json").write_text(json.dumps(record))
    result = run(path)
    assert (result.jobs["start"] / HOUR).round(2).to_list() == [0, 30, 33]
    assert set_up(peergrid.load(path)).work_begins == 30 * HOUR
    assert "lab: PrivateData hides jobs" in result.summary["notices"]
    assert result.summary["trust"]["verdict"] == "poor"
    assert "hid other users' jobs" in result.summary["trust"]["headline"]
