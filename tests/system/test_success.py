"""A job has succeeded only if its work is done, and kept."""

import io
import json
import math
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pandas
import pytest

from fake_machine import card, take_memory
from herd import gate, is_alive, until

GUARDED = "(sleep 40; echo too late >&2; kill $$) &\nN=0; sleep 0.1; sleep $N"


def launch(work):
    """As a launch script does. Only a command string's own `&` is waited for by its shell."""
    return {"command": ["sh", "-c", f"nohup sh -c '{work}' > /dev/null 2>&1 & echo started"]}


def test_a_job_lasts_while_what_it_has_started_works_and_ends_what_only_idles(herd, machine):
    """All at once, since each takes over ten seconds."""
    machine.update(card(1, load=90), *(card(bus) for bus in (2, 3, 4, 5, 6)))
    on_gpu = f"{take_memory(1)}; exec sleep {{}}"
    burn = (
        "import time\nend = time.time() + 13\nwhile time.time() < end: time.sleep(0.01); 3**99999"
    )
    herd.write("burn.py", burn)
    herd.write("nap.py", "import sys, time\ntime.sleep(int(sys.argv[1]))")
    jobs = [
        {**launch(on_gpu.format(14)), "devices": "0"},
        {**launch(on_gpu.format(200)), "devices": "1"},
        launch("python3 burn.py; touch computed"),
        launch("for i in $(seq 13); do sleep 1; done; touch stepped"),
        {"command": "(sleep 13; touch waited) &"},
        launch("sleep 13; touch delayed skills; kill -0 $$"),
        {**launch("python3 nap.py 24; touch napped"), "gpus": 0},
        {**launch("python3 nap.py 170"), "gpus": 0},
        {"command": ["sh", herd.write("guarded.sh", GUARDED)], "gpus": 0},
    ]
    ended = herd.run(*jobs)
    idled = ["left sleep running, which gpuherd ended after it had idled for 10.0 s"]
    assert [job["warnings"] for job in ended[:-2]] == [[], idled, [], [], [], [], []]
    assert "which gpuherd ended" in ended[-2]["warnings"][0]
    assert ended[-1]["seconds"] < 40
    assert ended[0]["seconds"] > 14
    assert all(
        (herd / name).exists() for name in ("computed", "stepped", "waited", "delayed", "napped")
    )
    assert "the command has exited; waiting for sh" in herd.call("logs", 3).stdout


@pytest.mark.parametrize(
    "job, reason",
    [
        (
            launch("sleep 0.2; exit 3"),
            "sh, which it had started in the background, exited with code 3",
        ),
        (launch("sleep 1.5; kill -9 $$"), "SIGKILL"),
        ({"command": "(exit 3) & sleep 0.3"}, "code 3"),
        ({"command": "(exit 3) & true & wait"}, "code 3"),
        ({"command": "sleep 200 & m=$!; (exit 3) & sleep 0.3; kill $m"}, "code 3"),
        ({"command": ["sh", "-c", "(sh -c 'sleep 0.2; kill -9 $$' &); sleep 2"]}, "SIGKILL"),
        ({"command": "(sleep 0.3; exit 3) & true"}, "code 3"),
        ({**launch(gate("a")), "timeout": "2s"}, "timed out"),
    ],
)
def test_a_job_fails_if_what_it_has_started_fails(herd, job, reason):
    failed, follower = herd.run({**job, "name": "a"}, {"command": "true", "after": "a"}, code=1)
    assert reason in failed["reason"] and follower["state"] == "skipped"


@pytest.mark.parametrize("kill", ["kill", "kill -KILL", "env kill"])
def test_a_helper_that_the_command_itself_ends_is_no_failure(herd, kill):
    (job,) = herd.run({"command": f"sleep 200 & sleep 0.1; {kill} $!; sleep 0.1"})
    assert job["warnings"] == []


@pytest.mark.parametrize(
    "command",
    [
        "diff <(grep absent /dev/null) /dev/null",
        "cat < <(exec >&-; sleep 0.2; exit 1)",
        'echo "$(diff <(grep absent /dev/null) /dev/null)" "--x="<(false)',
        'echo a > f; test "$(cat <(<f))" = a',
        "false; cat <(echo $?) | grep 1",
        "A=(x y) && test ${A[1<(2)]} = y",
        "echo Warning 2> >(grep -v Warning >&2) >&2",
        "echo line | tee >(grep absent > found)",
        "echo $(( ((1+2)*(3)) <(40) ))",
        "test \"$(echo '<(a)')\" = '<'\\(a')'",
    ],
)
def test_the_exit_code_of_a_process_substitution_means_nothing(herd, command):
    assert herd.run({"command": command})[0]["exit_code"] == 0


