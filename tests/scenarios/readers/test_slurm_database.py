"""The outputs of scontrol show config, sacctmgr and sshare, as hardware files."""

from datetime import UTC, datetime

import pytest

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.hardware.formats import read_hardware

CONFIG = """\
$ scontrol show config
Configuration data as of 2025-03-01T10:00:00
AccountingStorageEnforce = associations,limits,qos
AccountingStorageHost   = db
BatchStartTimeout       = 10 sec
BOOT_TIME               = 2025-02-01T08:00:00
ClusterName             = lab
DefMemPerCPU            = 2000
JobDefaults             = (null)
Licenses                = (null)
MaxJobCount             = 10000
MaxMemPerNode           = UNLIMITED
OverTimeLimit           = 0 min
PreemptMode             = OFF
PreemptType             = (null)
PreemptExemptTime       = 00:00:00
PriorityParameters      = (null)
PriorityDecayHalfLife   = 14-00:00:00
PriorityCalcPeriod      = 00:05:00
PriorityFavorSmall      = No
PriorityFlags           =
PriorityMaxAge          = 1-00:00:00
PriorityUsageResetPeriod= NONE
PriorityType            = priority/multifactor
PriorityWeightAge       = 2400
PriorityWeightFairShare = 10000
PriorityWeightQOS       = 500
PriorityWeightTRES      = (null)
ResvOverRun             = 0 min
SchedulerParameters     = bf_window=2880,bf_max_job_test=100
SchedulerTimeSlice      = 30 sec
SchedulerType           = sched/backfill
SelectType              = select/cons_tres
SelectTypeParameters    = CR_CORE_MEMORY
SlurmctldHost[0]        = head(10.0.0.1)
SuspendTime             = INFINITE
TopologyPlugin          = topology/default

Cgroup Support Configuration:
AllowedRAMSpace         = 100.0%
SelectType              = select/linear

Slurmctld(primary) at head is UP
"""
CONF = """\
ClusterName=lab
DefMemPerCPU=2000
PriorityType=priority/multifactor
PriorityDecayHalfLife=14-0
PriorityMaxAge=1-0
PriorityWeightAge=2400
PriorityWeightFairshare=10000
PriorityWeightQOS=500
SchedulerParameters=bf_window=2880,bf_max_job_test=100
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
"""
NODES = "NodeName=n[1-4] CPUTot=8 RealMemory=16000 Partitions=batch\n"
QOS = """\
Name|Priority|Preempt|Flags|UsageFactor|GrpTRES|GrpJobs|MaxTRES|MaxWall|MaxTRESPU|MaxJobsPU|MaxSubmitPU|MaxTRESPA
normal|0|||1.000000||||2-00:00:00|cpu=2K,gres/gpu=4,mem=1T||500|
debug|100|normal|DenyOnLimit,OverPartQOS|0.500000|node=4|10|cpu=16|00:30:00||1||cpu=32
"""
ASSOCIATIONS = """\
Cluster|Account|User|Partition|Share|GrpJobs|GrpTRES|MaxJobs|MaxWall|Def QOS|Par Name
lab|root|||1||||||
lab|science|||60||cpu=64|5|||root
lab|physics|||parent|||5||debug|science
lab|physics|ann||3|2||5|01:00:00|debug|
other|science|||7||cpu=1||||root
"""
SHARES = """\
Account|User|RawShares|NormShares|RawUsage|EffectvUsage|FairShare
root|||0.000000|9000|1.000000|
 science||60|0.600000|9000|1.000000|
  physics||parent|0.600000|9000|1.000000|
   physics|ann|3|1.000000|9000|1.000000|0.500000
 arts||40|0.400000|0|0.000000|
"""
EVENTS = """\
Cluster|NodeName|TimeStart|TimeEnd|State|Reason|User
lab||2025-01-01T00:00:00|Unknown||Cluster Registered TRES|
lab|n1|2025-01-02T01:00:00|2025-01-02T03:00:00|DRAIN|disk|root(0)
lab|n2|2025-07-02T01:00:00|Unknown|DOWN*|Not responding|slurm(64)
lab|n3|2025-01-02T01:00:00|2025-01-02T03:00:00|IDLE~|Powered down|root(0)
"""
RESERVATIONS = """\
Cluster|Name|TRES|TimeStart|TimeEnd|NodeName
lab|course|cpu=16|2025-01-03T09:00:00|2025-01-03T12:00:00|n[1-2]
lab|matlab|license/matlab=4|2025-01-03T09:00:00|2025-01-03T12:00:00|
lab|deleted|cpu=8|2025-01-09T09:00:00|2025-01-04T12:00:00|n4
"""


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def aligned(text, width=30, **widths):
    """Prints a table as Slurm does without -P."""
    header, *rows = (line.split("|") for line in text.splitlines())
    sizes = [widths.get(name, width) for name in header]

    def line(cells):
        cut = (c[: n - 1] + "+" if len(c) > n else c for c, n in zip(cells, sizes, strict=True))
        sized = zip(cut, sizes, header, strict=True)
        return "".join((c.ljust if h == "Account" else c.rjust)(n) + " " for c, n, h in sized)

    return "\n".join([line(header), line(["-" * n for n in sizes]), *map(line, rows)]) + "\n"


@pytest.fixture
def read(write):
    def read(*texts, **keys):
        return read_hardware([write(text, f"{n}.txt") for n, text in enumerate(texts)], **keys)

    return read


