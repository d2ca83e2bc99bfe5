"""Each thing that a user's protocol can do, on a case that is worked out by hand."""

from dataclasses import replace
from textwrap import dedent

import pytest

import peergrid
from peergrid.peers.records import Concluded
from peergrid.peers.simulation.windows import run_inline
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.scenarios.results.audit import audit
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import revise
from tests.helpers import column, history_on, job

pytestmark = pytest.mark.slow

# At a, a second job waits behind a long one.
SITES = {
    "a": {"nodes": 1, "jobs": [(0, 1000, 1), (1, 100, 1)]},
    "b": {"nodes": 1},
    "c": {"nodes": 1},
}
HEAD = "from __future__ import annotations\nfrom dataclasses import *\nimport peergrid\n"
KEEP = "def place(self, job): self.site.keep(job)"
PING = "@dataclass\nclass Ping:\n    size: int\n    more: list[Inner] = field(default_factory=list)"
PING += "\n@dataclass\nclass Inner:\n    what: object"


@pytest.fixture
def mine(write):
    def named(*lines, top="", base="Protocol"):
        body = "\n    ".join(line for text in lines for line in dedent(text).splitlines())
        source = f"{HEAD}{dedent(top)}\nclass Mine(peergrid.{base}):\n    {body}\n"
        return {"grid.policy": f"{write(source, 'mine.py')}:Mine"}

    return named


def at(site, time, deed):
    return f"""
    def __init__(self):
        if self.site.name == {site!r}: self.site.after({time}, self.act)
    def act(self):
        site = self.site
        {deed}
    """


def fates(result):
    return list(
        zip(column(result, "site"), [round(t, 6) for t in column(result, "start")], strict=True)
    )


@pytest.mark.parametrize("base", ["Policy", "Protocol"])
@pytest.mark.parametrize("fanout", [0, 1])
def test_what_is_left_out_is_senders(mine, base, fanout):
    demo = peergrid.load("demo", set={"grid.fanout": fanout, "grid.reoffer": 600})
    own, sender = (
        peergrid.run(revise(demo, c), engine="inline") for c in (mine("pass", base=base), {})
    )
    assert own.jobs.equals(sender.jobs)
    assert own.summary["messages"] == sender.summary["messages"]


def test_a_policy_that_calls_the_default_honours_fanout(run, mine):
    policy = mine("def ask(self, job, home): return super().ask(job, home)", base="Policy")
    assert run(SITES, policy | {"grid.fanout": 1}).summary["messages"]["call_for_bids"] == 1


def test_a_policy_may_use_all_that_a_protocol_can(run, mine):
    policy = mine(
        "metrics = {'done': 'jobs'}",
        "@dataclass\nclass Params:\n    partner: str = 'b'",
        "def ask(self, job, home): return [self.params.partner]",
        "def ended(self, job, outcome): self.site.count('done')",
        base="Policy",
    )
    result = run(SITES, policy | {"grid.params.partner": "c"})
    assert column(result, "site") == ["a", "c"]
    assert result.summary["metrics"]["done"] == 2


def test_a_policy_may_set_its_ask_as_it_starts(run, mine):
    policy = mine("def __init__(self): self.ask = lambda job, home: ['c']", base="Policy")
    assert column(run(SITES, policy), "site") == ["a", "c"]


@pytest.mark.parametrize(("threshold", "site"), [(998, "b"), (999, "a")])
def test_a_job_starts_soon_if_it_waits_no_longer_than_the_threshold(run, mine, threshold, site):
    place = "self.site.award(job, 'a' if self.site.starts_soon(job) else 'b')"
    result = run(SITES, mine(f"def place(self, job): {place}") | {"grid.threshold": threshold})
    assert column(result, "site") == ["a", site]


def test_a_thief_takes_a_waiting_job(run, mine):
    assert fates(run(SITES, mine(KEEP, at("c", 10, "site.steal('a')")))) == [("a", 0), ("c", 10.2)]


def test_a_thief_gets_nothing_that_is_too_wide_for_it_or_not_spared(run, mine):
    wide = SITES | {"a": {"nodes": 2, "jobs": [(0, 1000, 2), (1, 100, 2)]}}
    steal = at("c", 10, "site.steal('a')")
    assert column(run(wide, mine(KEEP, steal)), "site") == ["a", "a"]
    assert column(run(SITES, mine(KEEP, steal, "def spare(s, t, j): pass")), "site") == ["a", "a"]


