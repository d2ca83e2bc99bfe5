import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peergrid.peers import codec
from peergrid.peers.handoff import AttemptResult, Handover, Receipt
from peergrid.peers.records import Ending
from peergrid.peers.simulation.host import Host
from peergrid.policies.model.job import Job
from peergrid.policies.model.resources import Request
from peergrid.policies.protocols.hub import Poll
from peergrid.scenarios.setup.setup import set_up

GOOD = [5, 0, 1, 1, ["receipt", 7, 1]]


def test_messages_come_back_with_their_types():
    job = Job(7, 0, 5, Request(2, requires=(("os", "linux"),)), 99, 1.5)
    envelopes = [
        (5, 0, 1, 1, Handover(job, 2, None)),
        (6, 1, 2, 0, AttemptResult(7, 2, Ending.LOST)),
    ]
    decoded = list(codec.decode(codec.encode(envelopes)))
    assert decoded == envelopes
    assert decoded[1][4].ending is Ending.LOST


def test_the_wire_is_plain_versioned_msgpack():
    assert msgpack.unpackb(codec.encode([(5, 0, 1, 1, Receipt(7, 1))])) == [1, [GOOD]]


def test_messages_are_immutable():
    with pytest.raises(AttributeError):
        Receipt(7, 1).attempt = 2


@pytest.mark.parametrize(
    "message", [["receipt", 7], ["receipt", "7", 1], ["gossip"], ["result", 7, 1, 99], None]
)
def test_a_malformed_message_does_not_cost_its_neighbours(message):
    batch = msgpack.packb([1, [[5, 0, 1, 1, message], GOOD]])
    assert list(codec.decode(batch)) == [None, (5, 0, 1, 1, Receipt(7, 1))]


@given(st.binary(max_size=40))
def test_noise_is_never_taken_for_a_message(noise):
    assert not any(codec.decode(noise))


def test_a_host_counts_what_it_drops(scenario):
    host = Host(set_up(scenario({"a": {"nodes": 1, "jobs": [(0, 1, 1)]}})).plan, 0)
    host.begin()
    stray = codec.encode([(5, 0, 99, 42, Poll()), (5, 0, 98, 0, Poll())])
    report = host.step(10**9, [b"\xc1", msgpack.packb([2, [GOOD]]), stray])
    assert host.counters.traffic().sent == {"malformed": 4}
    assert report.outcomes == 1
