"""`results`, `show`, `metrics`, and logs in the user's project."""

import csv
import io
import shutil
import subprocess

import pandas
import pytest

from fake_machine import card
from herd import BUILD, GIB, gate, until


def giving(text):
    return {"command": 'printf %s "$R" > $GPUHERD_RESULT', "env": {"R": text}}


def read_csv(herd, *words):
    return list(csv.DictReader(io.StringIO(herd.call("results", "--csv", *words).stdout)))


@pytest.mark.on_every_machine
def test_results_have_a_row_for_each_job_that_pandas_reads(herd):
    text = '{"loss": {lr}, "val": {"acc": 9e-1}, "lr": "own", "curve": [1, 2]}'
    herd.run(
        {"name": "a", **giving(text), "sweep": {"lr": [10, -0.5, 2]}}, {"command": "false"}, code=1
    )
    frame = pandas.read_csv(io.StringIO(herd.call("results", "--csv", "--sort", "loss").stdout))
    assert list(frame) == [
        *("id", "name", "state", "lr", "loss", "val.acc", "result.lr", "curve"),
        *("seconds", "peak_memory_bytes"),
    ]
    assert frame["id"].tolist() == [2, 3, 1, 4] and frame["loss"].tolist()[:3] == [-0.5, 2, 10]
    assert frame["val.acc"][0] == 0.9 and frame["seconds"].dtype == float

    jobs = herd.jobs("results", "--sort", "-loss")
    assert [job["id"] for job in jobs] == [1, 3, 2, 4]
    assert (jobs[0]["parameters"], jobs[0]["result"]["curve"]) == ({"lr": 10}, [1, 2])
    table = herd.call("results", "a", "--sort", "lr").stdout.splitlines()
    assert table[1].split()[:5] == ["2", "a[lr=-0.5]", "succeeded", "-0.5", "-0.5"]
    assert 'did you mean "loss"' in herd.call("results", "--sort", "los", code=2).stderr


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(herd):
    texts = ["=1+1", "+A1", "-x", "@SUM(A1)", "\t=1", "a;=1", "-1e-3", 'a "b",\nc', "\x1b[2J"]
    herd.run({**giving('{"=key": 1}'), "name": "=name", "sweep": {"v": texts}})
    rows = read_csv(herd)
    assert [row["v"] for row in rows] == ["'" + text for text in texts[:5]] + texts[5:]
    assert rows[0]["'=key"] == "1" and rows[0]["name"].startswith("'=name")
    assert '"a;=1"' in herd.call("results", "--csv").stdout
    for command in ("results", "show"):
        assert "\x1b" not in herd.call(command, "=name").stdout