def test_a_list_that_a_protocol_was_given_is_its_own_and_stays_as_it_was(run, mine):
    deed = """
        before, (waiting,) = site.waiting, site.waiting
        site.partners.clear(), site.sites.clear()
        assert (site.partners, site.sites) == (["b", "c"], ["a", "b", "c"])
        site.partners = ["c"]
        site.give(waiting, *site.partners)
        assert (list(before), list(site.waiting)) == ([waiting], [])
    """
    assert column(run(SITES, mine(KEEP, at("a", 10, deed))), "site") == ["a", "c"]


def test_a_site_of_a_large_complete_grid_has_every_other_as_a_partner(run, mine):
    deed = (
        "assert site.partners == [n for n in site.sites if n != 'b']; site.steal(site.partners[0])"
    )
    sites = SITES | {"more": {"nodes": 1, "count": 200}}
    assert column(run(sites, mine(KEEP, at("b", 10, deed))), "site") == ["a", "b"]


def test_a_site_gives_away_another_homes_job(run, mine):
    to_b = "def place(self, job): self.site.award(job, 'b')"
    result = run(SITES, mine(to_b, at("b", 10, "site.give(site.waiting[0], 'c')")))
    assert fates(result) == [("b", 0.15), ("c", 10.3)]


def test_a_recalled_job_is_placed_anew(run, mine):
    place = """
    def place(self, job):
        self.last = job
        self.site.award(job, 'b' if self.site.now < 10 else self.back_from.replace('b', 'c'))
    def returned(self, job, site): self.back_from = site
    """
    assert column(run(SITES, mine(place, at("a", 10, "site.recall(self.last)"))), "site") == [
        "b",
        "c",
    ]


def test_a_recall_is_safe_in_any_state_of_a_job(scenario, mine):
    place = """
    seen = []
    def place(self, job):
        self.look(job)
        self.site.keep(job)
        for delay in (1, 2000): self.site.after(delay, self.look, job, delay)
    def look(self, job, *_):
        self.site.recall(job)
        self.seen.append(self.site.where(job))
    """
    sites = {"a": {"nodes": 1, "jobs": [(0, 10, 1)]}, "b": {"nodes": 1, "jobs": [(0, 3000, 1)]}}
    (simulation := peergrid.Simulation(scenario(sites, mine(place)))).advance(2500)
    assert simulation["a"].seen == [None, "a", None]


def test_a_misnamed_method_gets_a_notice(run, mine):
    slips = mine("def on_ended(self, job, outcome): pass", "def plan(self): pass")
    notices = [n for n in run(SITES, slips).summary["notices"] if "not called" in n]
    assert notices == ["Mine.on_ended is not called by peergrid: did you mean ended?"]


def test_max_hops_ends_a_game_of_pass_the_job(run, mine):
    busy = SITES | {"b": {"nodes": 1, "jobs": [(0, 1000, 1)]}}
    game = """
    def load_changed(self):
        for job in self.site.waiting: self.site.give(job, 'b' if self.site.name == 'a' else 'a')
    """
    assert fates(run(busy, mine(KEEP, game) | {"grid.max_hops": 3}))[1] == ("b", 1000)


def test_a_protocol_rejects_a_job(run, mine):
    place = "def place(s, job): (s.site.keep if job.estimate < 500 else s.site.reject)(job)"
    assert column(run(SITES, mine(place)), "state") == ["rejected", "completed"]


@pytest.mark.parametrize(
    ("bid", "winner"),
    [
        ("None if self.site.name == 'b' else bid", "c"),
        ("None if self.site.name == 'c' else bid", "b"),
        ("replace(bid, wait=0 if self.site.name == 'a' else 5)", "a"),
    ],
)
def test_a_site_changes_or_withholds_its_bid(run, mine, bid, winner):
    assert column(run(SITES, mine(f"def bid(self, job, bid): return {bid}")), "site")[1] == winner


