"""No answer depends on how fast a job has failed, or on what has been removed since."""

import pytest

from herd import gate, until


def ids(jobs):
    return [job["id"] for job in jobs]


def await_end(herd, job):
    """Unlike `wait`, this reports nothing."""
    until(lambda: herd.job(job)["finished_at"])


def fail_one_shard(herd, *options):
    await_end(herd, herd.submit("exit 1", "--name", "shard", *options))
    herd.submit(gate("a"), "--name", "shard", *options)
    herd.await_start("a")


@pytest.mark.parametrize("others", [1, 40])
def test_a_name_means_all_its_jobs_until_a_failure_is_dropped(herd, others):
    await_end(herd, herd.submit("exit 1", "--name", "shard"))
    for shard in range(others):
        herd.submit(f"true {shard}", "--name", "shard")
    assert "`gpuherd clean 1` drops it" in herd.call("wait", "shard", code=1).stderr
    assert ids(herd.jobs("results", "shard")) == [*range(1, others + 2)]
    merge = herd.call("submit", "--after", "shard", "--", "true")
    assert "gpuherd clean 1" in merge.stderr
    assert herd.wait(int(merge.stdout), code=1)[0]["state"] == "skipped"

    herd.call("clean", 1)
    assert len(herd.wait("shard")) == others
    herd.wait(herd.submit("true", "--after", "shard"))


def test_a_failure_in_an_earlier_sweep_can_be_dropped(herd):
    herd.call("run", "--name", "t", "--sweep", "i=1,2", "--", "test", "{i}", "=", "2", code=1)
    herd.submit("true", "--name", "t")
    herd.wait("t", code=1)
    herd.call("clean", 1)
    assert ids(herd.wait("t")) == [2, 3]


@pytest.mark.parametrize("others", [0, 40])
def test_the_same_job_again_replaces_the_one_that_has_ended(herd, others):
    herd.wait(herd.submit("test -e mended", "--name", "fit", "--group", "exp"), code=1)
    herd.run(*[{"name": "fit", "command": f"true {n}"} for n in range(others + 1)])
    (herd / "mended").touch()
    again = herd.submit("test -e mended", "--name", "fit", "--memory", "1GiB")
    assert ids(herd.wait("fit")) == [*range(2, again + 1)]
    herd.wait(herd.submit("true", "--after", "fit"))
    assert herd.jobs("retry", "--failed") == []
    assert herd.wait("exp", code=1) == herd.wait(1, code=1)
    assert herd.json("clean", "fit") == {"removed": again}


@pytest.mark.parametrize("options", [["--env", "SHARD=2"], ["--cwd", "/"]])
def test_a_job_with_other_variables_or_another_folder_replaces_none(herd, options):
    script = 'test -n "$SHARD" || test $PWD = /'
    herd.wait(herd.submit(script, "--name", "fit"), code=1)
    herd.wait(herd.submit(script, "--name", "fit", *options))
    assert ids(herd.wait("fit", code=1)) == [1, 2]


def test_a_large_sweep_replaces_all_its_earlier_jobs(herd):
    sweep = ["--name", "s", "--held", "--sweep", "i=1..1000", "--", "true", "{i}"]
    herd.call("submit", *sweep)
    herd.call("cancel", "s")
    herd.call("submit", *sweep)
    assert ids(herd.jobs("status", "s")) == [*range(1001, 2001)]
    assert ids(herd.jobs("status", "s[i=7]")) == [1007]
    herd.call("retry", 7)
    assert ids(herd.jobs("status", "s[i=7]")) == [7, 1007]


@pytest.mark.parametrize(
    "words",
    [
        ["--name", "7", "--", "true"],
        ["--name", "1-3", "--lines", "-"],
        ["--name", "{i}", "--sweep", "i=1..2", "--", "true"],
    ],
)
def test_a_name_that_reads_as_an_id_is_refused(herd, words):
    assert "would pass for an id" in herd.call("submit", *words, input="true", code=2).stderr


def test_a_program_whose_name_reads_as_an_id_still_runs(herd):
    (herd / "1").symlink_to("/bin/true")
    assert herd.jobs("run", "--", "./1")[0]["name"] == "run1"


def test_a_bare_wait_answers_once_for_failures_that_nobody_was_told_of(herd):
    herd.call("run", "--", "false", code=1)
    herd.run({"command": "false"}, code=1)
    herd.wait(herd.submit("exit 2"), code=1)
    assert herd.wait() == []

    await_end(herd, herd.submit("exit 3"))
    herd.submit("true", "--after", 2)
    herd.call("logs", "-f", 4)
    herd.call("stop")
    assert [job["state"] for job in herd.wait(code=1)] == ["failed", "skipped"]
    assert herd.wait() == []

    herd.call("retry", 4)
    await_end(herd, 4)
    assert ids(herd.wait(code=1)) == [4]


