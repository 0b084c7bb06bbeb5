import sys

import pytest

from herd import until


def test_a_log_keeps_everything_with_a_line_between_attempts(herd):
    command = "echo a; echo b > /dev/stdout; echo c | tee /dev/stderr > /dev/null; printf d; false"
    (job,) = herd.run({"command": command, "retries": 1}, code=1)
    assert herd.call("logs", 1).stdout == "a\nb\nc\nd\n[gpuherd: attempt 2]\na\nb\nc\nd"
    assert job["output_tail"] == "a\nb\nc\nd"


def test_pythons_prints_appear_at_once_and_survive_a_cancel(herd):
    herd.env.pop("PYTHONUNBUFFERED", None)
    herd.call("submit", "--", sys.executable, "-c", "import time; print('epoch 1'); time.sleep(99)")
    log = herd.home / "logs/1.log"
    until(lambda: log.exists() and log.read_text() == "epoch 1\n")
    herd.call("cancel", 1)
    assert herd.call("logs", 1).stdout == "epoch 1\n"


def test_a_progress_bar_is_one_line_of_the_tail(herd):
    command = "echo start; printf '\\r%s of 500' $(seq 500); echo; echo oops; false"
    assert herd.run({"command": command}, code=1)[0]["output_tail"] == "start\n500 of 500\noops"


def test_output_that_finds_no_room_is_reported(herd, small_disk):
    herd.pid()
    (herd.home / "logs").rmdir()
    (herd.home / "logs").symlink_to(small_disk)
    (job,) = herd.run({"command": "head -c 9000000 /dev/zero"})
    assert job["warnings"] == ["lost some of its output: No space left on device"]


@pytest.mark.parametrize("name", ["short", "a-very-long-name-" * 9, "模型" * 30], ids=len)
def test_status_fits_80_columns(herd, name):
    herd.configure(devices=["cpu0"])
    herd.run({"name": name, "command": "seq -s ' ' 99; false # " + "x" * 99}, code=1)
    sweep = {"name": name, "command": "sleep 99 # {i}", "sweep": {"i": [1, 2]}, "memory": "1GiB"}
    herd.call("submit", herd.job_file([sweep, {"command": "true"}]))
    lines = herd.call("status").stdout.splitlines()
    assert max(len(line) + line.count("模") + line.count("型") for line in lines) <= 80
    assert sum("needs a device" in line for line in lines) == 1
    assert any("[i=2]" in line for line in lines)
