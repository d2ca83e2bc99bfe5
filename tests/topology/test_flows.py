import pytest
from hypothesis import given
from hypothesis import strategies as st

from peergrid.topology.flows import Flows

A, B, C = ((0, 1), 10.0), ((1, 2), 4.0), ((2, 3), 7.0)


def ends(*transfers):
    """Each is (start, route, size). Returns their ends, in seconds."""
    flows, ended = Flows(), {}

    def finish_until(time):
        while (end := flows.next_end) is not None and end <= time:
            ended.update(dict.fromkeys(flows.finish(end), end / 1e6))

    for key, (start, route, size) in sorted(enumerate(transfers), key=lambda pair: pair[1][0]):
        finish_until(start * 10**6)
        flows.start(start * 10**6, key, route, size)
    finish_until(float("inf"))
    return [ended[key] for key in range(len(transfers))]


def test_two_equal_transfers_take_twice_as_long_as_one():
    assert ends((0, (A,), 100)) == [10]
    assert ends((0, (A,), 100), (0, (A,), 100)) == [20, 20]


def test_rates_change_as_flows_come_and_go():
    assert ends((0, (A,), 100), (5, (A,), 10)) == [11, 7]


def test_what_a_throttled_flow_cannot_use_goes_to_the_others():
    assert ends((0, (A, B), 40), (0, (A,), 60)) == [10, 10]


def test_a_dropped_flow_frees_its_share():
    flows = Flows()
    flows.start(0, "dropped", (A,), 10)
    flows.start(0, "kept", (A,), 100)
    flows.drop(10**6, "dropped")
    assert flows.next_end == 10.5e6
    assert flows.finish(flows.next_end) == ["kept"]


def test_thousands_of_flows_share_one_link():
    sizes = range(1, 5001)
    assert max(ends(*((0, (A,), size) for size in sizes))) == pytest.approx(sum(sizes) / 10)


def plain_ends(transfers):
    """Raises all rates together until links fill, afresh at every event."""
    left, now, ended = {k: float(t[2]) for k, t in enumerate(transfers)}, 0.0, {}
    while left:
        rates = {k: 0.0 for k in left if transfers[k][0] <= now + 1e-9}
        growing = set(rates)
        while growing:
            room = {}
            for link in (A, B, C):
                users = [k for k in rates if link in transfers[k][1]]
                if sharers := growing.intersection(users):
                    room[link] = (link[1] - sum(rates[k] for k in users)) / len(sharers)
            tightest = min(room, key=room.get)
            for k in growing:
                rates[k] += room[tightest]
            growing = {k for k in growing if tightest not in transfers[k][1]}
        step = min(left[k] / rates[k] if k in rates else transfers[k][0] - now for k in left)
        now += step
        for k in rates:
            left[k] -= rates[k] * step
            if left[k] < 1e-9:
                ended[k] = now
                del left[k]
    return [ended[k] for k in range(len(transfers))]


routes = st.sampled_from([(A,), (B,), (C,), (A, B), (B, C), (A, B, C)])


@given(st.lists(st.tuples(st.integers(0, 20), routes, st.integers(1, 99)), min_size=1, max_size=12))
def test_ends_match_a_plain_max_min_calculation(transfers):
    assert ends(*transfers) == pytest.approx(plain_ends(transfers), abs=1e-3)
