"""A snapshot runs the code as it was submitted, and all else is live."""

import json
import os
import subprocess
import sys

import pytest

from herd import gate
from project import FROZEN, Project, outside_gate


def test_edits_and_another_branch_do_not_reach_it(project):
    project.write("lib/new.py", "untracked\n")
    script = f"sh train.sh; cat config.yaml lib/new.py {project / 'config.yaml'}; ls *.py lib"
    job = project.submit(script, *FROZEN)
    project.git("switch", "--create", "other")
    project.git("rm", "train.sh")
    project.write("lib/later.py", "")
    project.write("local.py", "")
    project.commit(config_yaml="lr: 2\n")
    assert (
        project.release(job).split() == "first lr: 1 untracked lr: 1 local.py lib: new.py".split()
    )
    assert not project.herd.job(job)["warnings"]


def test_data_is_live_at_its_usual_paths(project, herd):
    (project / "linked").symlink_to("../beside")
    project.commit()
    job = project.submit("cat data/x ../beside/y linked/y new.csv; echo 5 > data/z", *FROZEN)
    for name, text in {"data/x": "1", "../beside/y": "2", "new.csv": "3"}.items():
        project.write(name, text)
    assert project.release(job) == "1223" and project.read("data/z") == "5\n"


def test_so_it_is_from_a_folder_without_code(project):
    (project / "runs/1").mkdir(parents=True)
    job = project.submit("sh ../../train.sh > out", "--cwd", "runs/1", *FROZEN)
    project.write("train.sh", "echo second")
    project.release(job)
    assert project.read("runs/1/out") == "first\n"


def test_a_job_that_changes_its_code_does_not_change_that_of_the_next(project):
    script = "sh train.sh > out{i}; echo echo {i} > train.sh"
    project.call(
        "run", "--snapshot", "--max-running", 1, "--sweep", "i=1..3", "--", "sh", "-c", script
    )
    assert {project.read(f"out{i}") for i in (1, 2, 3)} == {"first\n"}


def test_retry_keeps_the_snapshot_unless_it_is_told(project, herd):
    project.write("train.sh", "echo broken; exit 1")
    job = project.run("sh train.sh", "--snapshot", code=1)["id"]
    project.write("train.sh", "echo mended")
    herd.call("retry", job)
    herd.wait(job, code=1)
    herd.call("retry", job, "--snapshot", "--after-any", herd.submit(gate("a")))
    project.write("train.sh", "exit 1")
    herd.open_gate("a")
    herd.wait(job)