def test_a_changed_price_reaches_the_chooser(run, mine):
    bid = "def bid(self, job, bid): return replace(bid, price={'a': 3, 'b': 1, 'c': 2}[bid.site])"
    choose = "def choose(self, job, bids): return next(b for b in bids if b.price == 2)"
    assert column(run(SITES, mine(bid, choose)), "site") == ["a", "c"]


def test_new_partners_are_the_ones_asked(run, mine):
    result = run(SITES, mine("def __init__(self): self.site.partners = ['c']"))
    assert (column(result, "site")[1], result.summary["messages"]["call_for_bids"]) == ("c", 1)


def test_without_partners_a_job_that_fits_only_elsewhere_still_runs(run, mine):
    sites = {"a": {"nodes": 1, "jobs": [(0, 10, 2)]}, "b": {"nodes": 2}}
    assert column(run(sites, mine("def __init__(self): self.site.partners = []")), "site") == ["b"]


def test_a_timer_is_replaced_and_cancelled(run, mine):
    place = """
    def place(self, job):
        self.site.after(5, self.site.keep, job)
        self.site.after(7, self.site.keep, job)
        self.site.after(1, self.site.reject, job)
        self.site.cancel(self.site.reject, job)
    """
    assert column(run(SITES, mine(place)), "start") == [7, 1007]


def said(run, sites, changes):
    """A protocol tells these tests what it saw by raising it."""
    with pytest.raises(peergrid.RunError, match="raised SystemExit") as error:
        run(sites, changes)
    return str(error.value).partition("SystemExit: ")[2].rpartition(" (line")[0]


def test_a_site_sees_its_queue_and_what_is_free(run, mine):
    types = [{"name": "g", "count": 2, "cpus": 8, "gpus": 2}]
    jobs = [job(0, 1, 1), job(2, 50, 3, gpus=1, estimate=100), job(3, 9, 4, gpus=4)]
    look = (
        "raise SystemExit((site.free_cpus, site.free_gpus, [j.gpus for j in site.waiting], "
        "[(j.cpus, t) for j, t in site.running.items()], site.forecast(site.waiting[0]).wait))"
    )
    seen = said(run, {"a": {"node_types": types, "jobs": jobs}}, mine(KEEP, at("a", 10, look)))
    assert seen == "(13, 3, [4], [(3, 2.0)], 92.0)"


def test_no_true_run_time_can_be_reached_from_a_site(run, mine):
    search = """
    def place(self, job):
        import array, gc, types
        from peergrid.peers.plan import Plan
        seen, todo = set(), [self, job]
        while todo:
            if id(thing := todo.pop()) in seen or isinstance(thing, (type, types.ModuleType)):
                continue
            seen.add(id(thing))
            numbers = thing if type(thing) is array.array else [thing] if type(thing) is int else []
            if type(thing) is Plan or SECRET in numbers:
                raise SystemExit('found')
            todo += [getattr(thing, name) for name in getattr(thing, '__struct_fields__', ())]
            is_function = isinstance(thing, types.FunctionType)
            todo += (thing.__closure__ or ()) if is_function else gc.get_referents(thing)
        raise SystemExit('searched' if len(seen) > 100 else 'too few')
    """
    sites = {"a": {"nodes": 1, "jobs": [(0, 777, 1, 999)]}}
    assert said(run, sites, mine(search.replace("SECRET", "777 * 10**6"))) == "searched"
    assert said(run, sites, mine(search.replace("SECRET", "999 * 10**6"))) == "found"


def test_home_learns_the_real_wait_of_a_job_that_ran_elsewhere(run, mine):
    sites = {"a": {"nodes": 0, "jobs": [(5, 30, 1, 60)]}, "b": {"nodes": 1, "jobs": [(0, 20, 1)]}}
    ended = "def ended(self, job, o):\n    if job.home == 'a': raise SystemExit(astuple(o))"
    assert said(run, sites, mine(ended)) == "('completed', 'b', 15.0, 30.0)"


def test_only_what_was_saved_outlives_a_kill(run, mine):
    count = """
    def __init__(self):
        if self.site.now: raise SystemExit((self.site.saved, SEEN))
    def place(self, job):
        SEEN.append(job.id)
        self.site.save({'seen': SEEN})
        self.site.keep(job)
    """
    kill = {"fault": [{"kind": "kill", "site": "a", "at": 5, "duration": 5}]}
    assert said(run, SITES, mine(count, top="SEEN = []") | kill) == "({'seen': [0, 1]}, [])"


