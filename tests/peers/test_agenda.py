from hypothesis import given
from hypothesis import strategies as st

from peergrid.peers.host.agenda import PAGE, TIMER, Agenda
from peergrid.policies.timebase import NEVER

DELAYS = st.sampled_from([0, 1, PAGE - 1, PAGE, PAGE + 1, 7 * PAGE])


@given(st.lists(st.tuples(DELAYS, DELAYS, st.booleans()), max_size=30))
def test_events_run_in_order_across_pages(events):
    """Each event that is not cancelled sets one more."""
    agenda, ran, expected = Agenda(), [], []

    def first(now, sender, delay):
        ran.append(now)
        agenda.add(now + delay, TIMER, sender, 1, lambda now, *_: ran.append(now), None)

    for sender, (time, delay, is_cancelled) in enumerate(events):
        item = agenda.add(time, TIMER, sender, 0, first, delay)
        assert agenda.next_time <= time  # looking ahead must not hide what is added later
        if is_cancelled:
            agenda.cancel(item)
        else:
            expected += [time, time + delay]
    agenda.until = NEVER
    agenda.run(1000)
    assert (ran, agenda.next_time) == (sorted(expected), NEVER)
