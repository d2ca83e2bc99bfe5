"""Job tables, sacct dumps and series that have been through a spreadsheet."""

from datetime import UTC, datetime, time, timedelta

import openpyxl
import polars as pl
import pytest

import peergrid
from peergrid.scenarios.readers.series import read_series
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.log import Reading
from peergrid.scenarios.spec.energy import SeriesFile

FIRST = datetime(2025, 3, 20, 13, 0)
MOMENTS = [FIRST, FIRST + timedelta(minutes=7), FIRST + timedelta(days=1, minutes=20)]
SECONDS = [moment.replace(tzinfo=UTC).timestamp() for moment in MOMENTS]
FORMS = [
    *("%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M"),
    *("%d-%b-%y %H:%M", "%b %d %Y %H:%M", "%a %b %d %H:%M:%S %Y", "%Y-%m-%d %H:%M UTC"),
]
COLUMNS = [[moment.strftime(form) for moment in MOMENTS] for form in FORMS]
COLUMNS += [[f"{seconds / 86400 + 25569:.15g}" for seconds in SECONDS]]
COLUMNS += [[text.replace(".", ",") for text in COLUMNS[-1]]]


def table(submits, heading="submit"):
    return f"{heading};runtime;cpus\n" + "".join(f"{text};60;1\n" for text in submits)


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(path := tmp_path / "north.xlsx")
        return path

    return save


@pytest.mark.parametrize("texts", COLUMNS, ids=lambda texts: texts[1])
def test_dates_mean_the_same_in_every_kind_of_file(write, tmp_path, texts):
    dump = "JobID|Submit|Elapsed|NCPUS\n"
    dump += "".join(f"{n}|{text}|0:01:00|1\n" for n, text in enumerate(texts))
    pl.DataFrame({"submit": texts, "runtime": 60, "cpus": 1}).write_parquet(tmp_path / "t.parquet")
    for path in (write(table(texts)), write(dump, "a.txt"), tmp_path / "t.parquet"):
        log = read_log(path)
        assert (log.jobs["submit"].to_list(), log.dated) == (SECONDS, True)
    series = write("time;carbon\n" + "".join(f"{text};1\n" for text in texts), "c.csv")
    assert list(read_series(SeriesFile(file=series), "carbon", None).times) == SECONDS


@pytest.mark.parametrize("texts", [COLUMNS[1], COLUMNS[-1]])
def test_a_spreadsheets_dates_are_in_the_scenarios_zone(write, texts):
    log = read_log(write(table(texts)), Reading(timezone="Europe/Berlin"))
    assert log.jobs["submit"][0] == SECONDS[0] - 3600


def test_one_column_shows_the_order_of_all(write):
    log = read_log(write("submit,start,end,cpus\n12/03/2025,12/03/2025,13/03/2025,1\n"))
    assert log.jobs["runtime"].to_list() == [86400]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2025", "03/02/2025"], "line 2, submit: .* the day or the month first"),
        (["13/02/2025", "02/14/2025"], "line 3, submit: .* in another order"),
        (["25-03-20", "25-03-21"], "the day or the year first"),
        (["45736.54", "45737.5"], "seconds or a spreadsheet's dates.*submit in days"),
        (["45736", "45737"], "seconds or a spreadsheet's dates"),
        (["2025-03-20", "17"], "line 3, submit: '17' is not a date"),
    ],
)
def test_dates_that_leave_doubt_are_refused(write, texts, message):
    with pytest.raises(peergrid.InputError, match=message):
        read_log(write(table(texts)))


def test_a_unit_or_a_heading_settles_whether_numbers_are_days(write):
    def submit(heading, choice=None):
        reading = Reading(columns=(("submit", choice),) if choice else ())
        return read_log(write(table(["45736.5"], heading)), reading).jobs["submit"][0]

    assert submit("submit", "submit in days") == submit("Submit Date") == SECONDS[0] - 3600
    assert submit("submit", "submit in seconds") == 45736.5


@pytest.mark.parametrize("seconds", [[43200, 43260], [31000.123456789, 52000.5]])
def test_seconds_of_the_same_size_stay_seconds(write, seconds):
    assert read_log(write(table(seconds))).jobs["submit"].to_list() == seconds


