"""The agreements, prices and planning that a chaos seed draws."""

from random import Random

from peergrid.policies.model.shares.division import SLAS
from peergrid.policies.protocols.mapping.market import STRATEGIES
from peergrid.policies.protocols.mapping.search import MAPPINGS
from peergrid.scenarios.spec.overrides import Document
from .batch import some_of

_ACCOUNTS = ["a/x", "a/y", "b", "c"]


def add_agreements(random: Random, scenario: Document) -> None:
    pick, grid = random.choice, scenario["grid"]
    scenario["vo"] = {"a": {"shares": pick(["x=50, y=50", "x=80-"]), "disk_shares": "x=70"}}
    grid |= {"strategy": pick(list(STRATEGIES)), "brokers": pick([1, 2, 3]), "steps": 40}
    planning = {"mapping": pick(MAPPINGS), "batch": 30, "reschedule": 120, "move_cost": 10}
    grid |= some_of(random, 0.3, planning) | {"coallocate": random.random() < 0.6}
    for site in scenario["site"]:
        site |= _site_terms(random)
        if "reschedule" in grid and random.random() < 0.5:
            site["scheduler"]["sharing"] = "gang"
        if workload := site.get("workload"):
            workload |= _job_terms(random, workload["model"])


def _site_terms(random: Random) -> Document:
    pick = random.choice
    terms: Document = {"price": pick([0, 0.1, 1, 3])}
    if random.random() < 0.6:
        period = {"at": 60 * random.randrange(30), "duration": 1500, "shares": "a=100, b=25"}
        period |= some_of(random, 0.6, {"every": 3600})
        terms |= {"sla": pick(SLAS), "shares": pick(["a=50, b=50", "a=40, b=80", "a=25+, b=50-"])}
        terms |= {"epoch": pick([1800, 7200])} | some_of(random, 0.3, {"share_periods": [period]})
    if random.random() < 0.3:
        terms |= {"disk": pick([1e7, 1e9]), "disk_shares": pick(["a=50", "a=70, b=70, c=10+"])}
    others = {"lend": pick([0.5, {"s0": 0.25, "*": 0.75}]), "bandwidth_shares": "a=30, b=50"}
    return terms | some_of(random, 0.25, others)


def _job_terms(random: Random, model: str) -> Document:
    pick = random.choice
    terms = {"vos": random.sample(_ACCOUNTS, 2)} | some_of(random, 0.4, {"disk": pick([1e6, 3e6])})
    if model == "lublin":
        return terms | some_of(random, 0.4, {"nodes": pick([12, 24])})
    request = {"deadline": pick([3000, 9000]), "budget": pick([3000, 50_000]), "cpus": 10}
    return terms | some_of(random, 0.4, request)
