"""What `stop` and `serve --replace` mean for the clients that are there at the time."""

import json
import signal

import pytest

from herd import gate, is_alive, until

pytestmark = pytest.mark.on_every_machine


@pytest.mark.several_devices
def test_clients_get_their_outcomes_before_a_drained_dispatcher_leaves(herd):
    foreground = herd.start("run", "--", "sh", "-c", f"{gate('a')}; exit 5")
    batch = herd.start("run", "--json", herd.job_file([{"command": gate("b")}]))
    herd.await_start("a"), herd.await_start("b")
    drain = herd.start("stop", "--drain")
    until(lambda: herd.json("status")["dispatcher"]["paused"])
    assert "the dispatcher is stopping" in herd.call("status").stdout
    herd.open_gate("a"), herd.open_gate("b")
    assert json.loads(batch.communicate()[0])["jobs"][0]["state"] == "succeeded"
    assert (foreground.wait(), batch.returncode, drain.wait()) == (5, 0, 0)
    assert not (herd.home / "socket").exists()


@pytest.mark.parametrize("ending, code", [("by itself", 5), ("Ctrl-C", 130)])
def test_a_foreground_command_is_seen_to_its_end_without_a_dispatcher(herd, ending, code):
    client = herd.start("run", "--", "sh", "-c", f"{gate('a')}; exit 5")
    command = herd.await_start("a")
    herd.call("stop")
    herd.open_gate("a") if ending == "by itself" else client.send_signal(signal.SIGINT)
    assert client.wait() == code and not is_alive(command)
    assert not (herd.home / "socket").exists()


def test_a_signal_that_comes_with_the_stop_starts_no_dispatcher(herd):
    client = herd.start("run", "--", "sh", "-c", gate("a"))
    herd.await_start("a")
    client.send_signal(signal.SIGSTOP)
    herd.call("stop")
    client.terminate()
    client.send_signal(signal.SIGCONT)
    assert client.wait() == 128 + signal.SIGTERM and not (herd.home / "socket").exists()


def test_a_bad_call_replaces_no_dispatcher(herd):
    pid = herd.pid()
    assert "no device" in herd.call("serve", "--replace", "--devices", 9, code=2).stderr
    assert is_alive(pid)


def test_resume_in_a_drain_says_that_nothing_starts(herd):
    herd.submit(gate("a"))
    herd.await_start("a")
    herd.start("stop", "--drain")
    until(lambda: herd.json("status")["dispatcher"]["paused"])
    assert "is draining" in herd.call("resume", code=2).stderr
