import json
import os
import signal

import pytest

from herd import gate, is_alive, until

pytestmark = pytest.mark.on_every_machine


def test_a_foreground_command_has_our_streams_and_gives_its_exit_code(herd):
    herd.call("status")
    result = herd.call("run", "--", "sh", "-c", "cat; echo err >&2; exit 7", input="in", code=7)
    assert (result.stdout, result.stderr) == ("in", "err\n")
    herd.call("run", "--", "sh", "-c", "kill -SEGV $$", code=128 + signal.SIGSEGV)
    assert "command not found" in herd.call("run", "--", "no-such-program", code=127).stderr
    assert (
        "timed out" in herd.call("run", "--timeout", "50ms", "--", "sleep", "60", code=124).stderr
    )


@pytest.mark.several_devices
def test_arguments_folder_and_environment_are_the_submitters(herd):
    herd.call("status", env={"ONLY_FIRST": "1"})
    (herd / "sub").mkdir()
    script = 'printf "%s|" "$@" "$PWD" "$MINE" "$ONLY_FIRST"'
    script += ' "$GPUHERD_JOB_ID.$GPUHERD_ATTEMPT" $GPUHERD_DEVICES $(umask)'
    words = [b"\xff\n", "", "--", "[a,b]", "$HOME {x}"]
    options = {"cwd": herd / "sub", "env": {"MINE": "a b"}, "umask": 0o27}
    herd.call("submit", "--devices", "2", "--", "sh", "-c", script, "sh", *words, **options)
    herd.wait(1)
    assert (
        herd.call("logs", 1).stdout
        == f"\udcff\n||--|[a,b]|$HOME {{x}}|{herd / 'sub'}|a b||1.1|{herd.ids[2]}|0027|"
    )


def test_sweep_values_stay_text_in_a_shell(herd):
    values = ["a b", "it's", '"q"', "$(touch hit)", "`touch hit`; *", "\\", "", "{v}"]
    command = """printf '%s|' {v} "<{v}>" '<{v}>' "$(printf %s {v})" ${GPUHERD_ATTEMPT}"""
    for job, value in zip(
        herd.run({"command": command, "sweep": {"v": values}}), values, strict=True
    ):
        assert herd.call("logs", job["id"]).stdout == f"{value}|<{value}>|<{value}>|{value}|1|"
    assert not (herd / "hit").exists()


def test_lines(herd):
    jobs = herd.json("run", "--lines", "-", input="echo one\r\n\r\n# note\r\nexit 3", code=1)[
        "jobs"
    ]
    assert [(job["name"], job["exit_code"]) for job in jobs] == [("lines[1]", 0), ("lines[4]", 3)]
    assert herd.call("logs", "lines[1]").stdout == "one\n"


def test_retries_dependencies_and_retry(herd):
    jobs = herd.run(
        {"name": "flaky", "command": "test $GPUHERD_ATTEMPT = 3", "retries": 5},
        {"name": "last", "command": "true", "after": "middle"},
        {"name": "bad", "command": "echo the cause; test -e mended", "after": "flaky"},
        {"name": "middle", "command": "true", "after": "bad"},
        code=1,
    )
    assert [(job["state"], job["attempts"]) for job in jobs] == [
        ("succeeded", 3),
        ("skipped", 0),
        ("failed", 1),
        ("skipped", 0),
    ]
    status = herd.call("status", "bad").stdout
    assert "exited with code 1" in status and "the cause" in status
    assert herd.wait(herd.submit("true", "--after", "bad"), code=1)[0]["state"] == "skipped"
    (herd / "mended").touch()
    herd.call("retry", "--failed")
    assert [job["attempts"] for job in herd.wait("1-5")] == [3, 1, 2, 1, 1]


def test_priorities_and_pause_which_survives_a_restart(herd):
    herd.configure(devices=herd.ids[:1])
    herd.call("pause")
    for priority in (0, -3, 7):
        herd.submit(f"echo {priority} >> order", "--priority", priority)
    herd.call("stop")
    assert herd.job(1)["reason"] == "the queue is paused"
    herd.call("resume")
    herd.wait("1-3")
    assert (herd / "order").read_text().split() == ["7", "0", "-3"]


@pytest.mark.parametrize("ending", ["cancel", "timeout", "exit"])
def test_the_whole_tree_is_gone_before_the_device_is_reused(herd, ending):
    herd.configure(devices=herd.ids[:1], kill_grace="300ms")
    stubborn = f"setsid sh -c 'trap \"touch termed\" TERM; {gate('child')}' &"
    rest = "until [ -e child.started ]; do sleep 0.01; done; exit 3" if ending == "exit" else "wait"
    herd.submit(f"{stubborn} {rest}", *(["--timeout", "1s"] if ending == "timeout" else []))
    child = herd.await_start("child")
    herd.submit(f"test ! -e /proc/{child}")
    if ending == "cancel":
        herd.call("cancel", 1)
    first, second = herd.wait("1-2", code=None)
    assert first["state"] == ("cancelled" if ending == "cancel" else "failed")
    assert second["state"] == "succeeded" and (herd / "termed").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_foreground_command_ends_with_its_client(herd, how):
    run = herd.start("run", "--", "sh", "-c", gate("a"))
    pid = herd.await_start("a")
    run.send_signal(how)
    assert herd.wait(1, code=1)[0]["state"] == "cancelled" and not is_alive(pid)


