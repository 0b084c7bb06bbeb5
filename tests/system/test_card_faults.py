"""What the monitor reports of a card's fatal errors."""

import re
import socket

import pytest

from fake_machine import card, mig_instance
from gpuherd._version import EXACT_VERSION
from herd import BUILD
from wire import encode, receive, with_length


class Monitor:
    def __init__(self, herd):
        self.socket, theirs = socket.socketpair()
        with theirs:
            words = [BUILD / "bin/gpuherd-monitor", "serve", EXACT_VERSION]
            herd.start("-c", 'exec "$0" "$@" 3<&0', *words, program="sh", stdin=theirs)

    def fault(self, device, kind="GPU"):
        """Takes a sample of that device alone."""
        uuid = "-".join([kind, *(f"{device['uuid']:x}" * count for count in (4, 2, 2, 2, 6))])
        self.socket.send(with_length(encode(([(0, 1, uuid)], 0))))
        found = re.search(rb"(Xid|an unc|the GPU)[ -~]+", receive(self.socket))
        return found[0].decode() if found else ""


@pytest.fixture
def monitor(herd, machine):
    machine.update(card(1, xids=[79], ecc_errors=5), card(2))
    own = Monitor(herd)
    assert [own.fault(device) for device in machine.cards] == ["", ""]
    return own


def test_a_fatal_error_is_reported_once_and_for_its_own_card(machine, monitor):
    first, second = machine.cards
    for code in (13, 31, 43, 45):
        machine.raise_xid(0, code)
    assert monitor.fault(first) == ""
    machine.raise_xid(0, 48)
    assert monitor.fault(second) == ""
    assert [monitor.fault(first), monitor.fault(first)] == ["Xid 48 (a double-bit ECC error)", ""]
    machine.raise_ecc_error(0)
    assert [monitor.fault(first), monitor.fault(first)] == ["an uncorrectable ECC error", ""]


def test_a_card_is_reported_for_as_long_as_it_is_off_the_bus(machine, monitor):
    first, second = machine.cards
    machine.set_off_the_bus(0)
    for _ in range(2):
        assert monitor.fault(first) == "the GPU has fallen off the bus"
        assert monitor.fault(second) == ""
    machine.set_off_the_bus(0, False)
    assert monitor.fault(first) == ""


def test_a_cards_xid_reaches_all_of_its_mig_instances(herd, machine):
    instances = [mig_instance(1, 0), mig_instance(1, 1)]
    machine.update(card(1, instances=instances))
    monitor = Monitor(herd)
    assert [monitor.fault(instance, "MIG") for instance in instances] == ["", ""]
    machine.raise_xid(0, 119)
    assert all(monitor.fault(instance, "MIG").startswith("Xid 119") for instance in instances)


def test_a_driver_without_events_and_a_card_without_ecc_are_done_without(herd, machine):
    machine.update(card(1), card(2, has_ecc=False), nvml={"has_events": False})
    monitor = Monitor(herd)
    assert [monitor.fault(device) for device in machine.cards] == ["", ""]
    for index in (0, 1):
        machine.raise_xid(index, 79)
        machine.raise_ecc_error(index)
    assert [monitor.fault(device) for device in machine.cards] == ["an uncorrectable ECC error", ""]
