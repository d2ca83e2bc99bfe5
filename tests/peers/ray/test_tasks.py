"""What `map_tasks` asks of a cluster. tests/cluster/ tries it on a real autoscaler."""

from collections import Counter
from contextlib import closing

from tests.helpers import eventually


def slots():
    import ray

    states = (group["state"] for group in ray.util.placement_group_table().values())
    return Counter(state for state in states if state != "REMOVED")


def test_all_the_calls_are_demand_until_they_end_but_few_are_made_at_once(cluster):
    from peergrid.peers.ray.tasks import map_tasks

    made = []
    values = map_tasks(lambda n: n, (made.append(n) or (n, (n,)) for n in range(20)), 20)
    with closing(values):
        next(values)
        assert len(made) <= 2
        eventually(lambda: slots() == {"CREATED": 2, "PENDING": 18})
    assert not slots()


def test_there_may_be_fewer_calls_than_were_counted(cluster):
    from peergrid.peers.ray.tasks import map_tasks

    values = dict(map_tasks(lambda n: 6 // n, ((n, (n,)) for n in range(4)), 9))
    assert (type(values.pop(0)), values, slots()) == (ZeroDivisionError, {1: 6, 2: 3, 3: 2}, {})
