"""A variant's settings last only while their lease is renewed."""

import pytest

from dreamzero_ros import DreamZeroError
from dreamzero_ros.nodes.common.lease import LEASE_SECONDS, Lease

OWN = {"speed_scale": 0.2, "mode": "stop_and_go"}


class Node:
    def __init__(self):
        self.values = dict(OWN)
        self.armed = False
        self.lease = Lease(self.adjust)

    def adjust(self, values):
        if self.armed:
            raise DreamZeroError("the robot is armed")
        self.values |= values

    def grant(self, now=0, **wanted):
        self.lease.grant(dict(self.values), wanted, now)

    def values_at(self, now):
        self.lease.expire(dict(self.values), now)
        return self.values


def test_a_lease_lasts_while_it_is_renewed_and_no_longer():
    node = Node()
    node.grant(speed_scale=1.0)
    for now in range(100):
        assert node.values_at(now)["speed_scale"] == 1
        node.lease.renew(now)
    assert node.values_at(99 + LEASE_SECONDS) == OWN
    node.lease.renew(200)
    assert (node.values_at(200), node.lease.settings) == (OWN, {})


def test_each_lease_replaces_the_last_and_an_empty_one_ends_it():
    node = Node()
    node.grant(speed_scale=1.0)
    node.grant(speed_scale=0.5)
    assert node.lease.own == {"speed_scale": 0.2}
    node.grant(mode="continuous")
    assert node.values == OWN | {"mode": "continuous"}
    node.grant()
    assert node.values == OWN


def test_a_lease_that_is_refused_changes_nothing():
    node = Node()
    node.armed = True
    with pytest.raises(DreamZeroError, match="is armed"):
        node.grant(speed_scale=1.0)
    assert (node.values, node.lease.settings) == (OWN, {})


def test_a_lapsed_lease_is_a_problem_until_the_node_can_take_it_back():
    node = Node()
    node.grant(speed_scale=1.0)
    node.armed = True
    assert node.values_at(LEASE_SECONDS)["speed_scale"] == 1
    assert node.lease.problem.endswith("the robot is armed")
    node.lease.renew(LEASE_SECONDS)
    node.armed = False
    assert (node.values_at(LEASE_SECONDS + 0.5), node.lease.problem) == (OWN, "")
