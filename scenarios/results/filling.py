"""The loop of the audit that takes and frees each job's nodes in turn.

It is compiled, as a log of a large machine has millions of such records. It shares no code with
the scheduler, whose work it checks.
"""

from collections.abc import Sequence


def past_room(
    firsts: Sequence[int],
    lasts: Sequence[int],
    signs: Sequence[int],
    places: Sequence[int],
    amounts: Sequence[int],
    room: memoryview,
) -> list[int]:
    """The numbers of the steps that took more of a place than it had room for.

    A step takes, or with a sign of -1 frees, the `amounts` of the `places` from its first row to
    its last. A place that `room` does not have has none.
    """
    found = []
    for step in range(len(signs)):
        is_past = False
        for row in range(firsts[step], lasts[step] + 1):
            place = places[row]
            if 0 <= place < len(room):
                room[place] -= signs[step] * amounts[row]
                is_past |= room[place] < 0 < amounts[row]
            else:
                is_past |= amounts[row] > 0
        if is_past and signs[step] > 0:
            found.append(step)
    return found
