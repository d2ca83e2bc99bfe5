import pytest

import peergrid
from tests.helpers import column

SJF = {"scheduler.order": "sjf"}


@pytest.mark.parametrize("backfill", ["none", "easy"])
def test_ageing_ends_the_starving_of_a_long_job(run, backfill):
    jobs = [(0, 100, 1), (1, 500, 1), *((50 + 100 * n, 100, 1) for n in range(20))]
    rules = SJF | {"scheduler.backfill": backfill}

    def start(more):
        return column(run({"a": {"nodes": 1, "jobs": jobs}}, rules | more), "start")[1]

    assert (start({}), start({"scheduler.ageing": 450})) == (2100, 500)


def test_aged_jobs_go_oldest_first(run):
    jobs = [(0, 1000, 1), (1, 300, 1), (2, 200, 1), (990, 10, 1)]
    result = run({"a": {"nodes": 1, "jobs": jobs}}, SJF | {"scheduler.ageing": 600})
    assert column(result, "start") == [0, 1000, 1300, 1500]


def starts(tmp_path, rows, nodes, predict):
    log = tmp_path / "log.csv"
    log.write_text("submit,runtime,cpus,estimate,user\n" + "\n".join(rows))
    settings = SJF | {"scheduler.predict": predict, "site.log.nodes": nodes}
    return column(peergrid.run(peergrid.load(log, set=settings), engine="inline"), "start")


def test_a_users_recent_jobs_decide_the_order(tmp_path):
    rows = ["0,10,1,9000,ann", "20,100,1,100,bo", "30,500,1,500,bo", "40,10,1,9000,ann"]
    assert starts(tmp_path, rows, 1, predict=False) == [0, 20, 120, 620]
    assert starts(tmp_path, rows, 1, predict=True) == [0, 20, 130, 120]


def test_a_prediction_lets_no_job_delay_the_head(tmp_path):
    """Ann's second job is guessed to fit before the wide one can start, but may not."""
    rows = ["0,50,1,9000,ann", "60,100,1,100,bo", "70,20,2,20,cy", "80,9000,1,9000,ann"]
    assert starts(tmp_path, rows, 2, predict=True) == [0, 60, 160, 180]