def test_impossible_requests_and_bad_calls_queue_nothing(herd):
    for words, message in [
        (["submit", "--gpus", "99", "--", "true"], f"only {len(herd.ids)}"),
        (["submit", "--memory", "1PiB", "--", "true"], f"{herd.ids[0]} has"),
        (["submit", "--after", "nobody", "--", "true"], 'no job called "nobody"'),
        (["submit", "--timeout", "soon", "--", "true"], "not a duration"),
        (["submit", "sleep", "1"], 'after "--"'),
        (["stauts"], 'did you mean "status"'),
        (["cancel"], "--all"),
        (["wait", "9"], "no job 9"),
    ]:
        assert message in herd.call(*words, code=2).stderr
    assert herd.json("status")["jobs"] == []


def test_a_deleted_folder_or_bad_program_costs_no_other_job(herd):
    (herd / "gone").mkdir()
    (herd / "plain").write_text("exit 0")
    (herd / "script").write_text("exit 0")
    (herd / "script").chmod(0o700)
    herd.call("pause")
    herd.submit("true", "--cwd", "gone")
    herd.call("submit", "--", "./plain")
    herd.call("submit", "--", "./script")
    (herd / "gone").rmdir()
    (herd.home / "logs").rmdir()
    herd.call("resume")
    folder, plain, script = herd.wait("1-3", code=1)
    assert "does not exist" in folder["reason"] and "Permission denied" in plain["reason"]
    assert script["state"] == "succeeded"


def test_status_folds_a_sweep_and_keeps_escapes_out(herd):
    herd.run({"name": "evil\x1b[2J\x9b", "command": "printf '\\033]0;x\\007'; false"}, code=1)
    herd.call("pause")
    herd.call(
        "submit",
        herd.job_file(
            [{"name": "big", "command": "true", "sweep": {"i": {"from": 1, "to": 5000}}}]
        ),
    )
    text = herd.call("status").stdout
    assert "2-5001" in text and "5,000 queued" in text and len(text.splitlines()) < 20
    listing = herd.call("status", "--json").stdout
    assert [job["id"] for job in json.loads(listing)["jobs"]] == list(range(1, 5002))
    assert not set(text + listing) & set("\x1b\x07\x9b")
    assert herd.call("cancel", "big").stdout == "cancelled 5,000 jobs\n"


def test_logs_can_be_followed_and_cleaned(herd):
    herd.submit(f"echo before; {gate('a')}; echo after")
    follower = herd.start("logs", "-f", 1)
    assert follower.stdout.readline() == "before\n"
    assert herd.json("clean") == {"removed": 0}
    herd.open_gate("a")
    assert follower.communicate()[0] == "after\n"
    assert herd.json("clean") == {"removed": 1} and not os.listdir(herd.home / "logs")
    assert herd.submit("true") == 2


def test_history_and_logs_are_bounded(herd):
    herd.configure(history_jobs=10, log_size="64KiB", all_logs_size="100KiB")
    assert len(herd.run(*[{"command": "true"}] * 50)) == 50
    for _ in range(2):
        herd.run({"command": "seq 1000000"})
    log = herd.call("logs", 52).stdout
    assert (
        log.startswith("1\n2\n")
        and log.endswith("1000000\n")
        and "left out" in log
        and len(log) < 80_000
    )
    until(
        lambda: len(herd.json("status")["jobs"]) == 10 and not (herd.home / "logs/51.log").exists()
    )


@pytest.mark.several_devices
@pytest.mark.runs_kernels
def test_a_trace_has_a_track_per_device_with_commands_tiles_and_gaps(herd):
    herd.run({"name": "first", "command": "true", "devices": "cpu1"})
    herd.run({"kernel": "sqrt", "count": 1e6, "output": "y.npy", "devices": "cpu1"})
    herd.call("trace", "-o", "trace.json")
    events = json.loads((herd / "trace.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"]: event["pid"] for event in events if event["ph"] == "M"}
    spans = [event for event in events if event["ph"] == "X"]
    assert list(tracks) == ["cpu0", "cpu1", "cpu2"] and {span["pid"] for span in spans} == {
        tracks["cpu1"]
    }
    assert [span["cat"] for span in spans[:3]] == ["command", "idle", "tile"]
    assert sum(span["args"].get("count", 0) for span in spans) == 1e6


def test_status_says_what_a_job_does_and_keeps_a_failure_in_view(herd):
    herd.submit("exit 3 # the one")
    herd.run(*[{"command": "true"}] * 40)
    until(lambda: herd.job(1)["state"] == "failed")
    assert "exit 3 # the one" in herd.call("status").stdout
    assert [job["description"] for job in herd.json("status", "--failed")["jobs"]] == [
        "sh -c 'exit 3 # the one'"
    ]
    herd.call("clean", 1)
    assert herd.call("status", "--failed").stdout == "no jobs\n"


def test_the_foreground_keeps_out_of_json_and_of_retry_failed(herd):
    result = herd.call("run", "--json", "--", "sh", "-c", "echo out; exit 3", code=3)
    assert json.loads(result.stdout)["jobs"][0]["exit_code"] == 3 and "out\n" in result.stderr
    herd.wait(herd.submit("false"), code=1)
    herd.call("run", "--after", 2, "--", "true", code=1)
    assert [job["id"] for job in herd.json("retry", "--failed")["jobs"]] == [2]


def test_what_would_puzzle_is_said(herd):
    herd.run({"name": "a", "command": "false"}, {"command": "true", "after": "a"}, code=1)
    assert "1 job skipped again" in herd.call("retry", 2).stderr
    (herd / "train.sh").write_text("python train.py\n")
    assert "after --lines" in herd.call("submit", "train.sh", code=2).stderr
    assert 'did you mean "command"' in herd.refusal({"cmd": "true"})
    herd.call("pause")
    assert "is paused" in herd.call("submit", "--", "true").stderr
