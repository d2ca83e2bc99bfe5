"""The audit's inner loop, which takes and frees each job's nodes in order of time.

It is compiled, as a log of a large machine has millions of such records. It shares no code with
the scheduler, whose work it checks.
"""

from collections.abc import Sequence


def overfilling_steps(
    firsts: Sequence[int],
    lasts: Sequence[int],
    signs: Sequence[int],
    places: Sequence[int],
    amounts: Sequence[int],
    room: memoryview,
) -> list[int]:
    """Return the numbers of the steps that took more of a place than it had room for.

    A place is a node, or a pool on a node. Each step covers the rows from its first to its last.
    With a sign of 1 it takes the `amounts` of those rows' `places`, and with -1 it frees them.
    `room` holds what is free at each place. A place that it does not list has no room at all.
    """
    found = []
    for step in range(len(signs)):
        is_over = False
        for row in range(firsts[step], lasts[step] + 1):
            place = places[row]
            if 0 <= place < len(room):
                room[place] -= signs[step] * amounts[row]
                is_over |= room[place] < 0 < amounts[row]
            else:
                is_over |= amounts[row] > 0
        if is_over and signs[step] > 0:
            found.append(step)
    return found
