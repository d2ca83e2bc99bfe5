"""Learn where to send jobs, from rewards alone: python examples/learner.py [SCENARIO]

A site's score is a weighted sum of its bid's features, and the highest score gets the job. The
weights start at zero. The cross-entropy method tries many, and moves towards those that did best.
"""

import sys

import numpy as np

import peergrid.gym

TEST_SEEDS = range(1000, 1020)  # Training uses other seeds, which count up from 0.


def play(env, act, seed):
    """The hours that all the jobs of one run wait."""
    observation, _ = env.reset(seed=seed)
    hours, is_over = 0.0, False
    while not is_over:
        observation, reward, is_over, _, _ = env.step(act(observation))
        hours -= reward
    return hours


def by_score(weights):
    def act(observation):
        bidders = np.flatnonzero(observation["action_mask"])
        return bidders[np.argmax(observation["bids"][bidders] @ weights)]

    return act


def at_random(random):
    return lambda observation: random.choice(np.flatnonzero(observation["action_mask"]))


def train(env, random, rounds, tries):
    mean, spread = np.zeros(len(peergrid.gym.BID_FEATURES)), 1.0
    # Within a round, all the weights meet the same jobs, so that luck counts for less.
    for seed in range(rounds):
        tried = random.normal(mean, spread, (tries, len(mean)))
        hours = [play(env, by_score(weights), seed) for weights in tried]
        best = tried[np.argsort(hours)[: tries // 4]]
        mean, spread = best.mean(axis=0), best.std(axis=0) + 0.1
    return mean


def compare(scenario, rounds=8, tries=16, seeds=TEST_SEEDS):
    """For each way to choose, the hours waited under each of the seeds."""
    env, random = peergrid.gym.SiteChoiceEnv(scenario), np.random.default_rng(0)
    ways = {
        "random": at_random(random),
        "learned": by_score(train(env, random, rounds, tries)),
        "protocol": lambda observation: None,
    }
    return {name: np.array([play(env, act, seed) for seed in seeds]) for name, act in ways.items()}


if __name__ == "__main__":
    results = compare(sys.argv[1] if len(sys.argv) > 1 else "demo")
    for name, hours in results.items():
        line = f"{name:9}{hours.mean():8.1f} hours of waiting a run"
        if name != "random":
            wins = sum(hours < results["random"])
            line += f" less than at random under {wins} of {len(hours)} seeds"
        print(line)
