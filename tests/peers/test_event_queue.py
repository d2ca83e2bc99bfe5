from hypothesis import given
from hypothesis import strategies as st

from peergrid.peers.event_queue import PAGE, TIMER, EventQueue
from peergrid.policies.model.timebase import NEVER

DELAYS = st.sampled_from([0, 1, PAGE - 1, PAGE, PAGE + 1, 7 * PAGE])


@given(st.lists(st.tuples(DELAYS, DELAYS, st.booleans()), max_size=30))
def test_events_run_in_order_across_pages(drawn):
    """Each event that is not cancelled sets one more."""
    events, ran, expected = EventQueue(), [], []

    def first(now, sender, delay):
        ran.append(now)
        events.add(now + delay, TIMER, sender, 1, lambda now, *_: ran.append(now), None)

    for sender, (time, delay, is_cancelled) in enumerate(drawn):
        item = events.add(time, TIMER, sender, 0, first, delay)
        assert events.next_time <= time  # looking ahead must not hide what is added later
        if is_cancelled:
            events.cancel(item)
        else:
            expected += [time, time + delay]
    events.until = NEVER
    events.run(1000)
    assert (ran, events.next_time) == (sorted(expected), NEVER)
