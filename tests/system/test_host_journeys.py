"""Jobs on hosts that do not have their folder."""

import os

import pytest
from herd import until


@pytest.fixture
def away(campus):
    campus.project(train_sh="echo $1 > out/$1.txt; cat rate.cfg", rate_cfg="0.1\n")
    (campus / "out").mkdir()
    campus.call("hosts", "add", "n1")
    return campus


def run(campus, script, *options, code=0):
    return campus.jobs(
        "run", "--snapshot", "--hosts", "n1", *options, "--", "sh", "-c", script, code=code
    )[0]


def test_a_folder_with_the_same_path_is_not_taken_for_the_same(away):
    (away.own("n1") / "project").mkdir()
    job = away.submit("touch made")
    until(lambda: "is not shared; --snapshot" in away.job(job)["reason"])
    assert away.job(job)["attempts"] == 0 and os.listdir(away.own("n1") / "project") == []
    away.call("update", job, "--snapshot")
    assert away.wait(job)[0]["host"] == "n1"
    assert sorted(os.listdir(away.folder)) == ["made", "out", "rate.cfg", "train.sh"]


def test_a_sweep_takes_its_code_along_and_its_files_come_back(away):
    away.call("hosts", "add", "n2")
    words = ["--snapshot", "--resume", "--sweep", "i=1..8", "--", "sh", "train.sh", "{i}"]
    away.call("submit", "--held", *words)
    away.write("rate.cfg", "0.2\n")
    away.call("release", "1-8")
    assert {job["host"] for job in away.wait()} == {"n1", "n2"}
    assert [(away / f"out/{i}.txt").read_text() for i in range(1, 9)] == [
        f"{i}\n" for i in range(1, 9)
    ]
    assert away.call("logs", 8).stdout == "0.1\n"
    assert "8 jobs done already" in away.call("run", *words).stderr
    until(lambda: os.listdir(away.home / "incoming") == [])


def test_it_has_the_variables_of_a_login_and_its_own(away):
    words = ["run", "--snapshot", "--hosts", "n1", "--env", "OWN=b", "--", "sh", "-c"]
    ran = away.call(*words, "echo $FROM_LOGIN $OWN $SECRET", env={"SECRET": "c"})
    assert ran.stdout == "yes b\n"


def test_large_files_folders_and_links_come_back(away):
    run(
        away, "mkdir -p a/b; head -c 3000001 /dev/urandom > a/b/c; ln -s b/c a/d; sha1sum a/d > sum"
    )
    away.tool("sha1sum", "-c", "sum")
    assert (away / "a/d").is_symlink()
    assert "only links into" in run(away, "ln -s /etc far")["warnings"][0]
    assert not (away / "far").exists()


def test_nothing_in_the_project_is_lost_to_what_comes_back(away):
    away.write("out/table.csv", "old\n")
    run(away, "echo new > $(echo out)/table.csv; echo 0.3 > rate.cfg")
    names = ["out/table.csv", "out/table.before1.csv", "rate.cfg"]
    assert [(away / name).read_text() for name in names] == ["new\n", "old\n", "0.3\n"]


def test_the_hosts_own_folder_gives_the_data(away):
    for host in ("login", "n1"):
        (away.own(host) / "project/data").mkdir(parents=True)
        (away.own(host) / "project/data/x").write_text(host)
    (away.own("n1") / "project/out").mkdir()
    run(away, "cat data/x > out/seen")
    assert (away / "out/seen").read_text() == "n1"


def test_a_job_does_not_succeed_without_its_data(away):
    (away / "data").mkdir()
    away.write("data/x", "1")
    assert "looked into data/" in run(away, "ls data | wc -l", code=1)["reason"]
    job = away.submit("cat data/x", "--snapshot")
    until(lambda: "data/x is not there" in away.job(job)["reason"])


def test_a_job_that_follows_others_stays_with_their_files(away):
    first = away.submit("true", "--snapshot")
    job = away.submit("true", "--snapshot", "--after", first)
    until(lambda: "the jobs before it" in away.job(job)["reason"])


def test_warm_calls_send_their_files(away):
    away.write(
        "work.py", "import os\ndef f(n):\n    open(f'out/{n}', 'w').close()\n    return os.getpid()"
    )
    jobs = away.jobs("run", "--snapshot", "--call", "work.py:f", "--sweep", "n=1..6")
    assert len({job["result"] for job in jobs}) <= 2 and len(os.listdir(away / "out")) == 6
