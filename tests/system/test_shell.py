"""`gpuherd shell`, and `run` at a terminal."""

import pytest

from fake_machine import card
from herd import gate, until


@pytest.fixture
def prompt(herd, terminal):
    herd.env.update(SHELL="/bin/bash", HOME=str(herd.folder))
    herd.write(".bashrc", 'PS1="job=$GPUHERD_JOB_ID> "')
    terminal.open("bash")
    terminal.shows("job=>")
    return terminal


def enter(terminal, line, until_shown):
    terminal.type(line, "Enter")
    return terminal.shows(until_shown)


def assert_terminal_is_sane(terminal):
    screen = enter(terminal, "clear; stty -a | grep -ow -e -*echo -e -*icanon; echo $((6*7))", "42")
    assert screen.split()[:2] == ["icanon", "echo"]


@pytest.mark.parametrize("command", ["gpuherd shell", "gpuherd run -- bash"])
def test_keys_and_resizing_reach_the_shell_inside(herd, prompt, command):
    enter(prompt, command, "job=1>")
    enter(prompt, "echo on $GPUHERD_DEVICES", f"on {herd.ids[0][:3]}")
    # No loop, since a shell that Ctrl-Z meets in the middle of a vfork does not stop.
    prompt.type("sh -c ': > started; exec sleep 600'", "Enter")
    herd.await_files("started")
    prompt.type("C-z")
    prompt.shows("Stopped")
    enter(prompt, "clear; echo back$((1+1)); fg", "back2\nsh -c")
    prompt.type("C-c")
    enter(prompt, "echo code $?", "code 130")
    prompt.resize(100, 30)
    enter(prompt, "until [ $(tput cols) = 100 ]; do sleep 0.05; done; stty size", "30 100")
    assert herd.job(1)["state"] == "running"
    enter(prompt, "clear; exit 3", "job=>")
    enter(prompt, "echo left with $?", "left with 3")
    assert_terminal_is_sane(prompt)


def test_python_and_pdb_have_their_prompts(prompt):
    enter(prompt, "gpuherd shell -- python3 -q", ">>>")
    prompt.type("C-c")
    prompt.shows("KeyboardInterrupt")
    enter(prompt, "breakpoint()", "(Pdb)")
    enter(prompt, "p 6 * 7", "42")


def test_a_shell_is_warned_before_its_time_ends(herd, prompt):
    enter(prompt, "gpuherd shell --for 6s --grace 1h", "this shell ends in 3")
    prompt.shows("timed out after 6")
    enter(prompt, "echo left with $?", "left with 124")
    assert herd.job(1)["name"] == "shell"
    assert_terminal_is_sane(prompt)


def test_an_idle_shell_is_taken_back_but_not_while_its_card_works(herd, machine, prompt):
    machine.update(card(1, load=80))
    herd.configure(shell_idle="2s")
    enter(prompt, "gpuherd shell", "job=1>")
    assert "idle" not in enter(prompt, "sleep 3; echo $((6*7))", "42")
    machine.cards[0]["load"] = 0
    machine.update()
    assert "unless a key is pressed" in prompt.shows("was idle for 2")
    until(lambda: herd.job(1)["state"] == "cancelled")


def test_ctrl_c_cancels_a_shell_that_waits_and_a_script_at_once(herd, prompt):
    herd.call("pause")
    enter(prompt, "gpuherd shell", "the queue is paused")
    until(lambda: herd.jobs("status"))
    prompt.type("C-c")
    prompt.shows("cancelling job 1")
    herd.wait(1, code=1)
    herd.call("resume")
    prompt.type(f"gpuherd run -- sh -c 'stty -echo -icanon; {gate('a')}'", "Enter")
    herd.await_start("a")
    prompt.type("C-c")
    prompt.shows("cancelling job 2\njob=>")
    assert_terminal_is_sane(prompt)
    assert "needs a terminal" in herd.call("shell", code=2).stderr