def test_what_an_on_end_has_left_may_still_print(herd):
    herd.write("hook", "(sleep 0.3; echo late; touch sent) &")
    herd.submit("true", "--on-end", "sh hook")
    until((herd / "sent").exists)


def test_what_a_command_has_left_keeps_its_card_and_can_be_cancelled(herd):
    herd.call("submit", "--devices", 0, herd.job_file([launch(gate("a")), {"command": "true"}]))
    pid = herd.await_start("a")
    until(lambda: "has exited" in herd.call("logs", 1).stdout)
    herd.kill_dispatcher()
    assert [job["state"] for job in herd.jobs("status")] == ["running", "queued"]
    assert herd.jobs("cancel", 1)[0]["state"] == "cancelled" and not is_alive(pid)


CALLS = """
    import os, subprocess

    def load():
        subprocess.Popen(["sh", "-c", "while :; do sleep 0.1; done"])

    def start(script, way):
        subprocess.Popen(script, shell=True) if way == "child" else os.system(f"({script}) &")
"""


@pytest.mark.parametrize("way", ["child", "orphan"])
def test_a_call_lasts_while_its_processes_work_and_fails_with_them(herd, way):
    herd.write("work.py", CALLS)
    scripts = ["sleep 1.5; touch done", "sleep 0.2; exit 3", "test -e done"]
    calls = {"call": "work.py:start", "init": "work.py:load", "kwargs": {"way": way}}
    jobs = herd.run({**calls, "devices": "0", "sweep": {"script": scripts}}, code=1)
    assert [job["state"] for job in jobs] == ["succeeded", "failed", "succeeded"]
    assert "exited with code 3" in jobs[1]["reason"]


def leaving(herd, text):
    path = herd / f"result{len(list(herd.folder.glob('result*')))}"
    path.write_text(text)
    return {"command": f"cat {path} > $GPUHERD_RESULT"}


def test_a_result_that_cannot_be_taken_fails_its_job_and_stays(herd):
    texts = ["{'a': 1}", json.dumps([0.125] * 200_000), '{"a": 1}\n{"a": ', "[\n1,\n2"]
    jobs = herd.run(*(leaving(herd, text) for text in texts), code=1)
    causes = ["double quotes", "the limit is 1 MiB", "ends too early", "ends too early"]
    for job, text, cause in zip(jobs, texts, causes, strict=True):
        assert job["state"] == "failed" and cause in job["reason"]
        assert Path(job["reason"].rpartition("kept as ")[2]).read_text() == text
    assert "not a file" in herd.run({"command": "mkfifo $GPUHERD_RESULT"}, code=1)[0]["reason"]
    herd.call("clean")
    assert not list((herd.home / "logs").iterdir())


def test_the_last_of_several_lines_is_the_result(herd):
    texts = [
        '{"epoch": 1}\r\n{"epoch": 2}\r\n\r\n',
        "".join(f'{{"epoch": {n}}}\n' for n in range(200_000)),
        json.dumps({"epoch": [3]}, indent=2),
        "",
    ]
    results = [job["result"] for job in herd.run(*(leaving(herd, text) for text in texts))]
    assert results == [{"epoch": 2}, {"epoch": 199_999}, {"epoch": [3]}, None]


def test_nan_and_infinity_reach_python_and_csv_and_json_stays_strict(herd):
    herd.write("work.py", "def f(x):\n    return {'x': float(x), 'note': 'NaN é'}")
    calls = {"call": "work.py:f", "sweep": {"x": ["nan", "inf"]}}
    herd.run(calls, leaving(herd, '{"x": -Infinity}'), leaving(herd, '{"x": 1}'))
    table = pandas.read_csv(io.StringIO(herd.call("results", "--csv", "--sort", "result.x").stdout))
    assert table["result.x"].tolist()[:3] == [-math.inf, 1, math.inf] and table["id"][3] == 1
    script = """
        import gpuherd
        print(gpuherd.Queue().results("1-3"), [row["result.x"] for row in gpuherd.Queue().table()])
    """
    assert herd.run_script(script).stdout == (
        "[{'x': nan, 'note': 'NaN é'}, {'x': inf, 'note': 'NaN é'}, {'x': -inf}] "
        "[nan, inf, -inf, 1]\n"
    )
    status = json.loads(herd.call("status", "--json").stdout, parse_constant=pytest.fail)
    assert status["jobs"][0]["result"] == {"x": None, "note": "NaN é"}