def test_a_time_of_day_in_parquet_is_seconds(tmp_path):
    path = tmp_path / "t.parquet"
    pl.DataFrame({"submit": [45736.175532], "runtime": 5, "cpus": 1}).write_parquet(path)
    assert read_log(path).jobs["submit"].to_list() == [45736.175532]


@pytest.mark.parametrize("header", ["id,submit,runtime,cpus", "JobID,Submit,Elapsed,NCPUS"])
def test_a_duration_that_lost_its_format_is_a_part_of_a_day(write, header):
    log = read_log(write(f"{header}\n1,45736.541666667,0.006944444,1\n"))
    assert log.jobs.select("submit", "runtime").rows() == [(SECONDS[0], 600)]


@pytest.mark.parametrize(
    "rows",
    [
        [("101.0", "ann"), ("102.0", "bob")],
        [("101.0", "ann"), ("101.batch", ""), ("101.0", ""), ("101.1", ""), ("102.0", "bob")],
        [("101", "ann"), ("101", ""), ("101.1", ""), ("102", "bob"), ("103.0", "")],
    ],
)
def test_ids_that_became_numbers_still_tell_jobs_from_steps(write, rows):
    lines = (f"{job},{user},{SECONDS[0] + n},0:01:00,4.0\n" for n, (job, user) in enumerate(rows))
    log = read_log(write("JobID,User,Submit,Elapsed,NCPUS\n" + "".join(lines)))
    assert log.jobs.select("id", "user", "cpus").rows() == [("101", "ann", 4), ("102", "bob", 4)]
    assert log.skipped["job_step"] == len(rows) - 2


def test_a_job_table_in_a_workbook_runs(workbook):
    lengths = [time(0, 10, 7), timedelta(hours=26), 90]
    jobs = [[None, n, *job, 2] for n, job in enumerate(zip(MOMENTS, lengths, strict=True))]
    jobs = [[], ["March"], [None, "id", "submit", "runtime", "cpus"], *jobs]
    path = workbook(notes=[["From the head node"]], jobs=jobs)
    log = read_log(path)
    assert log.jobs["submit"].to_list() == SECONDS
    assert log.jobs.select("id", "runtime").rows() == [("0", 607), ("1", 93600), ("2", 90)]
    assert log.notices[-1].endswith("sheet, jobs, is read, and not notes")
    assert peergrid.run(peergrid.load(path), engine="inline").jobs["finish"][0] == 607


def test_a_sacct_dump_in_a_workbook(workbook):
    header = ["JobID", "JobName", "Partition", "Submit", "Elapsed", "Timelimit", "AllocTRES"]
    job = [101, 'a|"b",\nc', "gpu", FIRST, time(0, 10), "1-00:00:00", "cpu=4,gres/gpu=2"]
    step = [101.0, "x", None, MOMENTS[1], time(0, 1), None, "cpu=4"]
    pasted = ["|".join(header), "101|a|gpu|2025-03-20T13:00:00|10:00|1-0|cpu=4,gres/gpu=2"]
    for rows in ([header, job, step], [[line] for line in pasted]):
        jobs = read_log(workbook(dump=rows)).jobs
        found = jobs.select("id", "submit", "runtime", "estimate", "cpus", "gpus").rows()
        assert found == [("101", SECONDS[0], 600, 86400, 4, 2)]


def test_a_series_in_a_workbook_keeps_small_values(workbook):
    path = workbook(prices=[["time", "price"], *([moment, 2.78e-11] for moment in MOMENTS)])
    rows = read_series(SeriesFile(file=path), "price", None)
    assert (list(rows.times), list(rows.values)) == (SECONDS, [2.78e-11] * 3)


def test_a_workbooks_faults_are_named(workbook):
    rows = [["submit", "runtime", "cpus"], [0, 5, 1]]
    with pytest.raises(peergrid.InputError, match="May, June have the same headings"):
        read_log(workbook(May=rows, June=rows))
    with pytest.raises(peergrid.InputError, match="line 4, runtime: 'soon'"):
        read_log(workbook(May=[[], *rows, [1, "soon", 1]]))
