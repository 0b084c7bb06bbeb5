import shutil

import pytest

from fake_machine import card
from herd import GIB, gate, until


@pytest.fixture
def tmux(herd):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")

    def call(*words, code=0):
        return herd.call("-u", "-S", "tmux", *words, program="tmux", code=code).stdout

    yield call
    call("kill-server", code=None)


def test_top_shows_a_large_queue_a_log_and_cancels(herd, machine, tmux):
    def shows(text):
        return until(lambda: text in (screen := tmux("capture-pane", "-p")) and screen, 20)

    machine.update(card(1, graphics=[[1, 20 * GIB]]))
    herd.submit(f"printf 'a\\rred\\033[31m\\n'; {gate('a')}", "--name", "first")
    sweep = {"name": "big", "command": "true", "sweep": {"i": {"from": 1, "to": 100_000}}}
    herd.call("submit", herd.job_file([sweep]))
    herd.await_start("a")
    tmux("new-session", "-d", "-x", 80, "-y", 24, "gpuherd top")
    screen = shows("2-100001 big")
    assert "20 GiB others" in screen and "1 running" in screen and "q quit" in screen
    tmux("send-keys", "Enter")
    assert "\nred\\x1b[31m\n" in shows("q back")
    tmux("send-keys", "q")
    for columns, rows in [(10, 3), (60, 12)]:
        tmux("resize-window", "-x", columns, "-y", rows)
    assert len(shows("q quit").splitlines()) == 12
    tmux("send-keys", "Down", "c")
    shows("Cancel 2-100001?")
    tmux("send-keys", "y")
    shows("100,000 cancelled")
    assert herd.job(1)["state"] == "running"
    assert "needs a terminal" in herd.call("top", code=2).stderr