@pytest.mark.parametrize("work", [["--", "seq", 1_000_000], ["--call", "work.py:talk"]])
def test_a_log_of_the_users_that_cannot_be_written_fails_its_job(herd, small_disk, work):
    herd.write("work.py", "def talk():\n    print('x' * 5_000_000)")
    herd.call("submit", "--log", small_disk / "out", *work)
    assert "No space left" in herd.wait(1, code=1)[0]["reason"]
    assert (small_disk / "out").stat().st_size > 0


@pytest.mark.parametrize(
    "command",
    ["results", "results --csv", "logs 1", "status", "show 1", "metrics", "wait 1", "--help"]
    + ["report -o -", "report -o /dev/full", "trace -o -", "submit -- true", "devices"],
)
def test_a_command_that_cannot_write_its_output_fails(herd, command):
    herd.run({"command": "echo hello", "on_end": "false"})
    with open("/dev/full", "w") as full:
        assert "No space left" in herd.call(*command.split(), stdout=full, code=2).stderr


def test_a_report_that_cannot_be_written_leaves_the_old_one(herd, small_disk):
    (small_disk / "report.html").write_text("old")
    subprocess.run(f"cat /dev/zero > {small_disk}/rest", shell=True, capture_output=True)
    herd.call("report", "-o", small_disk / "report.html", code=2)
    assert (small_disk / "report.html").read_text() == "old"


def test_run_with_a_log_keeps_its_input(herd):
    herd.call("run", "--log", "out", "--", "wc", "-l", input="a\nb\n")
    assert (herd / "out").read_text() == "2\n"


def test_an_on_end_waits_for_descriptors(herd):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    hook = "echo {i} >> ended; sleep 1"
    sweep = ["--gpus", 0, "--on-end", hook, "--sweep", "i=1..60", "--", "true"]
    herd.call("run", *sweep, preexec_fn=few_descriptors)
    herd.await_files("ended")
    until(lambda: sorted(map(int, (herd / "ended").read_text().split())) == [*range(1, 61)])


def test_the_log_of_an_on_end_has_the_usual_limit(herd):
    herd.configure(log_size="1MiB")
    herd.run({"command": "true", "on_end": "head -c 20M /dev/zero; false"})
    until(lambda: herd.job(1)["warnings"])
    assert (herd.home / "logs/1.on_end.log").stat().st_blocks * 512 < 2 << 20


class Disk:
    """An ext4 file system, of which a power cut leaves only what has been written to its device."""

    def __init__(self, herd):
        self.herd, self.folder = herd, herd / "disk"
        self.folder.mkdir()
        self.shell("truncate -s 64M image && mkfs.ext4 -q image && mount -o loop image disk")

    def shell(self, script):
        subprocess.run(script, shell=True, cwd=self.herd.folder, check=True, capture_output=True)

    def cut_power(self):
        self.shell("cp --sparse=always image after")
        self.herd.call("stop", "--cancel")
        self.shell("umount --lazy disk && mount -o loop after disk")


@pytest.fixture
def disk(herd):
    try:
        own = Disk(herd)
    except subprocess.CalledProcessError:
        pytest.skip("needs mkfs.ext4, and the right to mount")
    herd.env["GPUHERD_HOME"] = str(own.folder / "home")
    herd.pid()
    os.sync()
    yield own
    herd.close()
    own.shell("umount --lazy disk")


def test_a_power_cut_undoes_nothing_that_was_confirmed(herd, disk):
    herd.run({"command": "echo ran >> runs", "on_end": f"echo told >> runs; {gate('a')}"})
    herd.await_start("a")
    herd.submit("true", "--held")
    herd.call("cancel", herd.submit("true", "--held"))
    disk.cut_power()
    herd.open_gate("a")
    assert [job["state"] for job in herd.jobs("status")] == ["succeeded", "queued", "cancelled"]
    herd.run({"command": "true", "on_end": "touch later"})
    herd.await_files("later")
    assert (herd / "runs").read_text() == "ran\ntold\n"


@pytest.mark.runs_kernels
@pytest.mark.parametrize("fsync", [True, False])
def test_a_power_cut_does_not_cost_a_file_that_was_replaced(herd, disk, fsync):
    (disk.folder / "home/settings.json").write_text(json.dumps({"fsync": fsync}))
    herd.call("stop")
    path = disk.folder / "x.npy"
    np.save(path, np.full(100_000, 16, "float32"))
    os.sync()
    herd.run({"kernel": "sqrt", "input": str(path), "output": str(path)})
    # Another program's flush commits the journal, and with it the new name.
    with open(disk.folder / "other", "w") as other:
        os.fsync(other.fileno())
    disk.cut_power()
    assert np.unique(np.load(path)).tolist() == [4]
