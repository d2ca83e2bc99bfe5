from types import SimpleNamespace

import pytest

import peergrid
from peergrid.policies.model import units
from peergrid.scenarios.running import Options, prepare
from peergrid.scenarios.setup.engines import group_peers
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import as_document, parse_settings

SITE = '[[site]]\nname = "a"\nnodes = 4\nworkload = { model = "bag", jobs = 2, runtime = 9 }\n'


@pytest.fixture
def load(tmp_path):
    def from_text(text, *settings):
        (tmp_path / "x.toml").write_text(text)
        return peergrid.load(tmp_path / "x.toml", set=parse_settings(settings, None))

    return from_text


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.duration, "90s", 90),
        (units.duration, "50ms", 0.05),
        (units.duration, "1h 30m", 5400),
        (units.duration, "2 Days", 172_800),
        (units.duration, "1-02:03:04", 93_784),
        (units.size, "1.5GB", 1.5e9),
        (units.size, "2 KiB", 2048),
        (units.rate, "40Mb/s", 5e6),
        (units.rate, "40MB/s", 4e7),
        (units.rate, "1 Gbps", 1.25e8),
    ],
)
def test_units(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]\npolcy = 1\n" + SITE, "grid: unknown key 'polcy': did you mean 'policy'?"),
        (
            '[grid]\npolicy = "sendr"\n' + SITE,
            "grid.policy: unknown value 'sendr': did you mean 'sender'?",
        ),
        (SITE + "speed = 0", "site.a.speed: should be greater than 0, not 0"),
        (SITE + "speed = nan", "site.a.speed: should be"),
        (SITE + "count = true", "site.a.count: should be a number"),
        (SITE + SITE, "2 sites are named 'a'"),
        (SITE + "count = 2\n" + SITE.replace('"a"', '"a-2"'), "come to be named 'a-2'"),
        (SITE.replace("[[site]]", "[site]"), "written [[site]]"),
        (SITE.replace("nodes = 4", ""), "site.a: needs nodes"),
        (SITE.replace("runtime", "runtim"), "site.a.workload: unknown key 'runtim'"),
        (SITE.replace("bag", "lubin"), "did you mean 'lublin'?"),
        (SITE.replace("jobs = 2", "jobs = 0"), "there are no jobs to run"),
        (SITE + 'partners = ["b"]', "site.a.partners: unknown site 'b'"),
        ('[grid]\nlease = "5 fortnights"\n' + SITE, "grid.lease: '5 fortnights' is not a duration"),
        ('[grid]\nlease = "0.1s"\n' + SITE + "count = 2", "grid.lease: too short"),
        ('[network]\nwan_bandwidth = "40MB"\n' + SITE, "is not a rate"),
        ('[topology]\nkind = "regular"\ndegree = 3\n' + SITE + "count = 5", "use an even degree"),
        ('[topology]\nedges = [["a", "aa"]]\n' + SITE, "unknown site 'aa': did you mean 'a'?"),
        (SITE + '[[fault]]\nkind = "kill"\nat = 1', "fault.1: a scripted kill fault needs site"),
        (SITE + '[[fault]]\nsite = "a"\nrate = 0.1', "rate does not apply to a kill fault"),
        (SITE + '[[fault]]\nsite = "b"', "fault.1: unknown site 'b'"),
        (SITE + "nodes = ", "line 5"),
        ("format = 2\n" + SITE, "upgrade peergrid"),
        ("", "there are no sites"),
    ],
)
def test_bad_input_is_named_with_its_file_key_and_cause(load, text, message):
    with pytest.raises(peergrid.InputError) as error:
        set_up(load(text + "\n"))
    assert "x.toml: " in str(error.value)
    assert message in str(error.value)