@pytest.mark.parametrize("where", ["SEEN", "Mine.seen", "helper.SEEN", "Box.seen"])
def test_sites_in_one_process_share_no_variable(scenario, mine, write, where):
    write("SEEN = []", "helper.py")
    place = f"""
    seen = []
    def __init__(self):
        {where}.append(1)
    def place(self, job):
        self.site.award(job, 'abc'[len({where}) % 3])
    """
    shared = scenario(SITES, mine(place, top="import helper\nSEEN = []\nclass Box: seen = []"))
    for _ in range(2):
        assert column(peergrid.run(shared, engine="inline"), "site") == ["b", "b"]


def test_a_service_gets_typed_messages_and_is_a_target_of_faults(run, mine, tmp_path, scenario):
    top = """
    @dataclass
    class Where:
        job: peergrid.Job
        site: str = ''
    class Oracle(peergrid.Service):
        metrics = {'asked': 'jobs'}
        @peergrid.on(Where)
        def answer(self, home, where):
            self.peer.count('asked')
            fitting = [s for s in self.peer.sites if self.peer.can_run(where.job, s)]
            self.peer.send(home, Where(where.job, fitting[-1]))
    """
    body = """
    services = {'oracle': Oracle}
    patience = 100
    def place(self, job): self.site.send('oracle', Where(job))
    @peergrid.on(Where)
    def told(self, oracle, where): self.site.award(where.job, where.site)
    """
    kill = {"fault": [{"kind": "kill", "site": "service.oracle", "at": 0.5}]}
    own = scenario(SITES, mine(body, top=top) | kill)
    result = peergrid.run(own, engine="inline", out=tmp_path / "with its baseline")
    assert fates(result) == [("c", 0.25), ("a", 101)]
    assert result.summary["messages"]["where"] == 3
    assert result.summary["metrics"] == {"asked": 1}
    assert "placed as by sender: a/2" in " ".join(result.summary["notices"])


@pytest.mark.parametrize(
    "neglect",
    [
        "def place(self, job): pass",
        "def place(self, job): self.site.award(job, 'none')",
        "def place(self, job): self.site.ask(job)\ndef bid(self, job, bid): pass",
        "def place(self, job): self.site.ask(job)\ndef choose(self, job, bids): pass",
    ],
)
def test_a_job_that_is_neglected_still_runs_and_the_result_says_so(run, mine, neglect):
    result = run({"a": {"nodes": 1, "jobs": [(0, 10, 1)]}, "none": {"nodes": 0}}, mine(neglect))
    assert 86_400 <= column(result, "start")[0] < 86_400 + 301
    assert "no site within the protocol's patience" in " ".join(result.summary["notices"])


PARAMS = """
@dataclass
class Params:
    delay: peergrid.Seconds = '1s'
    copy: int = 1
    def __post_init__(self):
        if self.copy < 0: raise ValueError('copy is negative')
def place(self, job): self.site.after(self.params.delay * self.params.copy, self.site.keep, job)
"""


def test_params_take_units_and_defaults(run, mine):
    assert column(run(SITES, mine(PARAMS) | {"grid.params.delay": "2m"}), "start")[0] == 120
    assert column(run(SITES, mine(PARAMS) | {"grid.params.copy": 3}), "start")[0] == 3
    assert "grid.params is ignored" in run(SITES, {"grid.params.copy": 3}).summary["notices"][0]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("dleay", 1, "grid.params: unknown key 'dleay': did you mean 'delay'"),
        ("copy", 1.5, "grid.params.copy: should be a valid integer"),
        ("copy", True, "grid.params.copy: should be a number"),
        ("delay", "soon", "grid.params.delay: .*soon"),
        ("copy", -1, "grid.params: copy is negative"),
    ],
)
def test_params_are_checked_like_any_key(run, mine, key, value, message):
    with pytest.raises(peergrid.InputError, match=message):
        run(SITES, mine(PARAMS) | {f"grid.params.{key}": value})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("class Params:\n    k: int = 1", "put @dataclass above it"),
        ("@dataclass\nclass Params:\n    k: int", "grid.params.k: is missing"),
        ("metrics = ['a']", "its metrics should be like"),
        ("services = {'x': int}", "its services should be like"),
        ("services = {'b': peergrid.Service}", "named as site b"),
        ("patience = 0", "its patience"),
        ("@peergrid.on(int)\ndef f(self): pass", "needs @dataclass"),
    ],
)
def test_a_wrong_declaration_is_bad_input(run, mine, body, message):
    with pytest.raises(peergrid.InputError, match=message):
        run(SITES, mine(body))


