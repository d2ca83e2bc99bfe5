"""`peergrid collect`, against the stand-in for Slurm's commands."""

import json
import os
import re
import signal
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import psutil
import pytest

import peergrid
from peergrid.scenarios.collecting.period import period, zone_of
from tests.helpers import eventually
from tests.stand_in.cluster import ACCOUNTS, DAY, RESERVATIONS, USERS, install, simulate

pytestmark = pytest.mark.slow

START = int(datetime(2024, 3, 25, tzinfo=UTC).timestamp())
WEEK = ("--since", "2024-03-25T00:00Z", "--until", "2024-04-01T00:00Z")
FILES = "associations config events jobs nodes partitions qos reservations shares"


@pytest.fixture(scope="module")
def kestrel():
    return simulate(days=7, start=START)


@pytest.fixture
def collect(cli, kestrel, monkeypatch, tmp_path):
    """Collects into `out` from the stand-in, whose behaviour the keywords change."""

    def call(*options, out="out", **changes):
        monkeypatch.setenv("PATH", install(tmp_path / "slurm", kestrel, **changes)["PATH"])
        return cli("collect", *WEEK, "--out", out, *options)

    return call


@pytest.fixture
def script(write):
    def executable(name, body):
        path = write(f"#!/bin/sh\n{body}\n", name)
        path.chmod(0o755)
        return str(path)

    return executable


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def column(path, heading):
    header, *rows = (line.split("|") for line in path.read_text().splitlines())
    return [row[header.index(heading)] for row in rows]


def gaps(folder):
    record = json.loads((folder / "collected.json").read_text())
    return {(gap["file"].removesuffix(".txt"), gap["kind"]) for gap in record["gaps"]}


def replay(path):
    return peergrid.run(peergrid.load(path), engine="inline")


def test_the_folder_fits_its_log_where_the_jobs_alone_do_not(collect, kestrel, tmp_path):
    code, printed, notes = collect()
    folder = tmp_path / "out"
    assert code == 0 and "8 users on kestrel" in printed and "note:" not in notes
    assert set(contents(folder)) == {"collected.json", *(f"{name}.txt" for name in FILES.split())}
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
    assert set(column(folder / "associations.txt", "Cluster")) == {"kestrel"}
    result = replay(folder)
    assert result.summary["trust"]["verdict"] == "good"
    # Limits cause most of this cluster's waiting, so the verdict alone would not miss an outage.
    zero = min(job["Submit"] for job in kestrel["jobs"])
    stays = result.allocations["node_list", "start", "end"].rows()
    for closed in [*kestrel["event"], kestrel["reservation"][0]]:
        middle = (closed["Start"] + closed["End"]) / 2 - zero
        busy = [nodes for nodes, start, end in stays if start <= middle < end]
        assert not any(closed.get("NodeName", "") in nodes for nodes in busy)
    assert replay(folder / "jobs.txt").summary["trust"]["verdict"] == "poor"


def test_spans_are_halved_and_each_run_comes_once(collect, kestrel, tmp_path):
    assert collect(widest_query=4 * DAY)[0] == 0
    assert (tmp_path / "slurm" / "calls").read_text().count("--starttime") == 3
    jobs = tmp_path / "out" / "jobs.txt"
    runs = [job for job in kestrel["jobs"] if job["Eligible"] < START + 7 * DAY]
    runs.sort(key=lambda job: (job["Submit"], job["JobID"]))
    assert column(jobs, "JobID") == [job["JobID"] for job in runs]
    assert len(set(column(jobs, "JobID"))) < len(runs), "some jobs were requeued"


def test_a_remote_shell_with_a_banner_and_the_users_settings_changes_nothing(
    collect, script, monkeypatch, tmp_path
):
    collect(out="plain")
    for name, value in {"TZ": "Asia/Tokyo", "SLURM_TIME_FORMAT": "%a", "LC_ALL": "de_DE"}.items():
        monkeypatch.setenv(name, value)
    login = script("login", 'echo "Welcome|to|$1"; shift; sh -c "$*"; echo Goodbye >&2')
    assert collect("--prefix", f"{login} 'a host'")[0] == 0
    plain, remote = contents(tmp_path / "plain"), contents(tmp_path / "out")
    assert {name for name in plain if plain[name] != remote[name]} <= {
        "collected.json",
        "config.txt",
    }
    assert json.loads(remote["collected.json"])["prefix"] == f"{login} 'a host'"


