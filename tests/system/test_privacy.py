"""Typed variables and swept values stay with their user."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from herd import gate, until

SECRET = "s3cr3t-value"


@pytest.mark.parametrize(
    "job, name",
    [
        ({"command": f"TOKEN={SECRET} sh work"}, "sh"),
        ({"command": f"DATA=/x/{SECRET} B='a {SECRET}' /bin/sh work | cat"}, "sh"),
        ({"command": f"(TOKEN={SECRET} sh work)"}, "command"),
        ({"command": "sh work {t}", "name": "run-{t}", "sweep": {"t": [SECRET]}}, "run-{t}"),
        ({"command": "sh work {t}", "sweep": {"t": [SECRET]}}, "sh"),
    ],
    ids=range(5),
)
def test_another_user_sees_neither(lab, job, name):
    user, other, _ = lab.open(1)
    user.write("work", gate("a"))
    user.call("submit", user.job_file([job]))
    user.await_start("a")
    until(lambda: other.holders() == [[(user.uid, name)]])
    until(lambda: name in other.call("usage").stdout)
    assert SECRET not in other.call("usage").stdout + other.call("status", "--all-users").stdout


def test_a_typed_variable_is_not_among_the_arguments_that_ps_shows(herd):
    herd.write("work", gate("a"))
    herd.call("submit", herd.job_file([{"command": f"TOKEN={SECRET} sh work | cat"}]))
    shell = herd.await_start("a")
    assert f"TOKEN={SECRET}" in Path(f"/proc/{shell}/environ").read_text()
    parent = Path(f"/proc/{shell}/stat").read_text().split()[3]
    arguments = Path(f"/proc/{parent}/cmdline").read_text()
    assert "bash" in arguments and SECRET not in arguments


def test_the_report_has_no_inherited_secret(herd):
    herd.wait(herd.submit("echo $((6 * 7007)) $HF_TOKEN; false", env={"HF_TOKEN": SECRET}), code=1)
    page = herd.call("report", "-o", "-").stdout
    assert "42042" in page and SECRET not in page


def test_the_report_and_the_metrics_have_no_typed_variable(herd):
    herd.write("work", gate("a"))
    herd.call("submit", herd.job_file([{"command": f"TOKEN={SECRET} sh work"}]))
    herd.await_start("a")
    jobs = [
        {"command": f"set -x; TOKEN={SECRET} PIN=1234 false"},
        {"command": f"export TOKEN='a {SECRET}'; echo $TOKEN; false"},
        {"command": ["sh", "-c", f"TOKEN='{SECRET} b' false"]},
        {"command": [f"TOKEN={SECRET}", "true"]},
        {"command": f"false run -e TOKEN={SECRET} lr=0.1"},
        {"command": "echo $TOKEN; false", "env": {"TOKEN": SECRET}},
    ]
    herd.run(*jobs, code=1)
    page = herd.call("report", "-o", "-").stdout
    assert "lr=0.1" in page and "PIN=1234" not in page
    assert SECRET not in page + herd.call("metrics").stdout


def test_the_report_has_no_part_of_a_value_that_a_logs_tail_cuts(herd):
    herd.wait(herd.submit(f"T=0123456789{SECRET}x sh -c 'printf $T%0580d; false'"), code=1)
    herd.call("report", "-o", "report.html")
    assert SECRET[-6:] not in (herd / "report.html").read_text()


def test_such_names_are_scrubbed_from_the_usage_that_was_stored(herd):
    (herd / "arbiter/state").mkdir(parents=True)
    hour = int(time.time() // 3600)
    with closing(sqlite3.connect(herd / "arbiter/state/arbiter.db")) as database, database:
        database.executescript((Path(__file__).parent / "arbiter-format-1.sql").read_text())
        database.execute("INSERT INTO usage VALUES (0, 0, ?, 0)", (b"K7MDENGbPx2fiCY",))
        database.execute("UPDATE usage SET hour = ?", (hour,))
    herd.start("arbiter")
    until(lambda: herd.call("usage", code=None).returncode == 0)
    (user,) = herd.json("usage")["users"]
    assert [entry["name"] for entry in user["names"]] == ["train"]
    assert user["gpu_hours"] * 3600e6 == pytest.approx(607_208 + 302_684)
    stored = b"".join(file.read_bytes() for file in (herd / "arbiter/state").glob("arbiter.db*"))
    assert SECRET.encode() not in stored