@pytest.mark.parametrize(
    ("deed", "message"),
    [
        ("site.award(site.waiting[0], 'b')", "awarded a job that is placed already"),
        ("site.give([*site.running][0], 'b')", "gave away a job that has started"),
        ("site.give(site.waiting[0], 'x')", "named 'x', which is no site or service"),
        ("site.award(site.waiting[0], 'b', max_wait=-1)", "max_wait"),
        ("site.keep(7)", "passed 7 for a job"),
        ("site.after(-1, self.act)", "set a timer for -1"),
        ("site.after(1, self.act, [])", "arguments can change"),
        ("site.count('x')", "declare it in `metrics`"),
        ("site.count('n'); site.record('n', 1)", "both `count` and `record`"),
        ("site.save({1, 2})", "cannot save"),
        ("site.partners = 'b'", "pass a list of names"),
        ("site.send('b', 'text')", "an instance of a dataclass"),
        ("site.send('b', Ping('x'))", r"got `str` - at `Ping\.size`"),
        (
            "site.send('b', Ping(1, [Inner(len)]))",
            r"cannot be encoded: .* in Ping\.more\[0\]\.what",
        ),
        ("site.send('b', Ping(2**70))", r"the int in Ping\.size"),
    ],
)
def test_an_impossible_call_names_its_line(run, mine, deed, message):
    with pytest.raises(peergrid.RunError, match=rf"^mine.py:Mine .*{message}.*line \d+, in act"):
        run(SITES, mine(KEEP, "metrics = {'n': ''}", at("a", 10, deed), top=PING))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def place(s, job): s.site.keep(job); s.site.keep(job)", "a/1, awarded a job that is"),
        ("def choose(s, job, bids): s.site.keep(job); return bids[0]", "a/2, placed the job, and"),
        ("def bid(s, job, bid): return 5", "a/2, bid 5: return its own bid"),
        ("def bid(s, job, bid): return replace(bid, wait=-1)", "a/2, bid -1 for wait"),
        (at("a", 1, "site.send('b', Ping(1))"), "sent ping from a .* no method marked"),
        (at("a", 1, "site.after(0, self.act)"), "keeps a busy for ever"),
    ],
)
def test_other_mistakes_get_a_clear_error(run, mine, monkeypatch, body, message):
    monkeypatch.setattr("peergrid.policies.protocols.own.handles.MOST_AT_AN_INSTANT", 100)
    with pytest.raises(peergrid.RunError, match=message):
        run(SITES, mine(body, top=PING))


def test_a_message_that_cannot_be_encoded_fails_alike_on_every_engine(cluster, scenario, mine):
    tell = "def __init__(self):\n    if self.site.name == 'a': self.site.tell('b', {'k': [1, len]})"
    own, errors = scenario(SITES, mine(tell, base="Policy")), set()
    for engine in ("inline", "ray", "realtime"):
        with pytest.raises(peergrid.RunError, match=r"News\.news\['k'\]\[1\]") as error:
            peergrid.run(own, engine=engine, actors=1)
        errors.add(str(error.value))
    assert len(errors) == 1