@pytest.mark.parametrize("how", ["path", "finder"])
def test_an_editable_install_imports_the_frozen_code(project, herd, how):
    project.write("src/pkg/__init__.py", "")
    project.write("src/pkg/model.py", "print('first')")
    project.commit(_gitignore=".venv\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (packages,) = project.root.glob(".venv/lib/*/site-packages")
    finder = f"""
        import importlib.util, sys
        class Finder:
            def find_spec(self, name, path=None, target=None):
                if name == "pkg":
                    path = "{project / "src/pkg/__init__.py"}"
                    return importlib.util.spec_from_file_location(name, path)
        sys.meta_path.append(Finder())
    """
    project.write(packages / "pkg_finder.py", finder)
    project.write(
        packages / "pkg.pth", str(project / "src") if how == "path" else "import pkg_finder"
    )
    project.write(packages / "sitecustomize.py", "print('customized')")
    job = project.submit(
        f"PYTHONPATH=$PYTHONPATH:{packages} .venv/bin/python -c 'import pkg.model'", *FROZEN
    )
    project.write("src/pkg/model.py", "print('second')")
    assert project.release(job) == "customized\nfirst\n"


def test_a_warm_process_belongs_to_one_snapshot(anywhere, herd):
    source = "import os\ndef f(i):\n    open(f'out{i}', 'w').close()\n    return [%d, os.getpid()]"
    words = ["--snapshot", "--group", "g", "--max-running", 1, "--call", "work.py:f"]
    for version in (1, 2):
        anywhere.write("work.py", source % version)
        anywhere.call("submit", "--held", "--sweep", f"i={version}1..{version}3", *words)
    anywhere.write("work.py", "")
    herd.call("release", "g")
    results = [job["result"] for job in herd.wait("g")]
    assert [version for version, _ in results] == [1, 1, 1, 2, 2, 2]
    assert len(list(anywhere.root.glob("out*"))) == 6


def test_what_a_job_submits_has_its_snapshot_and_outlasts_its_copy(project, herd):
    job = project.submit("gpuherd submit --held -- sh -c 'sh train.sh > out'", *FROZEN)
    project.write("train.sh", "echo second")
    inner = int(project.release(job))
    herd.call("stop")
    project.release(inner)
    assert project.read("out") == "first\n"


def test_outside_a_work_tree_the_folders_sources_and_configs_are_taken(herd):
    herd.configure(snapshot=True)
    project = Project(herd)
    for text in ["1", "2"]:
        for name in ["a.sh", "conf/b.yaml", "c.csv"]:
            project.write(name, text)
        if text == "1":
            frozen = project.submit("cat a.sh conf/b.yaml c.csv", "--held")
            live = project.submit("cat a.sh", "--held", "--no-snapshot")
    assert (project.release(frozen), project.release(live)) == ("112", "2")
    assert herd.job(frozen)["code"]["commit"] is None


def test_too_much_code_is_refused_before_anything_runs(project):
    for number in range(17):
        with open(project / f"{number}.py", "wb") as file:
            file.truncate(16 << 20)
    assert "over the limit" in project.call("run", "--snapshot", "--", "true", code=2).stderr


def test_a_file_of_data_is_a_file(project):
    project.write("w.pt", "old")
    project.run(
        "cp -a w.pt init.pt; echo new > w.pt; find . -name w.pt -type f > found", "--snapshot"
    )
    assert [project.read(name) for name in ("init.pt", "w.pt", "found")] == [
        "old",
        "new\n",
        "./w.pt\n",
    ]


def test_a_job_finds_what_those_before_it_have_written_although_it_looks_like_code(project):
    project.write("stats.json", "old")
    jobs = [
        {"name": "prepare", "command": "echo new > stats.json; echo made > made.py"},
        {"command": "cat stats.json made.py > seen", "after": "prepare"},
    ]
    project.call("run", "--snapshot", "-", input=json.dumps(jobs))
    assert project.read("seen") == "new\nmade\n"


def test_it_finds_what_a_job_without_a_snapshot_has_overwritten_and_no_edit(project, herd):
    files = "best.yaml", "out/splits.csv", "prompt.txt", "other.txt"
    for name in files:
        project.write(name, "old\n")
    prepare = f"cat prompt.txt; echo new | tee best.yaml > $1/splits.csv; {outside_gate(herd)}"
    project.commit(prepare_sh=prepare)
    jobs = [
        {"name": "prepare", "command": "sh prepare.sh out"},
        {"name": "between", "command": "true", "after": "prepare", "snapshot": True},
        {"command": f"cat {' '.join(files)} > seen", "after": "between", "snapshot": True},
    ]
    project.call("submit", "-", input=json.dumps(jobs))
    herd.await_start("a")
    for name in files[2:]:
        project.write(name, "edited\n")
    herd.open_gate("a")
    project.call("wait", "1-3")
    assert project.read("seen").split() == ["new", "new", "old", "old"]


@pytest.mark.parametrize("name", ["splits.csv", "params.json"])
def test_it_finds_that_although_the_job_before_it_was_running_already(project, herd, name):
    project.write(name, "old")
    project.commit(prepare_sh=f"{outside_gate(herd)}; echo new > {name}")
    # git reads a file again and again while it is as new as its index.
    os.utime(project / name, (1e9, 1e9))
    project.git("status")
    first = project.submit("sh prepare.sh")
    herd.await_start("a")
    second = project.submit(f"cat {name} > seen", "--snapshot", "--after", first)
    herd.open_gate("a")
    herd.wait(second)
    assert project.read("seen") == "new\n"


def test_inner_clones_and_scripts_are_frozen_and_a_newer_package_is_not_found(project, herd):
    inner = Project(herd, project / "vendor")
    inner.commit(tracked_txt="1")
    project.write("vendor/new.py", "1")
    project.write("train", "#!/bin/sh\necho 1")
    (project / "train").chmod(0o755)
    job = project.submit("cat vendor/tracked.txt vendor/new.py; ./train; test ! -e utils", *FROZEN)
    for name in ["vendor/tracked.txt", "vendor/new.py", "train", "utils/__init__.py"]:
        project.write(name, "2")
    assert project.release(job) == "111\n"


def test_a_tracked_folder_that_has_become_a_link_is_data(project):
    project.write("sets/README.md", "")
    project.commit()
    (project / "sets").rename(project / "../scratch")
    (project / "sets").symlink_to("../scratch")
    project.run("test -e sets/README.md", "--snapshot")


def test_first_snapshots_may_be_taken_at_the_same_time(project, herd):
    herd.pid()
    clients = [herd.start("submit", "--snapshot", "--", "true", cwd=project.root) for _ in range(4)]
    assert [client.wait() for client in clients] == [0] * 4


def test_a_tracked_output_is_as_old_as_it_is_in_the_project(project):
    project.commit(table_csv="old")
    project.write("data/raw", "new")
    os.utime(project / "table.csv", (1, 1))
    project.run("test data/raw -nt table.csv && test train.sh -nt table.csv", "--snapshot")


@pytest.mark.parametrize("mark", ["data/.gitkeep", "data/download.sh", "other.sh"])
def test_python_walks_into_folders_of_data(project, mark):
    project.write(mark, "")
    project.commit(_gitignore="*.jpg\n")
    for name in ("data/cats/1.jpg", "data/dogs/2.jpg", "out/old.pt"):
        project.write(name, "")
    (project / "own").symlink_to("data")
    project.write(
        "look.py",
        """
        import os, pathlib, shutil
        for top in (".", "data"):
            assert len(list(pathlib.Path(top).rglob("*.jpg"))) == 2
            assert sum(name.endswith(".jpg") for *_, names in os.walk(top) for name in names) == 2
        shutil.rmtree("out", ignore_errors=True)
        os.makedirs("out")
        open("out/new.pt", "w")
        """,
    )
    project.run(f"{sys.executable} look.py", "--snapshot")
    assert os.listdir(project / "out") == ["new.pt"]


def test_a_folder_that_git_only_keeps_is_live(project):
    project.write("ckpt/.gitkeep", "")
    project.commit(_gitignore="*.pt\n")
    project.write("look.py", f"import os; os.stat({str(project / 'ckpt/a.pt')!r})")
    project.run(f"touch ckpt/a.pt; {sys.executable} look.py", "--snapshot")


@pytest.mark.parametrize(("name", "other"), [("a.json", "b.json"), ("a.yaml", "log.txt")])
def test_a_config_that_it_names_is_frozen_in_any_folder(project, name, other):
    project.write(f"exp/{name}", "1")
    project.write(f"exp/{other}", "")
    job = project.submit(f"cat exp/{name}", *FROZEN)
    project.write(f"exp/{name}", "2")
    assert project.release(job) == "1"


def test_an_archive_made_by_python_has_the_data(project):
    project.write("data/deep/a.bin", "")
    project.write(
        "pack.py", "import tarfile\nwith tarfile.open('all.tar', 'w') as t: t.add('data')"
    )
    project.run("python3 pack.py; tar tf all.tar | grep -x data/deep/a.bin", "--snapshot")
