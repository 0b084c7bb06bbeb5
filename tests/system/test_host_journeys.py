"""Jobs on hosts that do not have their folder."""

import os
import shutil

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
    until(lambda: "is not shared; --snapshot" in (away.job(job)["reason"] or ""))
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
    away.write("rate.cfg", "0.1\n")
    assert "8 jobs done already" in away.call("run", *words).stderr
    until(lambda: os.listdir(away.home / "incoming") == [])


def test_it_has_the_software_of_a_login_and_its_submitters_settings(away):
    words = ["run", "--snapshot", "--hosts", "n1", "--env", "OWN=b", "--", "sh", "-c"]
    ran = away.call(*words, "echo $FROM_LOGIN $OWN $LR $CONDA_X", env={"LR": "c", "CONDA_X": "d"})
    assert ran.stdout == "yes b c\n"
    own = {name: name for name in ("ENV", "MODULE", "MAMBA_D_STATE", "NVIDIA_TF32_OVERRIDE")}
    assert away.call(*words, "echo $" + " $".join(own), env=own).stdout.split() == list(own)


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
    run(away, "cp -p data/* out/seen")
    assert (away / "out/seen").read_text() == "n1"
    job = away.submit("cat data/x", "--snapshot")
    until(lambda: "data/x is another file there" in (away.job(job)["reason"] or ""))


def test_missing_data_is_never_taken_for_absent_data(away):
    (away / "data").mkdir()
    for name in ("data/x", "last.pt"):
        away.write(name, "1" * 2_000_000)
    away.write("look.sh", "ls data; stat -c %s last.pt")
    assert away.call("logs", run(away, "sh look.sh")["id"]).stdout == "x\n2000000\n"
    run(away, "cat data/*", code=1)
    assert "only a stand-in" in run(away, "mv l*.pt old.pt", code=1)["reason"]
    assert (away / "last.pt").stat().st_size == 2_000_000 and not (away / "old.pt").exists()
    waiting = away.submit("cat data/x", "--snapshot")
    until(lambda: "data/x is not there" in (away.job(waiting)["reason"] or ""))
    run(away, "true")


def test_small_named_files_go_along_and_additions_are_added(away):
    away.write("in.dat", "input\n")
    away.write("table.csv", "head\n")
    away.write("out/large.log", "x" * 2_000_000)
    away.write("add.sh", "echo $1 >> out/large.log")
    script = "cat in.dat > $0/out/{i}; echo {i} >> table.csv; sh add.sh {i}"
    away.call("run", "--snapshot", "--sweep", "i=1..4", "--", "sh", "-c", script, away.folder)
    assert sorted((away / "table.csv").read_text().split()) == [*"1234", "head"]
    assert sorted((away / "out/large.log").read_text()[2_000_000:].split()) == [*"1234"]
    assert sorted(os.listdir(away / "out")) == [*"1234", "large.log"]
    assert (away / "out/4").read_text() == "input\n"


def test_what_a_job_had_written_before_a_reboot_comes_back(away):
    away.write("data.bin", "data")
    job = away.submit("echo 1 > out/last; echo saved; sleep 999", "--snapshot")
    until(lambda: away.call("logs", job).stdout == "saved\n")
    away.cut_power("n1")
    away.boot("n1")
    assert away.wait(job, code=1)[0]["state"] == "lost"
    assert [(away / name).read_text() for name in ("out/last", "data.bin")] == ["1\n", "data"]


def test_it_cannot_leave_jobs_behind(away):
    assert "cannot queue others" in run(away, "gpuherd submit -- true", code=2)["output_tail"]


def test_a_job_that_follows_others_stays_with_their_files(away):
    first = away.submit("true", "--snapshot")
    job = away.submit("true", "--snapshot", "--after", first)
    until(lambda: "the jobs before it" in (away.job(job)["reason"] or ""))


