from peergrid.scenarios.results.ranking import about_intervals, answer
from peergrid.scenarios.results.rivals import Rivals


def rivals(keys, waits, jobs=lambda values, seed: seed, **columns):
    rows = [
        dict(zip(keys, values.split(), strict=True))
        | {"seed": seed, "common_mean_wait": wait, "workload_digest": jobs(values, seed)}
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


def test_chance_in_a_policy_makes_no_lead_on_one_log_clear():
    sweep = rivals(["grid.policy"], {"local": [50] * 3, "pool": [10, 11, 12]}, lambda *_: "log")
    assert answer(sweep)[1] == "The lead over local is untested: 39 s."
    assert "intervals cover only chance in ties" in about_intervals(sweep)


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
