import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import peergrid

pytestmark = pytest.mark.filterwarnings("error")
LEARNER = Path(__file__).parents[3] / "examples/learner.py"


@pytest.fixture
def grid(scenario):
    loads = {"a": 1.5, "b": 1.0, "c": 0.2}
    model = {"model": "lublin", "duration": "6h"}
    return scenario({n: {"nodes": 16, "workload": model | {"load": x}} for n, x in loads.items()})


def test_gymnasiums_checker_has_no_complaint(grid):
    check_env(peergrid.gym.SiteChoiceEnv(grid))
    env = gymnasium.make("peergrid/SiteChoice-v0", scenario=grid)
    observation, info = env.reset(seed=1)
    assert env.step(env.action_space.sample(info["action_mask"]))[0] in env.observation_space
    assert observation in env.observation_space


def test_rewards_add_up_to_the_waits_of_the_seeds_run(grid):
    env, rewards = peergrid.gym.SiteChoiceEnv(grid), []
    env.reset(seed=7)
    while not env.simulation.is_over:
        rewards.append(env.step(None)[1])
    jobs = peergrid.run(grid, engine="inline", seed=7).jobs
    assert env.simulation.finish().jobs.equals(jobs)
    assert -3600 * sum(rewards) == pytest.approx((jobs["start"] - jobs["submit"]).sum())


def test_resets_follow_from_the_first_seed_and_differ(grid):
    env = peergrid.gym.SiteChoiceEnv(grid)
    first, again = ([env.reset(seed=s)[1]["time"] for s in (3, None, None)] for _ in range(2))
    assert (first, len(set(first))) == (again, 3)


@pytest.mark.parametrize(("action", "site"), [(2, "c"), (1, "a")])
def test_a_site_that_did_not_bid_is_masked_and_stands_for_home(action, site, scenario):
    home = {"nodes": 2, "jobs": [(0, 1000, 2), (10, 70, 2)]}
    env = peergrid.gym.SiteChoiceEnv(scenario({"a": home, "b": {"nodes": 1}, "c": {"nodes": 4}}))
    observation, _ = env.reset()
    assert observation["action_mask"].tolist() == [1, 0, 1]
    assert np.expm1(observation["bids"][:, :2]).round().tolist() == [[1, 990], [0, 0], [0, 0]]
    with pytest.raises(peergrid.InputError, match="from 0 to 2"):
        env.step(3)
    assert env.step(action)[2:4] == (True, False)
    assert env.simulation.finish().jobs["site"][1] == site


@pytest.mark.parametrize("policy", ["local", "central", "ideal"])
def test_a_policy_without_choices_is_refused(policy):
    with pytest.raises(peergrid.InputError, match="no home chooses"):
        peergrid.gym.SiteChoiceEnv(peergrid.load("demo", set={"grid.policy": policy}))


def test_without_gymnasium_the_import_says_what_to_install():
    code = "import sys; sys.modules['gymnasium'] = None; import peergrid.gym"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stderr.endswith("peergrid.gym needs Gymnasium: pip install 'peergrid[rl]'\n")


def test_the_learner_beats_random_choice_on_new_seeds(grid):
    hours = runpy.run_path(str(LEARNER))["compare"](grid, rounds=3, tries=12, seeds=range(50, 56))
    assert hours["learned"].sum() < 0.8 * hours["random"].sum()
