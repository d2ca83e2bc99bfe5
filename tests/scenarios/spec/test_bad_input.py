"""Input at and past every limit gets one short line, and exit status 2."""

import json

import pandas as pd
import polars as pl
import pytest

import peergrid
from peergrid.peers import records as r
from peergrid.scenarios.results.tables import as_csv_cells
from tests.helpers import job

pytestmark = pytest.mark.slow

SITE = '[[site]]\nname = "a"\nnodes = 1\nworkload = { model = "bag", jobs = 1, runtime = 1 }\n'
RUN = ("--engine", "inline", "--no-report")
LUBLIN = 'site.a.workload={ model = "lublin", jobs = 100, %s }'


@pytest.fixture
def refusal(cli):
    def line(*arguments):
        code, _, error = cli(*arguments)
        [message] = [line for line in error.splitlines() if not line.startswith("note:")]
        assert (code, message[:7], message.isprintable()) == (2, "error: ", True)
        assert len(message) < 1300
        return message

    return line


VALUES = {
    "deep lists": ("[" * 500 + "]" * 500, "nested over 20 deep"),
    "deep tables": ("{a=" * 500 + "1" + "}" * 500, "nested over 20 deep"),
    "deep keys": ("{" + ".".join("a" * 2000) + "=1}", "nested over 20 deep"),
    "digits": ("9" * 5000, "over 100 digits"),
    "hex digits": ("0x" + "f" * 5000, "over 100 digits"),
    "past floats": ("9" * 400, "over 100 digits"),
    "NUL": (r'"a\u0000"', "is not UTF-8 text"),
    "long text": (f'"{"1" * 50_000}!"', "111"),
    "near miss": (f'"{"111s" * 50}!"', "111s"),
}


@pytest.mark.parametrize("key", ["seed", "grid.lease"])
@pytest.mark.parametrize(("value", "message"), VALUES.values(), ids=VALUES)
def test_extreme_values_in_a_file_or_a_setting(refusal, write, key, value, message):
    assert message in refusal("run", write(f"{key} = {value}\n{SITE}", "s.toml"), *RUN)
    assert message in refusal("run", write(SITE, "s.toml"), "--set", f"{key}={value}", *RUN)


def test_extreme_values_from_python():
    endless = []
    endless.append(endless)
    for changes in ({"seed": 10**5000}, {"site": endless}, {".".join("a" * 2000): 1}):
        with pytest.raises(peergrid.InputError, match=r"digits|nested"):
            peergrid.load("demo", set=changes)
    with pytest.raises(peergrid.InputError, match="digits"):
        peergrid.run(peergrid.load("demo"), engine="inline", seed=10**5000)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (LUBLIN % "load = 1e-9", "raise load"),
        (LUBLIN % "load = 5e-324", "raise load"),
        (LUBLIN % "mean_work = 1e12", "lower mean_work"),
        ("site.a.speed=1e-300", "site.a.speed: should be greater than or equal to 0.000001"),
        ("site.a.count=1e12", "equal to 100000, not"),
        ("site.a.count=-5", "equal to 1, not -5"),
        ("site.a.workload.jobs=1e12", "equal to 100000000, not"),
        ("grid.brokers=1e12", "equal to 1000, not"),
        ("site.a.workload=~nobody-at-all/w.csv", "cannot be read"),
        ("site.a.rank=[[[1] * 99999] * 99999] == [[[1] * 99999] * 99999]", "multiplies a list"),
        ("site.a.rank=9 * ((1,) + (2,) if true else 3)", "multiplies a list"),
        ("site.a.rank=" + "-" * 990 + "1", "write like"),
    ],
    ids=lambda text: text[:40],
)
def test_values_past_a_limit(refusal, write, setting, message):
    assert message in refusal("run", write(SITE, "s.toml"), "--set", setting, *RUN)


def test_a_run_may_not_outlast_the_clock(run):
    jobs = [(0, 9e9, 1)] * 600
    with pytest.raises(peergrid.InputError, match="171,116 years"):
        run({"a": {"nodes": 1, "jobs": jobs}})
    assert run({"a": {"nodes": 300, "jobs": jobs}}).jobs["finish"].max() == 18e9
    with pytest.raises(peergrid.InputError, match="speeds"):
        run({"a": {"nodes": 0, "speed": 1e6, "jobs": jobs[:1]}, "b": {"nodes": 1}})
    with pytest.raises(peergrid.InputError, match="speeds"):
        run({"a": {"node_types": [{"name": "n", "speed": 1e-6}], "jobs": jobs[:1]}})
    with pytest.raises(peergrid.InputError, match="bandwidth"):
        sites = {"a": {"nodes": 0, "jobs": [job(0, 1, input=1e18)]}, "b": {"nodes": 1}}
        run(sites, {"network.wan_bandwidth": 1})


