import tomllib

import pytest

from peergrid.policies.model import matching
from peergrid.policies.model.job import Job
from peergrid.policies.model.resources import Request
from peergrid.scenarios.spec.loading import as_toml, check
from tests.helpers import SHARING, column, job

SITE = {"os": "linux", "gpus": 2.0, "keys": 1.0}
JOB = Job(0, 0, 0, request=Request(4), estimate=60_000_000)


@pytest.mark.parametrize(
    ("requirements", "matches"),
    [
        ("site.os == 'linux' and site.gpus * 2 >= job.cpus", True),
        ("site.os in ['bsd', 'linux'] and job.estimate <= 60", True),
        ("site.keys == 1", True),
        ("site.arch == 'arm'", False),
        ("site.arch != 'arm'", False),
        ("not site.arch", False),
        ("site.arch not in ['arm']", False),
        ("not (site.arch == 'arm' or site.gpus > 9)", False),
        ("site.arch == 'arm' or site.gpus", True),
        ("not (site.arch == 'arm' and site.gpus > 9)", True),
        ("site.os > 3", False),
        ("1 / (site.gpus - 2) > 0", False),
        ("site.os * 999999999 == ''", False),
    ],
)
def test_what_is_undefined_does_not_match(requirements, matches):
    assert matching.matches(requirements, JOB, SITE) is matches


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("open('x')", "more than comparisons"),
        ("site.os.upper", "more than comparisons"),
        ("9 ** 9 ** 9", "more than comparisons"),
        ("site.os == linux", "put text in quotes"),
        ("site.a && site.b", "not an expression"),
        ("job.colour == 1", "a job has no colour"),
        ("-" * 900 + "1", "more than comparisons"),
    ],
)
def test_only_comparisons_and_arithmetic_are_read(text, cause):
    with pytest.raises(ValueError, match=cause):
        matching.parse(text)


@pytest.mark.parametrize("policy", SHARING)
def test_both_sides_must_agree(run, policy):
    jobs = [job(0, 10, user=user, requirements="site.gpus >= 2") for user in ("ann", "bo", "cy")]
    sites = {
        "a": {"nodes": 4, "jobs": jobs},
        "b": {"nodes": 4, "attributes": {"gpus": 2}, "requirements": "job.user == 'ann'"},
        "c": {"nodes": 4, "attributes": {"gpus": 10}, "requirements": "job.user == 'bo'"},
    }
    assert column(run(sites, {"grid.policy": policy}), "site") == ["b", "c", None]


@pytest.mark.parametrize("policy", SHARING)
def test_a_job_goes_to_the_site_that_it_ranks_highest(run, policy):
    sites = {
        "a": {"nodes": 1, "jobs": [job(0, 10, rank="site.gpus")]},
        "fast": {"nodes": 1, "speed": 2, "attributes": {"gpus": 2}},
        "rich": {"nodes": 1, "attributes": {"gpus": 10}},
    }
    assert column(run(sites, {"grid.policy": policy}), "site") == ["rich"]


def test_a_site_starts_the_jobs_that_it_ranks_highest(run):
    jobs = [job(0, 10), job(1, 10, user="ann"), job(2, 10, user="bo")]
    result = run({"a": {"nodes": 1, "jobs": jobs, "rank": "job.user == 'bo'"}})
    assert column(result, "start") == [0, 20, 10]


def test_presets_nest_under_keys_and_survive_being_written_out(scenario):
    own = {"nodes": 1, "scheduler": {"preset": "maui", "weights": {"size": 5}}}
    given = scenario({"a": own, "b": {"nodes": 1}}, {"preset": "lsf", "scheduler.slots": 3})
    assert (given.scheduler.order, given.scheduler.slots) == ("fairshare", 3)
    overrides = given.site[0].scheduler.model_dump()
    assert (overrides["order"], "slots" in overrides) == ("priority", False)
    assert (overrides["weights"]["size"], overrides["weights"]["fairshare"]) == (5, 1)
    assert as_toml(check(tomllib.loads(as_toml(given)), "again", {})) == as_toml(given)