def test_warm_calls_send_their_files(away):
    away.write(
        "work.py", "import os\ndef f(n):\n    open(f'out/{n}', 'w').close()\n    return os.getpid()"
    )
    jobs = away.jobs("run", "--snapshot", "--call", "work.py:f", "--sweep", "n=1..6")
    assert len({job["result"] for job in jobs}) <= 2 and len(os.listdir(away / "out")) == 6


def test_a_folder_of_data_is_listed_whole_or_the_host_is_passed_over(away):
    (away / "data").mkdir()
    for number in range(900):
        away.write(f"data/{number}", "x")
    away.write("look.sh", "ls data | wc -l")
    assert away.call("logs", run(away, "sh look.sh")["id"]).stdout == "900\n"
    for number in range(900, 10_100):
        (away / f"data/{number}").touch()
    job = away.submit("sh look.sh", "--snapshot")
    until(lambda: "it lacks data, which has too many files" in (away.job(job)["reason"] or ""))
    away.call("cancel", job)
    own = away.own("n1") / "project/data"
    shutil.copytree(away / "data", own)
    assert away.call("logs", run(away, "sh look.sh")["id"]).stdout == "10100\n"
    away.wait(away.submit("sh look.sh", "--snapshot"))
    for number in range(5000, 10_100):
        (own / str(number)).unlink()
    away.await_reason(away.submit("sh look.sh", "--snapshot"), "its own data has no")


def test_a_host_with_only_a_part_of_the_data_is_passed_over_unless_it_is_named(away):
    for host, names in (("login", "ab"), ("n1", "a")):
        (away.own(host) / "project/data").mkdir(parents=True)
        for name in names:
            (away.own(host) / "project/data" / name).write_text("x")
    job = away.submit("true", "--snapshot")
    until(lambda: "its own data has no b" in (away.job(job)["reason"] or ""))
    run(away, "true")
    for host in ("login", "n1"):
        (away.own(host) / "project/data").rename(away.own(host) / "project/logs")
    away.wait(away.submit("true", "--snapshot"))


def on_both(campus, name, here, there):
    for host, text in (("n1", there), ("login", here)):
        (campus.own(host) / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (campus.own(host) / "project" / name).write_text(text)


def test_a_host_with_other_data_of_the_same_size_or_with_more_is_passed_over(away):
    def expect_refusal(reason):
        job = away.submit("true", "--snapshot")
        away.await_reason(job, reason)
        away.call("cancel", job)

    on_both(away, "data/a", "new", "old")
    expect_refusal("its own data has no a like")
    on_both(away, "data/a", "new", "new")
    on_both(away, "data/large", "x" * 2**21, "x" * 2**21)
    away.wait(away.submit("true", "--snapshot"))
    os.utime(away.own("n1") / "project/data/large", (1, 1))
    expect_refusal("its own data has no large like")
    (away / "data/large").unlink()
    expect_refusal("its own data has a large that")


@pytest.mark.parametrize("name", ["checkpoints/best.pt", "best.pt"])
@pytest.mark.parametrize("options", [[], ["--hosts", "n1"]])
def test_a_hosts_own_older_output_is_not_read_in_place_of_yours(away, name, options):
    on_both(away, name, "new", "old")
    away.write("look.sh", f"cat {name} > seen")
    os.utime(away.own("n1") / "project" / name, (1, 1))
    away.wait(away.submit("sh look.sh", "--snapshot", *options), code=1)
    away.write("look.sh", f"echo newest > {name}")
    away.wait(away.submit("sh look.sh", "--snapshot"))
    assert (away / name).read_text() == "newest\n"
    assert (away.own("n1") / "project" / name).read_text() == "old"


def test_a_hosts_copy_is_not_read_in_place_of_an_output_written_while_the_job_waited(away):
    on_both(away, "checkpoints/best.pt", "old", "old")
    look = away.write("look.sh", "cat checkpoints/best.pt")
    job = away.submit(f"sh {look}", "--snapshot", "--hosts", "n1", "--held")
    away.wait(
        away.submit("sleep 0.05; echo new > checkpoints/best.pt", "--gpus", 0, "--hosts", "local")
    )
    away.call("release", job)
    away.wait(job, code=1)
