"""Every run says which code it ran."""

import json
import os
import shutil

from herd import gate, until


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_job_has_its_commit_and_whether_that_was_modified(project):
    commit = project.git("rev-parse", "HEAD")
    clean = project.run("true")["code"]
    assert clean == {
        "id": project.git("rev-parse", "HEAD^{tree}"),
        "commit": commit,
        "modified": False,
    }
    project.write("config.yaml", "lr: 2\n")
    edited = project.run("true")["code"]
    assert edited["modified"] and edited["id"] != clean["id"]
    assert f"commit {commit[:12]} with changes" in project.call("show", 2).stdout
    commit = project.commit()
    assert project.run("true")["code"] == {**edited, "commit": commit, "modified": False}


def test_outside_a_work_tree_no_code_is_recorded(herd):
    assert herd.wait(herd.submit("true"))[0]["code"] is None
    assert "no recorded code" in herd.call("diff", 1, code=2).stderr


def test_the_users_repository_is_left_as_it_is(project):
    project.write("new.py", "")
    os.utime(project / "train.sh", (1, 1))
    before = files_in(project / ".git")
    project.run("true")
    project.run("true", "--snapshot")
    assert files_in(project / ".git") == before


def test_untracked_sources_and_configs_are_code_and_outputs_are_not(project):
    project.run("true")
    code = ["lib/model.py", "sweep.json", "experiments/a.yaml", "conf/model/b.json"]
    others = [
        "local.py",
        "data/x.py",
        "results/1.json",
        "logs/hparams.yaml",
        "logs/events",
        "a.csv",
    ]
    for name in [*code, *others, "env/pyvenv.cfg", "env/bin/activate.py", "out/.hydra/config.yaml"]:
        project.write(name, "1")
    project.write("large.json", "1" * (2 << 20))
    assert project.herd.json("diff", 1)["files"] == sorted(code)


def test_a_job_says_what_has_changed_since_it_was_submitted(project):
    job = project.submit("true", "--held")
    project.write("config.yaml", "lr: 2\n")
    project.write("new.py", "")
    project.release(job)
    (warning,) = project.herd.job(job)["warnings"]
    assert warning.endswith("since it was submitted: config.yaml, new.py")


def test_what_a_sweep_writes_does_not_change_its_code(project):
    script = "mkdir out{i}; echo 1 > result{i}.json; sleep 0.05"
    jobs = project.jobs("run", "--sweep", "i=1..9", "--", "sh", "-c", script)
    assert len({job["code"]["id"] for job in jobs}) == 1 and not any(j["warnings"] for j in jobs)


def test_results_have_a_column_for_the_code_only_where_that_differs(project):
    def heading():
        return project.call("results", "--csv").stdout.splitlines()[0].split(",")

    project.run("true 1")
    project.run("true 2")
    assert "code" not in heading()
    project.write("train.sh", "echo second")
    project.run("true 3")
    assert "code" in heading()


def test_diff_has_the_code_the_command_and_the_parameters(project):
    project.call("run", "--sweep", "lr=1", "--", "echo", "{lr}")
    project.write("config.yaml", "lr: 2\x1b\n")
    project.call("run", "--sweep", "lr=2", "--", "echo", "{lr}")
    text = project.call("diff", 1, 2).stdout
    for part in ["command: echo 1 -> echo 2", "parameter lr: 1 -> 2", "\n-lr: 1\n+lr: 2"]:
        assert part in text
    assert "same code" in project.call("diff", 2).stdout


def test_rerun_has_the_code_and_the_environment_of_a_branch_that_has_gone(project, herd):
    project.git("switch", "--create", "other")
    project.commit(train_sh="echo $WHO other $(cat extra.cfg)")
    project.write("extra.cfg", "untracked")
    project.call("submit", "--", "sh", "train.sh", env={"WHO": "first"})
    (first,) = herd.wait(1)
    for words in [("switch", "main"), ("branch", "-D", "other"), ("clean", "--force")]:
        project.git(*words)
    herd.call("stop")
    again = int(herd.call("rerun", 1, "--priority", 3, env={"WHO": "second"}).stdout)
    assert herd.wait(again)[0]["code"] == first["code"]
    assert herd.call("logs", again).stdout == "first other untracked\n"


def test_stored_code_goes_with_its_last_job(project, herd):
    def is_stored(text):
        project.write("probe", text)
        name = project.git("hash-object", "probe")
        return (herd.home / "code/objects" / name[:2] / name[2:]).exists()

    for text in ["true # secret", "true # kept", "true # secret"]:
        project.write("train.sh", text)
        project.run("sh train.sh")
    herd.call("clean", 1)
    herd.wait(int(herd.call("rerun", 3).stdout))
    herd.call("clean", "3-4")
    until(lambda: not is_stored("true # secret"))
    assert is_stored("true # kept")
    herd.wait(int(herd.call("rerun", 2).stdout))
    herd.call("clean")
    until(lambda: not (herd.home / "code").exists())
    assert project.run("true")["code"]["id"]


def test_a_work_tree_that_hangs_holds_up_no_job(project, herd):
    project.write(
        "bin/git", f'#!/bin/sh\n(cd {herd.folder}; {gate("git")})\nexec {shutil.which("git")} "$@"'
    )
    (project / "bin/git").chmod(0o755)
    herd.env["PATH"] = f"{project / 'bin'}:{herd.env['PATH']}"
    jobs = project.jobs("run", "--sweep", "i=1..30", "--", "true", "{i}")
    assert {job["code"] for job in jobs} == {None}
    assert "not recorded" in herd.call("show", 1).stdout
    herd.open_gate("git")
    until(lambda: project.run("true")["code"])


def test_a_warm_process_records_the_code_of_each_call(project):
    project.commit(work_py="def f(): return 1")
    (first,) = project.jobs("run", "--group", "g", "--call", "work.py:f")
    project.write("work.py", "def f(): return 2")
    (second,) = project.jobs("run", "--group", "g", "--call", "work.py:f")
    assert second["result"] == 2 and second["code"]["id"] != first["code"]["id"]


def test_a_batch_keeps_its_code_in_its_record(batch, project):
    jobs = [
        {"name": "edit", "command": "echo echo second > train.sh", "gpus": 0},
        {"command": "sh train.sh > frozen", "snapshot": True, "after": "edit"},
        {"command": "sh train.sh > live", "after": "edit"},
    ]
    project.write("jobs.json", json.dumps(jobs))
    edit, frozen, live = project.jobs("cluster", "jobs.json")
    assert (project.read("frozen"), project.read("live")) == ("first\n", "second\n")
    assert edit["code"] == frozen["code"] != live["code"]
    assert "+echo second" in project.call("diff", "--cluster", "jobs.json", 2, 3).stdout
