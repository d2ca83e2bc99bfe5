"""Rival writers of one journal, whose calls are lost, unanswered or late."""

from contextlib import suppress
from functools import partial
from random import Random

import pytest

from peergrid.peers.events import Saved
from peergrid.peers.journal import copies
from peergrid.peers.journal.copies import CopyStore, Fenced, NoQuorum, Writer, sole_copy
from peergrid.peers.simulation.journal_copies import MemoryCopyStore

pytestmark = pytest.mark.slow


class Nodes:
    def __init__(self, count, replicas=2, seed=0):
        self.own = [MemoryCopyStore() for _ in range(count)]
        self.kept = [MemoryCopyStore() for _ in range(count)]
        self.own[0].restore(sole_copy("first"), Saved())
        self.replicas, self.random = replicas, Random(seed)
        self.ties, self.late, self.away, self.trouble = [], [], set(), 0.0
        self.started = 0

    def start(self, node):
        self.started += 1
        return Writer(f"w{self.started}", self.own[node], View(self, node), self.replicas)

    def lose(self, node):
        self.away.add(node)
        self.own[node].discard(), self.kept[node].discard()


class View:
    def __init__(self, nodes, here):
        self.all, self.here = nodes, here

    def nodes(self):
        up = [node for node in range(len(self.all.kept)) if node not in self.all.away]
        return [self.here] if self.here in self.all.away else up

    def ask(self, nodes, method, *arguments):
        answers = {}
        for node in set(nodes) & set(self.nodes()):
            call = partial(getattr(self.all.kept[node], method), *arguments)
            if self.all.random.random() >= self.all.trouble:
                answers[node] = call()
            elif self.all.random.random() < 0.5:
                self.all.late.append(call)
            else:
                call()
        return answers

    def ties(self):
        return len(self.all.ties), next(reversed(self.all.ties), None)

    def break_tie(self, count, tie):
        if self.here in self.all.away or count != len(self.all.ties):
            return False
        self.all.ties.append(tie)
        return True


def save(writer, row):
    writer.confirm()
    writer.write(Saved([row]))
    writer.confirm()


def is_linear(seed):
    """Whether each writer that saved something had all that any had saved before."""
    random = Random(seed)
    nodes = Nodes(count := random.randint(2, 5), random.randint(1, 3), seed)
    nodes.trouble = random.choice([0, 0.1, 0.3])
    writers, saved = {0: nodes.start(0)}, []
    for step in range(80):
        node, draw = random.randrange(count), random.random()
        if draw < 0.15:
            writers[node] = nodes.start(node)
        elif draw < 0.3:
            nodes.away ^= {node}
        elif draw < 0.4 and nodes.late:
            nodes.late.pop(random.randrange(len(nodes.late)))()
        elif node in writers:
            try:
                with suppress(NoQuorum):
                    save(writers[node], step)
                    saved.append(step)
                    if [row for row in nodes.own[node].saved.rows if row in saved] != saved:
                        return False
                    writers[node].replace_lost_copies()
            except Fenced:
                del writers[node]
    return True


def test_nothing_that_was_saved_is_lost_among_rival_writers():
    assert [seed for seed in range(500) if not is_linear(seed)] == []


@pytest.mark.parametrize(
    "sabotage",
    [
        (CopyStore, "_claimed_by", lambda self, writer: self.copy_state()),
        (copies, "_has_tie", lambda best, names: False),
        (View, "ties", lambda self: (len(self.all.ties), None)),
    ],
)
def test_that_check_sees_a_broken_fence_quorum_or_witness(monkeypatch, sabotage):
    monkeypatch.setattr(*sabotage)
    assert not all(map(is_linear, range(1500)))


@pytest.mark.parametrize("count", [2, 3])
def test_nodes_can_be_lost_with_their_disks_one_at_a_time(count):
    nodes = Nodes(count)
    save(current := nodes.start(0), "first")
    for turn in range(6):
        nodes.lose(turn % count)
        save(current := nodes.start((turn + 1) % count), turn)
        nodes.away.clear()
        current.replace_lost_copies()
        assert len(current.members) == count - 1
    assert nodes.own[6 % count].saved.rows == ["first", *range(6)]


def test_one_of_three_goes_on_only_if_its_owner_overrules():
    nodes = Nodes(3)
    save(nodes.start(0), "kept")
    nodes.lose(0), nodes.lose(1)
    with pytest.raises(NoQuorum, match="only 1 of the 3 nodes"):
        nodes.start(2).confirm()
    nodes.start(2).overrule(1000)
    save(nodes.start(2), "more")
    assert nodes.own[2].saved.rows == ["kept", "more"]


def test_a_copy_that_was_left_behind_cannot_go_on_as_half():
    nodes = Nodes(2)
    save(first := nodes.start(0), "on both")
    nodes.away = {1}
    save(first, "on one")
    nodes.away = {0}
    with pytest.raises(NoQuorum):
        nodes.start(1).confirm()
