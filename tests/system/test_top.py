import os
import pty

from fake_machine import card
from herd import GIB, gate, until


def test_top_shows_a_large_queue_a_log_and_cancels(herd, machine, terminal):
    machine.update(card(1, graphics=[[1, 20 * GIB]]))
    herd.submit(f"printf 'a\\rred\\033[31m\\033c\\n'; {gate('a')}", "--name", "first")
    sweep = {"name": "big", "command": "true", "sweep": {"i": {"from": 1, "to": 100_000}}}
    herd.call("submit", herd.job_file([sweep]))
    herd.await_start("a")
    terminal.open("gpuherd top")
    screen = terminal.shows("2-100001 big")
    assert "20 GiB others" in screen and "1 running" in screen and "q quit" in screen
    terminal.type("Enter")
    assert "\nred\\x1bc\n" in terminal.shows("q back")
    terminal.type("q")
    for columns, rows in [(10, 3), (60, 12)]:
        terminal.resize(columns, rows)
    assert len(terminal.shows("q quit").splitlines()) == 12
    terminal.type("Down", "c")
    terminal.shows("Cancel 2-100001?")
    terminal.type("y")
    terminal.shows("100,000 cancelled")
    assert herd.job(1)["state"] == "running"
    assert "needs a terminal" in herd.call("top", code=2).stderr


def test_top_tells_a_sweeps_jobs_apart_and_does_not_undo_a_stop(herd, terminal):
    name = "模型" * 20
    sweep = {"name": name, "command": gate("a"), "sweep": {"seed": {"from": 1, "to": 9}}}
    herd.call("submit", herd.job_file([sweep]))
    terminal.open("gpuherd top")
    lines = terminal.shows("[seed=3]").splitlines()
    heading, group = (next(line for line in lines if text in line) for text in ("STATE", "1-9"))
    assert heading.index("STATE") == group.index("running") + group.count("模") + group.count("型")
    herd.call("stop", "--cancel")
    terminal.shows("no dispatcher is running")
    assert not (herd.home / "socket").exists()
    herd.call("cancel", "--all")
    terminal.shows("9 cancelled")


def test_top_stays_with_the_running_jobs_when_the_first_one_sinks(herd, terminal):
    herd.submit(gate("a"), "--name", "early")
    terminal.open("gpuherd top")
    terminal.shows("early")
    herd.submit(gate("b"), "--name", "late")
    herd.run(*[{"command": "true"}] * 30)
    terminal.shows("30 succeeded")
    herd.open_gate("a")
    assert "late" in terminal.shows("31 succeeded")


def test_top_ends_when_its_terminal_goes(herd):
    ours, its = pty.openpty()
    top = herd.start("top", stdin=its, stdout=its, env={"TERM": "xterm"})
    os.close(its)
    os.read(ours, 1)
    os.close(ours)
    assert top.wait(60) in (0, 2)


def test_top_follows_the_terminals_size_without_the_signal(herd, terminal):
    terminal.open("env --block-signal=WINCH gpuherd top")
    terminal.shows("q quit")
    terminal.resize(60, 30)
    until(lambda: "q quit" in terminal.shows("q quit").splitlines()[-1])