@pytest.mark.parametrize("out", ["x" * 300, "new/" + "é" * 200, "a/" * 3000], ids=len)
def test_a_name_that_no_folder_can_have(refusal, write, damage, out):
    assert "over the limit" in refusal("run", write(SITE, "s.toml"), "--out", out, *RUN)
    assert "over the limit" in refusal("export", "r", "--format", "swf", "--out", out + ".swf")
    assert "xxx" in refusal("run", "x" * 300, *RUN)
    assert "too long" in refusal("audit", "x" * 300)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1," + "x" * 131_073, "line 2: a cell is over the limit of 131,072 characters"),
        ("1" * 131_000 + "x,a", "line 2, cpus"),
        ('1,"a\n' + "0,1,1,b\n" * 20_000, "line 2: a quote is not closed"),
    ],
    ids=len,
)
def test_long_cells(refusal, write, cells, message):
    assert message in refusal("run", write(f"submit,runtime,cpus,id\n0,1,{cells}\n"), *RUN)


def test_a_long_line_is_no_long_cell(cli, write):
    cell = "x" * 100_000
    assert cli("run", write(f"submit;runtime;cpus;a;b\n0;1;1;{cell};{cell}\n"), *RUN)[0] == 0


@pytest.fixture
def damage(run, tmp_path):
    run({"a": {"nodes": 1, "jobs": [(0, 5, 1)]}}).save(tmp_path / "r")
    path = tmp_path / "r/history.parquet"
    table, header = pl.read_parquet(path), json.loads(pl.read_parquet_metadata(path)["peergrid"])

    def rewrite(kind=r.Started, stated=None, as_kind=None, **cells):
        cells |= {"kind": as_kind} if as_kind else {}
        changed = table.with_columns(
            pl.when(kind=kind.kind).then(pl.lit(value)).otherwise(name).alias(name)
            for name, value in cells.items()
        )
        changed.write_parquet(path, metadata={"peergrid": json.dumps(header | (stated or {}))})

    return rewrite


@pytest.mark.parametrize(
    "change",
    [
        *({"peer": peer} for peer in (99, -1, None, 0.5)),
        *({"job": -1}, {"job": 1}, {"time": -1}, {"attempt": 2**40}, {"other": -2}),
        {"as_kind": r.CpusTaken.kind},
        {"as_kind": 999},
        {"kind": r.Awarded, "other": 99},
        {"kind": r.Concluded, "value": 99},
        *({"stated": {"jobs": jobs}} for jobs in ("1", 10**15)),
        *({"stated": stated} for stated in ({"slots": []}, {"peers": 3}, {"promises": [{}]})),
    ],
    ids=str,
)
def test_a_damaged_history(refusal, damage, change):
    damage(**change)
    assert "is damaged" in refusal("audit", "r")
    assert "is damaged" in refusal("explain", "r", "a/1")


def test_escape_codes_are_never_printed(cli, refusal, write):
    name = "j\x1b[2J\x9b\u202e"
    table = write(f"id,submit,runtime,cpus,{name}\n{name},0,1,1,\n")
    said = [cli("run", table, "--out", name, *RUN), cli("explain", name, f"w/{name}")]
    for code, *streams in said:
        assert (code, "".join(streams).replace("\n", "").isprintable()) == (0, True)
    assert "j?[2J??" in said[1][1]
    assert "a?b" in refusal("run", write('id,submit,runtime,cpus\n"a\nb",0,1e11,1\n'), *RUN)


@pytest.mark.parametrize("read_csv", [pl.read_csv, pd.read_csv])
def test_fractions_that_come_late_are_read_by_default(run, tmp_path, read_csv):
    jobs = [(n, 1, 1) for n in range(150)] + [(200.5, 1, 1)]
    run({"a": {"nodes": 1, "jobs": jobs}}).save(tmp_path / "r")
    for name in ("jobs.csv", "allocations.csv"):
        assert list(read_csv(tmp_path / "r" / name)["start"]) == [*range(150), 200.5]


def test_fractions_in_a_later_part_of_the_file(run, tmp_path, monkeypatch):
    for module in ("results.tables", "result"):
        monkeypatch.setattr(f"peergrid.scenarios.{module}.ROWS_AT_ONCE", 120)
    run({"a": {"nodes": 1, "jobs": [(n, 1, 1) for n in (*range(150), 200.5)]}}).save(tmp_path / "r")
    assert pl.read_csv(tmp_path / "r/jobs.csv")["start"][-1] == 200.5


def test_only_fractions_change_how_times_are_written():
    whole, late = (pl.DataFrame({"start": [None, micros, 0]}) for micros in (10**6, 1))
    assert as_csv_cells(whole, [whole]).write_csv().split() == ["start", "1", "0"]
    assert as_csv_cells(whole, [late]).write_csv().split() == ["start", "1.0", "0"]
