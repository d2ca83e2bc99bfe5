"""The choice of site as a Gymnasium environment. docs/extend/stepping.md defines all its numbers.

The agent sees what a home sees: the job and the bids. Rewards are waits that are already over.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.log import Reader
from peergrid.scenarios.setup.setup import Setup, set_up
from peergrid.scenarios.spec.loading import load, revise
from peergrid.scenarios.spec.schema import Scenario
from .simulation import Simulation

ID = "peergrid/SiteChoice-v0"
JOB_FEATURES = ("cpus", "gpus", "estimate", "age", "input")
BID_FEATURES = ("is_home", "wait", "response", "transfer", "utilization", "cpus", "speed", "price")
LARGEST = 50.0  # of any feature, each of which is log(1 + value)
SECONDS_PER_REWARD = 3600
SETUPS_KEPT = 8

Observation = Any  # a dict of arrays, which Gymnasium's types cannot say
Info = dict[str, Any]


class SiteChoiceEnv(gymnasium.Env[Observation, Any]):
    """An episode is a run, a step is a decision, and an action is a place in `sites`."""

    simulation: Simulation  # of the episode

    def __init__(
        self, scenario: Scenario | str | os.PathLike[str] = "demo", render_mode: None = None
    ) -> None:
        self.spec = replace(gymnasium.spec(ID), kwargs={"scenario": scenario})
        base = scenario if isinstance(scenario, Scenario) else load(scenario)
        self._setup_for = lru_cache(SETUPS_KEPT)(partial(_seeded, base, cache(read_log)))
        grid = self._setup_for(base.seed).plan.grid
        if len(grid.sites) < 2 or not grid.protocol.shares_jobs or grid.protocol.uses_selector:
            raise InputError(
                f"{base.source}: no home chooses among bids here: that takes two sites or more, "
                "and a grid.policy such as sender"
            )
        self.sites = tuple(site.name for site in grid.sites)
        self._places = {name: place for place, name in enumerate(self.sites)}
        self.action_space = spaces.Discrete(len(self.sites))
        self.observation_space = spaces.Dict(
            job=spaces.Box(0, LARGEST, (len(JOB_FEATURES),)),
            bids=spaces.Box(0, LARGEST, (len(self.sites), len(BID_FEATURES))),
            action_mask=spaces.MultiBinary(len(self.sites)),
        )
        self._charged = 0.0

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """A `seed` is the scenario's. Without one, it is drawn from the last that was given."""
        super().reset(seed=seed)
        drawn = int(self.np_random.integers(2**63)) if seed is None else seed
        self.simulation, self._charged = Simulation(self._setup_for(drawn)), 0.0
        self.simulation.next_decision()
        return self._observe()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        """None leaves the choice to the protocol. A masked site stands for the first bidder."""
        if not (action is None or self.action_space.contains(action)):
            raise InputError(f"action {action!r}: should be from 0 to {len(self.sites) - 1}")
        simulation = self.simulation
        if action is not None and (decision := simulation.decision):
            site = self.sites[int(action)]
            simulation.choose(next((b for b in decision.bids if b.site == site), decision.bids[0]))
        simulation.next_decision()
        waited, self._charged = simulation.total_wait - self._charged, simulation.total_wait
        observation, info = self._observe()
        return observation, -waited / SECONDS_PER_REWARD, simulation.is_over, False, info

    def action_masks(self) -> NDArray[np.bool_]:
        """The sites that have bid. Once the run is over, all, so that samplers have a choice."""
        decision = self.simulation.decision
        mask = np.full(len(self.sites), decision is None)
        mask[[self._places[bid.site] for bid in decision.bids] if decision else []] = True
        return mask

    def _observe(self) -> tuple[Observation, Info]:
        of_job, of_bids = (
            np.zeros(len(JOB_FEATURES)),
            np.zeros((len(self.sites), len(BID_FEATURES))),
        )
        if decision := self.simulation.decision:
            job = decision.job
            of_job[:] = job.cpus, job.gpus, job.estimate, decision.time - job.submit, job.input
            for bid in decision.bids:
                stated = (getattr(bid, name) for name in BID_FEATURES[1:])
                of_bids[self._places[bid.site]] = bid.site == job.home, *stated
        mask = self.action_masks().astype(np.int8)
        observation = {"job": _scaled(of_job), "bids": _scaled(of_bids), "action_mask": mask}
        return observation, {"action_mask": mask.copy(), "time": self.simulation.now}


def _seeded(scenario: Scenario, read: Reader, seed: int) -> Setup:
    return set_up(revise(scenario, {"seed": seed}), read)


def _scaled(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.minimum(np.log1p(np.maximum(values, 0)), LARGEST), np.float32)