def test_set_applies_before_count_expands(load):
    changes = [
        "site.a.b.nodes=7",
        "site.a.b.scheduler.order=sjf",
        "site.a.b.count=2",
        "grid.lease=1h",
    ]
    grid = set_up(load(SITE + SITE.replace('"a"', '"a.b"'), *changes)).grid
    described = [(site.name, site.machine.nodes, site.rules.order) for site in grid.sites]
    assert described == [("a", 4, "fcfs"), ("a.b-1", 7, "sjf"), ("a.b-2", 7, "sjf")]
    assert grid.settings.lease == 3600 * 10**6


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("site.aa.nodes=1", "did you mean 'a'"),
        ("grid.policy", "write KEY=VALUE"),
        ("gird.fanout=1", "'grid'"),
    ],
)
def test_bad_settings(load, setting, message):
    with pytest.raises(peergrid.InputError, match=message):
        load(SITE, setting)


def test_paths_are_relative_to_the_file_and_a_bom_is_harmless(load, tmp_path):
    (tmp_path / "w.csv").write_text("submit,runtime,cpus\n0,1,3\n")
    setup = set_up(load('\ufeff[[site]]\r\nname = "a"\r\nworkload = "w.csv"\r\n'))
    assert setup.grid.sites[0].machine.nodes == 3


def test_the_resolved_scenario_loads_as_the_same_scenario(tmp_path):
    scenario = peergrid.load("unreliable", set={"workload.from": "1h", "workload.until": "9h"})
    peergrid.run(scenario, engine="inline", out=tmp_path)
    assert as_document(peergrid.load(tmp_path / "scenario.resolved.toml")) == as_document(scenario)


def test_auto_gives_a_small_grid_an_actor_for_each_site():
    assert group_peers(set_up(peergrid.load("demo")), "auto", True) == (
        [[n] for n in range(6)],
        None,
    )


@pytest.mark.parametrize(
    ("name", "changes", "actors"),
    [
        ("twelve-servers", {"workload.until": "5d"}, 13),
        ("unreliable", {}, 1),  # each of its hundreds of kills would restart a process
    ],
)
def test_auto_weighs_windows_and_restarts(name, changes, actors):
    assert len(group_peers(set_up(peergrid.load(name, set=changes)), "auto", True)[0]) == actors


@pytest.mark.parametrize(("latency", "actors"), [("50ms", 1), ("2m", 2)])
def test_auto_uses_the_cores_only_where_windows_are_full(monkeypatch, scenario, latency, actors):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    site = {"count": 100, "nodes": 8, "jobs": [(time, 10, 1) for time in range(0, 600, 60)]}
    setup = set_up(scenario({"s": site}, {"network.latency": latency, "grid.fanout": 2}))
    assert len(group_peers(setup, "auto", True)[0]) == actors


def test_actors_that_cannot_fit_in_memory_are_packed_or_refused(cli, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("peergrid.peers.ray.launcher._is_running", lambda: False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2 * 10**8))
    code, _, err = cli("run", "demo", "--actors", "per-site")
    assert code == 2 and "6 actors need about 0.4 GB, and this machine has 0.2 GB" in err
    assert len(prepare(peergrid.load("demo"), Options()).plan.groups) == 1
    on_cluster = Options(actors="per-site", address="auto")
    assert len(prepare(peergrid.load("demo"), on_cluster).plan.groups) == 6


def test_auto_packs_a_long_run_but_never_a_named_kill_target():
    scenario = peergrid.load(
        "twelve-servers", set={"fault": [{"site": "S3", "at": 1, "duration": 1}]}
    )
    groups, notice = group_peers(set_up(scenario), "auto", True)
    assert groups == [[0, 1, *range(3, 13)], [2]]
    assert "packing 12 sites into 2 actors" in notice


@pytest.mark.parametrize(
    ("keys", "is_shared"),
    [
        ({}, True),
        ({"scheduler": {"users": [{"name": "ann"}]}}, False),
        ({"lend": {"*": 0.5}}, False),
    ],
)
def test_copies_of_a_site_share_only_what_does_not_name_the_site(scenario, keys, is_shared):
    site = {"count": 2, "nodes": 4, "workload": {"model": "lublin", "duration": "1h"}, **keys}
    one, other = set_up(scenario({"s": site})).grid.sites
    assert (one.name, other.name) == ("s-1", "s-2")
    assert (one.machine is other.machine and one.rules is other.rules) == is_shared