def test_a_table_with_other_letters_tells_excel_its_encoding(herd):
    herd.run(giving('{"word": "größe"}'))
    herd.call("-c", "gpuherd results --csv > out.csv", program="sh")
    assert (herd / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfid,")
    assert pandas.read_csv(herd / "out.csv").loc[0, ["id", "word"]].tolist() == [1, "größe"]


def test_a_result_is_that_of_the_last_attempt_and_outlives_the_dispatcher(herd):
    stale = "test $GPUHERD_ATTEMPT = 2 || { echo 1 > $GPUHERD_RESULT; false; }"
    assert herd.run({"command": stale, "retries": 1})[0]["result"] is None
    job = herd.submit(gate("a") + "; echo 7 > $GPUHERD_RESULT")
    herd.await_start("a")
    herd.kill_dispatcher()
    herd.open_gate("a")
    assert herd.wait(job)[0]["result"] == 7


def test_show_has_the_request_and_each_attempt(herd, machine):
    machine.update(card(1))
    script = f"test $GPUHERD_ATTEMPT = 2 || exit {{code}}; {gate('a')}"
    options = ["--sweep", "code=3", "--retries", 1, "--memory", "8GiB"]
    job = herd.submit(script, *options)
    machine.cards[0]["compute"] = [[herd.await_start("a"), 2 * GIB]]
    machine.update()
    until(lambda: herd.job(job)["peak_memory_bytes"])
    herd.open_gate("a")
    herd.wait(job)
    machine.cards[0]["compute"] = []
    machine.update()

    text, log = herd.call("show", job).stdout, herd.job(job)["log"]
    for fact in ("exit 3;", str(herd.folder), "code=3", "1 GPU; 8 GiB; retries 1", log):
        assert fact in text
    first, second = herd.jobs("show", job)[0]["history"]
    assert (first["reason"], first["devices"]) == ("exited with code 3", ["0000:01:00.0"])
    assert second["peak_memory_bytes"] == 2 * GIB and second["seconds"] > 0
    assert "2 GiB" in text.splitlines()[-1]
    plain = herd.call("show", herd.run({"command": "true"})[0]["id"]).stdout
    assert plain.splitlines()[-2].startswith("ATTEMPT")


@pytest.mark.parametrize("ending", ["\n", ""])
def test_tail_prints_the_last_lines(herd, ending):
    job = herd.submit(f"seq 99999; printf 'end{ending}'")
    herd.wait(job)
    lines = herd.call("logs", job).stdout.splitlines(keepends=True)
    for count in (0, 1, 3, 50_000, 200_000):
        expected = lines[max(len(lines) - count, 0) :]
        assert herd.call("logs", "--tail", count, job).stdout == "".join(expected)


def test_a_log_in_the_project_is_the_users_own(herd):
    sweep = {"command": "echo out{i}; exit {i}", "sweep": {"i": [0, 1]}}
    jobs = herd.run({**sweep, "log": "logs/{i:02d}/{id}.txt"}, {**sweep, "log": "all/"}, code=1)
    assert (herd / "logs/01/2.txt").read_text() == herd.call("logs", 2).stdout == "out1\n"
    assert jobs[2]["log"] == str(herd / "all/3.log")
    assert "| out1" in herd.call("status", 2).stdout
    herd.call("clean")
    assert (herd / "logs/00/1.txt").exists()

    shared = herd.call("check", herd.job_file([{**sweep, "log": "one.log"}])).stderr
    assert "another job also writes" in shared
    (unwritable,) = herd.run({"command": "true", "log": "all/3.log/x"}, code=1)
    assert "cannot open its log" in unwritable["reason"]


def test_metrics_pass_promtool_and_have_the_labels_of_dcgm(herd, machine):
    machine.update(card(1), card(2, 'Card "B"'))
    herd.submit(gate("a"), "--devices", "1", "--memory", "2GiB", "--name", 'a"\\\nb')
    herd.await_start("a")
    text = herd.call("metrics").stdout
    labels = f'gpu="1",UUID="{herd.devices()[1]["uuid"]}",device_id="0000:02:00.0"'
    assert f"gpuherd_device_memory_reserved_bytes{{{labels}}} {2 * GIB}\n" in text
    assert f'gpuherd_running_job_info{{{labels},job_id="1",' in text
    assert 'gpuherd_jobs{state="running"} 1\n' in text

    promtool = shutil.which("promtool") or BUILD / "prometheus/usr/bin/promtool"
    if not shutil.which(promtool):
        pytest.skip("needs promtool")
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)


def test_no_member_of_a_result_hides_another(herd):
    herd.run(giving('{"val": {"acc": 9}, "val.acc": 5}'), giving("0.5"))
    assert [read_csv(herd)[0][name] for name in ("val.acc", "result.val.acc")] == ["9", "5"]
    assert read_csv(herd)[1]["result"] == "0.5"


def test_a_log_that_is_a_folder_gets_a_file_in_it_and_a_retry_drops_the_old_result(herd):
    (herd / "logs").mkdir()
    herd.run({"command": "echo 1 | tee $GPUHERD_RESULT; false", "log": "logs"}, code=1)
    assert (herd / "logs/1.log").read_text() == "1\n"
    herd.call("pause")
    herd.call("retry", 1)
    assert herd.job(1)["result"] is None
