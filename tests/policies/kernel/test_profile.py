from hypothesis import given
from hypothesis import strategies as st

from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.timebase import NEVER

SLOTS = 6
jobs = st.tuples(st.integers(1, SLOTS), st.integers(1, 8), st.integers(0, 10))


def place(profile, width, duration, not_before):
    start = profile.earliest(width, duration, not_before)
    profile.add(start, start + duration, -width)
    return start


@given(st.lists(jobs, max_size=20))
def test_placing_matches_a_search_of_every_instant(requests):
    profile, free = Profile([0, NEVER], [SLOTS]), [SLOTS] * 200
    for width, duration, not_before in requests:
        start = next(t for t in range(not_before, 200) if min(free[t : t + duration]) >= width)
        assert place(profile, width, duration, not_before) == start
        free[start : start + duration] = [f - width for f in free[start : start + duration]]
    assert [profile.free_at(time) for time in range(200)] == free


@given(st.lists(jobs, min_size=1, max_size=12), st.data())
def test_moving_a_reservation_is_like_giving_it_back_and_asking_again(requests, data):
    profile = Profile([0, NEVER], [SLOTS])
    placed = [(w, d, place(profile, w, d, not_before)) for w, d, not_before in requests]
    width, duration, start = data.draw(st.sampled_from(placed))
    moved = profile.earliest(width, duration, 0, held_from=start)
    profile.add(start, start + duration, width)
    assert moved == profile.earliest(width, duration, 0)


def test_giving_everything_back_leaves_one_step():
    profile = Profile([0, 5, 9, NEVER], [1, 4, 6])
    profile.add(0, 5, 3)
    profile.add(0, 9, 2)
    assert profile.free == [6]