def test_it_goes_on_without_what_is_refused_or_unknown(collect, tmp_path):
    (tmp_path / "out").mkdir()
    for name in "collected.json", "qos.txt":
        (tmp_path / "out" / name).write_text("of an earlier collection")
    refuses, lacks = ["scontrol", "show qos"], ["Reason", "Priority"]
    code, _, notes = collect("--anonymize", refuses=refuses, lacks=lacks)
    assert code == 0
    assert "sacctmgr did not give the QOS (sacctmgr: error: Access/permission denied" in notes
    assert "this Slurm has no field Reason for its jobs" in notes
    refused = {(name, "refused") for name in ("config", "nodes", "partitions", "qos")}
    lacking = {(name, "unsupported") for name in ("jobs", "associations", "events")}
    assert gaps(tmp_path / "out") == refused | lacking
    assert "qos.txt" not in contents(tmp_path / "out")
    # Without scontrol, the jobs still tell which of the database's clusters this is.
    assert set(column(tmp_path / "out" / "associations.txt", "Cluster")) == {"cluster1"}
    # Slurm's messages may name people and hosts, so only the terminal shows them.
    assert "annika" in notes and "annika" not in contents(tmp_path / "out")["collected.json"]


@pytest.mark.parametrize("version", ["19.05.5", "23.11.4"])
def test_gpus_outside_the_tres_are_fetched_or_missed(collect, kestrel, tmp_path, version):
    config = kestrel["config"] | {"SLURM_VERSION": version, "AccountingStorageTRES": "cpu,mem"}
    jobs = [kestrel["jobs"][0] | {"ReqGRES": "PER_NODE:gpu:a100:2"}]
    _, _, notes = collect("--anonymize", config=config, jobs=jobs)
    if version == "19.05.5":
        assert column(tmp_path / "out" / "jobs.txt", "ReqGRES") == ["PER_NODE:gpu:a100:2"]
    assert ("does not record the jobs' GPUs" in notes) == (version == "23.11.4")


@pytest.mark.parametrize(
    ("changes", "hidden"),
    [
        ({}, {"jobs", "events", "shares"}),
        ({"admin_level": "Operator"}, set()),
        ({"private": ["jobs"], "refuses": ["show config"]}, {"jobs"}),
    ],
)
def test_it_notices_what_private_data_hides(collect, cli, tmp_path, changes, hidden):
    _, _, notes = collect(**{"private": ["events", "jobs", "usage"]} | changes)
    assert {name for name, kind in gaps(tmp_path / "out") if kind == "hidden"} == hidden
    assert ("hides other users' jobs" in notes) == bool(hidden)
    if not changes:
        _, _, notes = cli("run", "out", "--engine", "inline", "--no-report")
        assert "hides other users' jobs" in notes


