"""What a job writes in its snapshot comes into the project, and nothing there is lost."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from herd import sqrt_job, until
from project import Project, outside_gate


def test_what_it_writes_is_in_the_project_when_it_has_ended(anywhere, herd):
    anywhere.write("last.pt", "old")
    anywhere.write("best.pt", "old")
    script = """
        mkdir -p out/deep; echo 1 > out/deep/a; echo 2 > b; echo 3 > ../c; ln -s "$PWD/out" latest
        mv last.pt before.pt; echo new > last.pt; echo new > tmp; mv tmp best.pt
        echo "\\"$PWD/b\\"" > $GPUHERD_RESULT; exit 3"""
    job = anywhere.run(script, "--snapshot", code=1)
    assert job["result"] == str(anywhere / "b") and not job["warnings"]
    herd.call("stop")
    names = ["latest/deep/a", "b", "../c", "before.pt", "last.pt", "best.pt"]
    assert [anywhere.read(name).strip() for name in names] == "1 2 3 old new new".split()
    assert not list((herd.home / "copies").iterdir())


def test_it_never_overwrites_a_newer_edit(anywhere, herd):
    anywhere.commit(notes_txt="old\n", table_csv="head\n", kept_py="old\n")
    writes = "for f in notes.txt config.yaml new.txt; do echo job > $f; done"
    script = f"{writes}; echo row >> table.csv; rm kept.py; {outside_gate(herd)}"
    job = anywhere.submit(script, "--snapshot")
    herd.await_start("a")
    for name in ["config.yaml", "new.txt"]:
        anywhere.write(name, "user\n")
    anywhere.write("table.csv", "head\nuser\n")
    herd.open_gate("a")
    assert len(herd.wait(job)[0]["warnings"]) == 2
    expected = {
        **dict.fromkeys(["notes.txt", "config.job1.yaml", "new.job1.txt"], "job\n"),
        **dict.fromkeys(["config.yaml", "new.txt"], "user\n"),
        **{"table.csv": "head\nuser\nrow\n", "kept.py": "old\n"},
    }
    assert {name: anywhere.read(name) for name in expected} == expected


def test_a_sweep_shares_its_copies_and_fills_one_folder(anywhere, herd):
    script = "mkdir -p out; touch out/{i}; pwd -P"
    anywhere.call(
        "run", "--snapshot", "--name", "s", "--sweep", "i=1..20", "--", "sh", "-c", script
    )
    assert len(list((anywhere / "out").iterdir())) == 20
    assert len({line for line in herd.call("logs", "s").stdout.split() if "/" in line}) <= 3


def test_a_killed_keeper_loses_no_file(project, herd):
    job = project.submit(
        f"echo $PPID > ../keeper; echo 1 > out; echo $PPID; {outside_gate(herd)}", "--snapshot"
    )
    herd.await_start("a")
    os.kill(int(until(lambda: herd.call("logs", job).stdout)), signal.SIGKILL)
    assert herd.wait(job, code=1)[0]["state"] == "lost" and project.read("out") == "1\n"


def test_files_that_do_not_fit_fail_the_job_and_are_kept(herd, small_disk):
    project = Project(herd, small_disk / "project")
    project.commit(train_sh="")
    job = project.run("head -c 5000000 /dev/zero > large", "--snapshot", code=1)
    assert "No space left" in job["reason"]
    herd.call("stop")
    assert [path.stat().st_size for path in herd.home.glob(f"copies/*/fs{project.root}/large")] == [
        5000000
    ]


@pytest.mark.parametrize(
    "script",
    [
        "mv last.pt old/first.pt; echo new > last.pt",
        "mv last.pt old/deep/first.pt; echo new > last.pt",
        "mv out old/run; mkdir out; echo new > out/m.pt",
        "cp -r out old/run",
        "mkdir ../staged/x; cp -r out ../staged/x; rm -f ../staged/x/out/*; rm -r ../staged/x",
        "mkfifo pipe; echo new > model.pt",
        "rm -rf out; mkdir out; echo new > out/other.pt",
    ],
)
def test_it_leaves_the_files_that_a_plain_run_leaves(anywhere, herd, script):
    found = []
    for option in ["--no-snapshot", "--snapshot"]:
        anywhere.git("clean", "-dfx")
        (anywhere / "../staged").mkdir(exist_ok=True)
        for name in ["last.pt", "out/m.pt", "old/deep/x"]:
            anywhere.write(name, name)
        anywhere.run(script, option)
        files = [path for path in anywhere.root.rglob("*") if path.is_file()]
        names = {str(path.relative_to(anywhere.root)): path for path in files}
        kept = [name for name in names if not name.startswith((".git/", "out.before"))]
        found.append({name: names[name].read_text() for name in kept})
    assert found[0] == found[1]


def test_runs_that_took_the_same_new_folder_are_kept_apart(project, herd):
    script = "mkdir -p logs/v0/ckpt; echo $0 > logs/v0/params; touch logs/v0/ckpt/$0; "
    script += outside_gate(herd)
    for name in "ab":
        project.call("submit", "--snapshot", "--", "sh", "-c", script, name)
        herd.await_start("a")
        (herd / "a.started").unlink()
    herd.open_gate("a")
    herd.wait("1-2")
    runs = [
        ((run / "params").read_text(), os.listdir(run / "ckpt"))
        for run in (project / "logs").iterdir()
    ]
    assert sorted(runs) == [("a\n", ["a"]), ("b\n", ["b"])]


@pytest.mark.runs_kernels
def test_a_kernel_job_that_it_submits_writes_into_the_project(project, herd):
    project.write("jobs.json", json.dumps([sqrt_job(count=4)]))
    project.run("gpuherd submit --after $GPUHERD_JOB_ID jobs.json", "--snapshot")
    herd.wait(2)
    assert (project / "y.npy").exists()


def test_a_sweep_adds_to_one_json_file(project):
    project.write("results.json", "[]")
    add = "import json; r = json.load(open('results.json'))\n"
    add += "json.dump([*r, {i}], open('results.json', 'w'))"
    words = ["--snapshot", "--max-running", 1, "--sweep", "i=1..3", "--", "python3", "-c", add]
    project.call("run", *words)
    assert project.read("results.json") == "[1, 2, 3]"


def test_what_a_job_has_removed_does_not_stay_among_its_outputs(project):
    project.run("mkdir out; touch out/.make.sh; git add out; touch out/old")
    project.run("rm out/*; touch out/new", "--snapshot")
    assert [path.name for path in (project / "out").glob("[a-z]*")] == ["new"]
    assert (project / "out/.removed-by-job2/old").exists()


def test_tracked_results_that_a_job_has_removed_are_set_aside_unless_you_have_edited_them(project):
    project.commit(**{f"res/{name}_csv": "old" for name in "abc"})
    job = project.submit("rm -r res; mkdir res; echo new > res/a.csv", "--snapshot", "--held")
    project.write("res/c.csv", "mine")
    project.release(job)
    left = {path.name: path.read_text() for path in (project / "res").glob("*.csv")}
    assert left == {"a.csv": "new\n", "c.csv": "mine"}
    assert project.read("res/.removed-by-job1/b.csv") == "old"


def test_jobs_that_end_together_may_remove_the_same_files(project, herd):
    project.commit(**{f"res/{number}_csv": "old" for number in range(200)})
    script = f"rm res/*; until [ -e {herd / 'go'} ]; do sleep 0.01; done"
    jobs = [project.submit(script, "--snapshot") for _ in range(3)]
    until(lambda: all(job["state"] == "running" for job in herd.jobs("status")))
    herd.open_gate("go")
    herd.wait(*jobs)
    assert not list((project / "res").glob("*.csv"))


def test_a_result_names_the_folder_that_its_run_has_got(project, herd):
    result = '{"logs": "logs/v0/best"}'
    script = f"mkdir -p logs/v0; echo $0 > logs/v0/best; echo '{result}' > $GPUHERD_RESULT"
    for name in "ab":
        project.call(
            "submit", "--snapshot", "--", "sh", "-c", f"{script}; {outside_gate(herd)}", name
        )
        herd.await_start("a")
        (herd / "a.started").unlink()
    herd.open_gate("a")
    assert [project.read(job["result"]["logs"]) for job in herd.wait("1-2")] == ["a\n", "b\n"]


def test_a_job_that_has_written_through_a_copied_link_fails(project):
    project.write("data/a.bin", "old")
    job = project.submit("cp -r data work; echo new > work/a.bin", "--snapshot")
    assert "copied only the link" in project.herd.wait(job, code=1)[0]["reason"]


def test_finish_does_not_hide_that_its_files_do_not_fit(herd, small_disk):
    project = Project(herd, small_disk / "project")
    project.commit(train_sh="")
    job = project.submit(f"head -c 100M /dev/zero > model.pt; {outside_gate(herd)}", "--snapshot")
    herd.await_start("a")
    assert "is failed all the same" in herd.call("finish", job, code=2).stderr


def test_jobs_that_share_a_database_share_its_journal(project):
    project.write(
        "add.py",
        """
        import sqlite3
        db = sqlite3.connect("runs.db", timeout=60, isolation_level=None)
        for _ in range(100):
            db.execute("insert into runs values (1)")
        """,
    )
    with closing(sqlite3.connect(project / "runs.db")) as db:
        db.executescript("pragma journal_mode = wal; create table runs (n)")
        project.call("run", "--snapshot", "--sweep", "i=1..3", "--", "python3", "add.py", "{i}")
        assert db.execute("select count(*) from runs").fetchone() == (300,)