def test_the_shown_configuration_equals_the_file(read):
    shown, written = read(CONFIG, NODES), read(CONF, NODES)
    assert (shown.scheduler, shown.partitions) == (written.scheduler, written.partitions)
    assert (shown.scheduler["window"], shown.scheduler["weights"]["age"]) == (2 * 86400, 100)
    assert shown.notices == ["0.txt, 1.txt: ignored these settings: AccountingStorageEnforce"]


def test_qos_become_keys_and_the_rest_is_named_once(read):
    hardware = read(QOS)
    assert hardware.scheduler["qos"] == [
        {"name": "normal", "priority": 0, "usage_factor": 1, "max_time": 2 * 86400}
        | {"max_running_cpus_per_user": 2048, "max_running_gpus_per_user": 4},
        {"name": "debug", "priority": 100, "usage_factor": 0.5, "max_time": 1800, "max_cpus": 16}
        | {"max_running": 10, "max_running_nodes": 4, "max_running_per_user": 1}
        | {"max_running_cpus_per_account": 32, "over_partition_qos": True},
    ]
    [notice] = hardware.notices
    assert notice.endswith("database: mem in MaxTRESPU, MaxSubmitPU, Preempt")


def test_associations_of_the_own_cluster_become_a_tree(read):
    keys = read(CONFIG, ASSOCIATIONS).scheduler
    assert keys["accounts"] == [
        {"name": "root", "shares": 1},
        {"name": "science", "parent": "root", "shares": 60}
        | {"max_running_cpus": 64, "max_running_per_user": 5},
        {"name": "physics", "parent": "science", "shares": "parent"}
        | {"max_running_per_user": 5, "default_qos": "debug"},
    ]
    assert keys["users"] == [
        {"name": "ann", "account": "physics", "shares": 3, "default_qos": "debug"}
        | {"max_running": 2, "max_running_per_user": 5, "max_time": 3600}
    ]
    assert read(ASSOCIATIONS, site="other").scheduler["accounts"][0]["shares"] == 7
    with pytest.raises(InputError, match="has rows of the clusters lab, other"):
        read(ASSOCIATIONS, site="north")
    foreign = read(CONFIG, EVENTS.replace("lab|", "other|"))
    assert not foreign.database.events
    assert "1.txt is left out, as its rows are of other" in foreign.notices[0]


def test_limits_hold_only_if_slurm_enforces_them(read):
    hardware = read(CONFIG.replace("associations,limits,qos", "none"), QOS)
    assert hardware.scheduler["qos"][0] == {"name": "normal", "priority": 0, "usage_factor": 1}
    assert any("AccountingStorageEnforce" in notice for notice in hardware.notices)


def test_a_users_associations_for_partitions_are_merged(read):
    text = "Account|User|Partition|Share|MaxJobs|MaxWall\na|u|p|2|1|60\na|u|q|2|1|60\n"
    hardware = read(text)
    user = {"name": "u", "account": "a", "shares": 2, "max_time": 3600}
    assert hardware.scheduler["users"] == [user]
    assert "associations for one partition" in hardware.notices[0]


def test_sshare_gives_the_tree_by_its_indentation(read):
    hardware = read(SHARES)
    parents = {one["name"]: one.get("parent") for one in hardware.scheduler["accounts"]}
    assert parents == {"root": None, "science": "root", "physics": "science", "arts": "root"}
    assert hardware.database.use == {("ann", "physics"): 9000}


def test_events_and_reservations_are_dated_in_the_zone(read):
    reason = EVENTS.replace("|disk|", '|"disk | fan|').replace("Not responding", "Not\nthere")
    database = read(reason, RESERVATIONS, timezone="Europe/Berlin").database
    assert database.events == [
        (utc("2025-01-02T00:00"), utc("2025-01-02T02:00"), "n1"),
        (utc("2025-07-01T23:00"), None, "n2"),
    ]
    span = utc("2025-01-03T08:00"), utc("2025-01-03T11:00")
    assert database.reservations == [("course", *span, ("n1", "n2"), 16)]


@pytest.mark.parametrize("text", [QOS, ASSOCIATIONS, SHARES, EVENTS, RESERVATIONS])
def test_every_form_of_a_table_gives_the_same(read, text):
    def result(text):
        hardware = read(text, site="lab")
        return hardware.scheduler, hardware.database

    pasted = "$ sacctmgr show it\n" + aligned(text, Reason=12).replace(" \n", "\r\n")
    for form in (text.replace("\n", "|\n"), aligned(text).strip(), pasted, text + text):
        assert result(form) == result(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (aligned(QOS, MaxTRESPU=13), "line 3, MaxTRESPU: 'cpu=2K,gres/\\+' is cut short.*add -P"),
        (aligned(RESERVATIONS, Name=4), "Name: 'cou\\+' is cut short"),
        (SHARES.replace("9000", "9,000"), "RawUsage: '9,000' could have thousands or decimals"),
        (QOS[:-20], "line 3: has 9 cells under 13 headings"),
        (QOS.replace("|10|", "|ten|"), "line 3: GrpJobs=ten should be a whole number"),
        (EVENTS.replace("01-02T01", "13-02T01"), "line 3, start: .* is not a date"),
        ("Name|TimeStart|TimeEnd\nr|2025-01-01|2025-01-02", "no column NodeNames or TRES"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