def test_a_bare_wait_inside_a_job_answers_for_that_jobs_own_failures(herd):
    await_end(herd, herd.submit("false"))
    late = "gpuherd submit -- false; until gpuherd status 3 | grep -q failed; do sleep 0.05; done"
    herd.call("run", "--gpus", 0, "--", "sh", "-c", f"{late}; gpuherd wait", code=1)
    herd.call("run", "--gpus", 0, "--", "gpuherd", "wait")
    assert ids(herd.wait(code=1)) == [1]


def test_python_waits_in_the_same_way(herd):
    await_end(herd, herd.submit("false"))
    script = "import gpuherd; print([[j['id'] for j in gpuherd.Queue().wait()] for _ in 'ab'])"
    assert herd.run_script(script).stdout == "[[1], []]\n"


def test_clean_does_not_make_a_bare_wait_succeed(herd):
    await_end(herd, herd.submit("false"))
    herd.call("clean")
    assert "job 1 did not succeed" in herd.call("wait", code=1).stderr
    herd.call("wait")


@pytest.mark.parametrize("name", [[], ["shard"], ["exp"]])
def test_clean_keeps_the_failures_of_a_name_that_is_not_done(herd, name):
    fail_one_shard(herd, "--group", "exp")
    assert "kept 1 finished job" in herd.call("clean", *name).stderr
    herd.open_gate("a")
    assert ids(herd.wait("shard", code=1)) == [1, 2]
    assert herd.json("clean", *name) == {"removed": 2}


def test_clean_leaves_an_unfinished_sweep_whole(herd):
    herd.submit_sweep(f"test {{i}} != 3 || {{ {gate('a')}; }}", 3)
    herd.wait("1-2")
    assert herd.json("clean") == {"removed": 0}
    herd.open_gate("a")
    assert len(herd.wait("sweep")) == 3


def test_a_sweep_leaves_the_history_whole_and_only_after_later_jobs_have_filled_it(herd):
    herd.configure(history_jobs=10)
    herd.submit_sweep("true {i}", 700, "--held")
    herd.run(*[{"command": "true"}] * 30)
    until(lambda: len(herd.jobs("status")) == 710)
    herd.call("cancel", "sweep")
    herd.run(*[{"command": "true"}] * 9)
    herd.call("stop")
    assert len(herd.jobs("results", "sweep")) == 700

    herd.run(*[{"command": "true"}] * 2)

    def rows():
        table = herd.call("results", "--csv", "sweep", code=None)
        return table.stdout.count("cancelled") if table.returncode == 0 else None

    seen = set()
    until(lambda: seen.add(rows()) or None in seen)
    assert seen <= {700, None}


def test_a_trimmed_failure_counts_for_its_name_until_it_is_dropped(herd):
    herd.configure(history_jobs=3)
    fail_one_shard(herd)
    herd.run(*[{"command": "true"}] * 5)
    until(lambda: herd.call("status", 1, code=None).returncode == 2)
    herd.open_gate("a")
    said = herd.call("wait", "shard", code=2).stderr
    assert "job 1 did not succeed" in said and "gpuherd clean 1" in said
    assert herd.wait(herd.submit("true", "--after", "shard"), code=1)[0]["state"] == "skipped"
    herd.call("clean", 1)
    herd.wait("shard")


def test_a_name_whose_jobs_were_all_trimmed_keeps_each_failure_until_it_is_replaced(herd):
    herd.configure(history_jobs=4)
    for code in (1, 2):
        herd.wait(herd.submit(f"exit {code}", "--name", "x"), code=1)
    herd.run({"command": "true", "sweep": {"i": {"from": 1, "to": 10}}})
    herd.run({"command": "true", "sweep": {"i": {"from": 1, "to": 10}}})
    until(lambda: herd.call("show", 2, code=None).returncode == 2)
    herd.wait(herd.submit("true", "--name", "x"))
    assert herd.call("wait", "x", code=None).returncode != 0
    herd.call("clean", 1)
    assert "job 2" in herd.call("wait", "x", code=None).stderr
    again = herd.submit("exit 2", "--name", "x", "--held")
    herd.call("cancel", again)
    assert "job 2 " not in herd.call("wait", "x", code=1).stderr