VANDAL = """
metrics = {'refused': 'calls'}
patience = 3600
def __init__(self):
    self.jobs = []
    self.site.after(60, self.tick)
def tick(self):
    self.anything()
    self.site.after(self.site.random.uniform(0, 600), self.tick)
def anything(self, *jobs):
    site, random = self.site, self.site.random
    self.jobs = [*self.jobs, *jobs, *site.waiting[:2], *site.running][-20:]
    for _ in range(random.randrange(4) if self.jobs else 0):
        job, other = random.choice([*self.jobs, *jobs * 20]), random.choice(site.sites)
        try:
            random.choice([
                lambda: site.award(job, other), lambda: site.keep(job), lambda: site.ask(job),
                lambda: site.give(job, other), lambda: site.recall(job), lambda: site.steal(other),
                lambda: site.ask(job, []), lambda: random.random() < 0.1 and site.reject(job),
                lambda: setattr(site, 'partners', [other]),
            ])()
        except ValueError:
            site.count('refused')
def place(self, job): self.anything(job)
def returned(self, job, site): self.anything(job)
def ended(self, job, outcome): self.anything(job)
def load_changed(self): self.anything()
def choose(self, job, bids):
    self.anything(job)
    return self.site.random.choice([None, *bids]) if job in self.site.unplaced else None
def spare(self, thief, jobs):
    self.anything()
    return self.site.random.choice(jobs)
def bid(self, job, bid):
    self.anything(job)
    return self.site.random.choice([None, bid, replace(bid, wait=0)])
"""


@pytest.mark.parametrize("seed", range(20))
def test_a_protocol_that_acts_at_random_breaks_no_guarantee(mine, seed):
    setup = set_up(revise(chaos_scenario(seed), mine(VANDAL)))
    outcome = run_inline(replace(setup.plan, validates=True), recorder := Recorder(setup))
    history = recorder.history(outcome.end)
    assert audit(history) == []
    assert len(history.select(Concluded)) == len(setup.jobs)


def test_it_acts_the_same_on_any_number_of_hosts(mine):
    scenario = revise(chaos_scenario(4), mine(VANDAL))
    assert history_on(scenario, 1) == history_on(scenario, 3)


_EVENINGS = {"at": "18h", "duration": "12h", "every": "1d"}
_REFUSALS = {
    "size": {"nodes": 1},
    "share_periods": {
        "sla": "fixed",
        "shares": "atlas=50",
        "share_periods": [{**_EVENINGS, "shares": "atlas=100"}],
    },
    "owners": {
        "scheduler": {
            "reservations": [{"at": "0h", "duration": "1h", "every": "1d"}],
            "owners": {"at": "1h", "duration": "8h"},
        }
    },
    "reservations": {"scheduler": {"reservations": [_EVENINGS]}},
    "queues": {"scheduler": {"queues": [{"name": "short", "max_time": "1h"}]}},
    "requirements": {"requirements": "job.cpus == 1"},
}


@pytest.mark.parametrize("home", ["strict", "open"])
@pytest.mark.parametrize("reason", _REFUSALS)
def test_can_run_knows_every_reason_to_refuse_a_job(run, mine, reason, home):
    first_that_can = """
    def place(self, job):
        self.site.award(job, next(s for s in self.site.sites if self.site.can_run(job, s)))
    """
    sites = {"strict": {"nodes": 4} | _REFUSALS[reason], "open": {"nodes": 4}}
    sites[home]["jobs"] = [job(0, 20 * 3600, 2)]
    result = run(sites, mine(first_that_can))
    assert column(result, "site") == ["open"]
    assert column(result, "start")[0] < 1


def test_a_thief_is_offered_no_job_that_its_calendar_shuts_out(run, mine):
    sites = {
        "a": {"nodes": 2, "jobs": [job(0, 1000, 2), job(1, 20 * 3600, 2), job(2, 10, 2)]},
        "b": {"nodes": 4} | _REFUSALS["share_periods"],
    }
    result = run(sites, mine(KEEP, at("b", 10, "site.steal('a')")))
    assert column(result, "site") == ["a", "a", "b"]


@pytest.mark.parametrize("partners", ["graph", "directory"])
@pytest.mark.parametrize(("kind", "when"), [("leave", 5), ("join", 500)])
def test_a_site_that_is_out_of_the_grid_is_in_no_list(run, mine, partners, kind, when):
    look = """
    def place(self, job):
        site = self.site
        assert (site.sites, site.partners, site.some_partners()) == (["a", "c"], ["c"], ["c"])
        assert [site.can_run(job, name) for name in "abc"] == [True, False, True]
        site.partners = ["b", "c"]
        assert site.partners == ["c"]
        site.award(job, site.sites[1])
    """
    sites = SITES | {"a": {"nodes": 1, "jobs": [(100, 1, 1)]}}
    changes = {"grid.partners": partners, "fault": [{"kind": kind, "site": "b", "at": when}]}
    assert column(run(sites, mine(look) | changes), "site") == ["c"]
