"""Which variants of a sweep are ranked, and when a lead counts as clear."""

import numpy as np
import pytest

from peergrid.scenarios.results.intervals import Estimate
from peergrid.scenarios.results.rivals import Rivals, about_intervals, answer, findings


def rivals(keys, waits, jobs=lambda values, seed: seed, **columns):
    rows = [
        dict(zip(keys, values.split(), strict=True))
        | {"seed": seed, "mean_wait": wait, "workload_digest": jobs(values, seed)}
        | {name: column[values][seed] for name, column in columns.items()}
        for values, own in waits.items()
        for seed, wait in enumerate(own)
    ]
    return Rivals(rows, keys)


def test_pairs_show_a_difference_that_the_spread_of_means_hides():
    sweep = rivals(["grid.policy"], {"pool": [10, 99, 50], "local": [20, 110, 59]})
    (pair,) = sweep.pairs()
    assert (pair.against, pair.change.show(), pair.verdict) == ("local", "-10.0 ± 2.5", "clear")
    assert answer(sweep)[1] == "The lead over local is clear: 10 s ± 2.48 s, compared seed by seed."


def test_a_lead_that_the_whole_runs_do_not_share_is_not_clear():
    waits = {"pool": [10, 99, 50], "local": [20, 110, 59]}
    whole = waits | {"pool": [10, 300, 50]}
    (pair,) = rivals(["grid.policy"], waits, whole_run_mean_wait=whole).pairs()
    assert pair.verdict == "could be chance"


def test_a_lead_on_one_log_is_tested_only_if_the_seeds_make_a_difference():
    def lead(waits):
        return answer(rivals(["grid.policy"], {"local": [50] * 3, "pool": waits}, lambda *_: "w"))[
            1
        ]

    assert lead([11, 11, 11]) == "The lead over local is untested: 39 s."
    assert lead([10, 11, 12]).startswith("The lead over local is clear for these jobs: 39 s ± ")
    assert lead([1, 11, 70]).startswith("The lead over local could be chance")
    sweep = rivals(["grid.policy"], {"local": [50] * 3, "pool": [10, 11, 12]}, lambda *_: "w")
    assert "intervals cover chance in faults" in about_intervals(sweep)


@pytest.mark.parametrize(
    ("lost", "verdict"),
    [
        ([0.001, 0.002, 0.001], "loses more jobs"),
        ([0, 0, 0.6], "loses more jobs"),
        ([0, 0.001, 0], "clear"),
    ],
)
def test_a_variant_cannot_win_by_losing_jobs(lost, verdict):
    waits = {"local": [50, 60, 70], "pool": [10, 21, 30]}
    sweep = rivals(["grid.policy"], waits, lost_share={"local": [0] * 3, "pool": lost})
    first, second, *_ = findings(sweep)
    assert first.startswith("grid.policy = pool lost")
    assert sweep.pairs()[0].verdict == verdict
    assert f"grid.policy = {'pool' if verdict == 'clear' else 'local'}" in second


def test_a_lead_in_every_one_of_six_seeds_is_clear_whatever_its_size():
    def lead(seeds):
        waits = {"local": [900, *[20] * (seeds - 1)], "pool": [10] * seeds}
        return answer(rivals(["grid.policy"], waits))[1]

    assert "could be chance" in lead(5)
    assert ("is clear" in lead(6), lead(6).endswith("leads in all 6 seeds.")) == (True, True)


def test_intervals_of_windows_allow_for_a_backlog_that_lasts():
    series = np.random.default_rng(1).normal(size=(400, 60))
    for at in range(1, 60):
        series[:, at] += 0.6 * series[:, at - 1]

    def coverage(weights):
        ends = (Estimate.of(one[-20:], -np.inf, weights=weights).interval for one in series)
        return np.mean([low < 0 < high for low, high in ends])

    assert coverage(None) < 0.75
    assert coverage([1] * 20) > 0.88


def test_policies_are_ranked_within_each_setting():
    waits = {"1 local": [9, 8], "1 pool": [1, 2], "2 local": [30, 40], "2 pool": [50, 70]}
    lines = answer(rivals(["grid.threshold", "grid.policy"], waits))
    assert lines[0] == "No grid.policy has the least wait for every grid.threshold."
    assert lines[2].startswith("With grid.threshold = 2: Jobs wait least with grid.policy = local")


def test_loads_workloads_and_engines_are_not_ranked():
    waits = {"1": [1, 2], "2": [30, 40]}
    for sweep in (
        rivals(["workload.data_per_cpu_second"], waits),
        rivals(["site.a.nodes"], waits, lambda values, seed: (values, seed)),
        rivals(["actors"], waits),
    ):
        assert ("not ranked" in answer(sweep)[0], sweep.pairs()) == (True, [])


def test_ties_and_failed_runs_make_no_winner():
    same = rivals(["grid.fanout"], {"1": [4, 6], "2": [4, 6]})
    assert answer(same) == ["grid.fanout makes no difference to the mean wait of 5 s."]
    hard_seed_failed = rivals(["grid.policy"], {"local": [5, 100], "pool": [9, None]})
    assert "grid.policy = local" in answer(hard_seed_failed)[0]