def test_an_anonymized_folder_has_no_name_and_the_same_schedule(collect, kestrel, script, tmp_path):
    jobs = [dict(job) for job in kestrel["jobs"]]
    jobs[-1] |= {
        "State": "CANCELLED by 31337",
        "Reason": "ReqNodeNotAvail, UnavailableNodes:wren01",
    }
    jobs[-1] |= {"Constraints": "[icelake*1&milan*1]|\nzebra", "User": "zoë"}
    jobs[-1]["ReqTRES"] += ",license/wizard@ledger=1,gres/scratchpad:zebra=1"
    changes = {
        "jobs": jobs,
        "nodes": kestrel["nodes"].replace("Gres=(null)", "Gres=scratchpad:zebra:no_consume:4"),
        "partitions": kestrel["partitions"].replace("AllowGroups=ALL", "AllowGroups=wheel,zebra"),
        "config": kestrel["config"] | {"TopologyPlugin": "topology/zebra"},
    }
    collect(out="plain", **changes)
    prefix = script("gatehouse", 'exec "$@"')
    assert collect("--anonymize", "--prefix", prefix, **changes)[0] == 0
    others = "kestrel osprey wren hawk compute accel express icelake milan gatehouse ledger warden"
    others += r" example 192\.0 /home DIMM ticket \b31337 zebra zoë wizard scratchpad wheel"
    names = "|".join([*USERS, *ACCOUNTS, *RESERVATIONS, *others.split()])
    for name, text in contents(tmp_path / "out").items():
        assert not re.findall(names, text, re.IGNORECASE), name
    plain, anonymized = (replay(tmp_path / name).jobs for name in ("plain", "out"))
    assert anonymized["job", "start", "finish"].equals(plain["job", "start", "finish"])
    assert anonymized["user"].n_unique() == plain["user"].n_unique()
    # The tree of accounts is kept, but not Slurm's alphabetical order.
    for name in "associations.txt", "shares.txt":
        accounts, users = (column(tmp_path / "out" / name, key) for key in ("Account", "User"))
        rows = [(account.strip(), user) for account, user in zip(accounts, users, strict=True)]
        for account in {account for account, _ in rows}:
            own = [user for of, user in rows if of == account]
            assert own == sorted(own)
    depths = [len(text) - len(text.lstrip()) for text in accounts]
    assert sorted(d for d, user in zip(depths, users, strict=True) if not user) == [0, 1, 1, 2, 2]


def test_a_failure_is_one_line_and_keeps_the_earlier_folder(collect, script, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "collected.json").write_text("earlier")
    refusing = script(
        "refusing", "echo >>tries; echo 'Permission denied (publickey).' >&2; exit 255"
    )
    no_slurm = script("bare", f"PATH={tmp_path} exec /bin/bash")
    busy = {"widest_query": 4 * DAY, "too_wide": "Socket timed out on send/recv operation"}
    for options, changes, code, message in [
        ((), busy | {"fails_after": START + 5 * DAY}, 1, "Connection refused"),
        (("--prefix", refusing), {}, 1, "the login was refused (Permission denied"),
        (("--prefix", no_slurm), {}, 2, "sacct is not on the PATH"),
        (("--prefix", "true"), {}, 1, "must pass on its standard input"),
        (("--prefix", "ssh 'login"), {}, 2, "no closing quotation"),
        (("--since", "90"), {}, 2, "give a length such as 90d"),
        (("--since", "2024-13-01"), {}, 2, "or a date such as"),
        (("--out", "."), {}, 2, "holds files that were not collected"),
    ]:
        ended, _, said = collect(*options, **changes)
        assert ended == code
        assert said.splitlines()[-1].startswith("error: ") and message in said.splitlines()[-1]
        assert contents(tmp_path / "out") == {"collected.json": "earlier"}
    assert (tmp_path / "tries").read_text() == "\n"


def test_ctrl_c_ends_the_login_and_writes_nothing(collect, script, tmp_path):
    # The script waits until it is being waited for, and then presses Ctrl-C.
    login = script(
        "login", f"echo $$ >pid; sleep 0.2; kill -{signal.SIGINT} {os.getpid()}; sleep 60"
    )
    code, _, said = collect("--prefix", login)
    assert code == 130 and "interrupted, so nothing was written" in said
    assert not (tmp_path / "out").exists()
    eventually(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())), seconds=5)


def test_dates_are_in_the_clusters_time_zone():
    berlin = zone_of("../usr/share/zoneinfo/Europe/Berlin", "+0100")
    assert berlin == zone_of("Europe/Berlin", "+0100") == ZoneInfo("Europe/Berlin")
    now = START + 30 * DAY
    assert period("2024-03-25", "2024-04-01", now, berlin) == (START - 3600, START + 7 * DAY - 7200)
    assert period("2024-03-25", "2030-01-01", now, zone_of("", "-0500")) == (START + 18000, now)
    assert period("2w", None, now, berlin) == (now - 14 * DAY, now)
    with pytest.raises(peergrid.InputError, match="is not before --until 2w"):
        period("1w", "2w", now, berlin)
