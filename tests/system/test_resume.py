"""`--resume` does only what is missing, failed or out of date."""

import os
import signal

import numpy as np
import pytest

from herd import gate, sqrt_job

SHARD = """
    import sys, helper
    open("runs", "a").write(sys.argv[1] + " ")
    open(sys.argv[2], "w").write(str(helper.work(open(sys.argv[1]).read())))
"""


@pytest.fixture
def resume(herd):
    """Runs the sweep again, and gives the shards that were done."""
    herd.write("shard.py", SHARD)
    herd.write("helper.py", "def work(text): return int(text)")
    for name in "abc":
        herd.write(name, "1")

    herd.write("runs", "")

    def again(*options, code=0):
        before = len((herd / "runs").read_text())
        words = ["--sweep", "f=a,b,c", "--", "python3", "-B", "shard.py", "{f}", "{f}.out"]
        herd.call("run", *options, *words, code=code)
        return sorted((herd / "runs").read_text()[before:].split())

    return again


@pytest.mark.parametrize("options", [["--resume"], ["--resume", "--snapshot"]])
def test_it_does_what_has_failed_has_changed_or_has_gone(herd, resume, options):
    herd.write("b", "bad")
    assert resume(*options[1:], code=1) == ["a", "b", "c"]
    assert resume(*options, code=1) == ["b"]
    herd.write("b", "2")
    herd.write("c", "3")
    assert resume(*options) == ["b", "c"]
    herd.call("stop")
    (herd / "shard.py").touch()
    assert resume(*options) == []
    (herd / "a.out").unlink()
    assert resume(*options) == ["a"]
    assert len(herd.jobs("results", "python3")) == 3


def test_it_sees_a_module_that_the_script_imports(herd, resume):
    resume()
    herd.write("unrelated.py", "")
    assert resume("--resume") == []
    herd.write("helper.py", "def work(text): return 2 * int(text)")
    assert resume("--resume") == ["a", "b", "c"]


def test_what_follows_a_job_that_runs_again_runs_again(herd):
    jobs = [
        {"name": "part", "command": "cat {i}.txt", "sweep": {"i": [1, 2, 3]}},
        {"name": "merge", "command": "true", "after": "part"},
    ]
    for number in (1, 2, 3):
        herd.write(f"{number}.txt", "")
    file = herd.job_file(jobs)
    herd.call("run", file)
    herd.write("2.txt", "new")
    assert [job["name"] for job in herd.jobs("run", "--resume", file)] == ["part[i=2]", "merge"]
    assert herd.jobs("run", "--resume", file) == []


def test_jobs_that_are_still_in_the_queue_are_not_queued_twice(herd):
    jobs = [
        {"name": "a", "command": gate("a")},
        {"name": "b", "command": "test -e a", "after": "a"},
    ]
    file = herd.job_file(jobs)
    herd.call("submit", file)
    herd.call("cancel", "b")
    assert herd.call("submit", "--resume", file).stdout.split() == ["1", "3"]
    herd.open_gate("a")
    herd.wait(3)


def test_jobs_that_are_the_same_are_counted(herd):
    lines = herd.write("lines", "mkdir one || mkdir two || test -e mended\n" * 3)
    herd.call("run", "--max-running", 1, "--lines", lines, code=1)
    (herd / "mended").touch()
    assert len(herd.jobs("run", "--resume", "--lines", lines)) == 1


@pytest.mark.runs_kernels
def test_a_kernel_job_goes_by_its_files(herd):
    np.save(herd / "x.npy", np.full(9, 16.0))
    file = herd.job_file([sqrt_job()])
    counts = [len(herd.jobs("run", "--resume", file)) for _ in range(2)]
    np.save(herd / "x.npy", np.full(9, 25.0))
    counts.append(len(herd.jobs("run", "--resume", file)))
    assert counts == [1, 0, 1] and np.load(herd / "y.npy")[0] == 5


def test_python_resumes_and_takes_failures_as_values(herd):
    herd.write("work.py", "def invert(x): return 1 / x")
    script = """
        import gpuherd
        queue = gpuherd.Queue()
        sweep = {"name": "s", "call": "work.py:invert", "sweep": {"x": [0, 2]}}
        failure, half = queue.results(queue.submit(sweep), return_exceptions=True)
        assert isinstance(failure, gpuherd.JobFailed) and half == 0.5
        assert queue.submit(sweep, resume=True) == [3]
    """
    herd.run_script(script)


@pytest.mark.parametrize(
    "command, change",
    [
        ("cat in > out", "rm out"),
        ("cp in out", "rm out"),
        ("cp in out", "echo other > out"),
        ("cat *.txt > out", "touch c.txt"),
        ("ls set > out", "touch set/new"),
        ("cp in set/ && ls set", "rm set/*"),
    ],
)
def test_an_output_or_a_set_of_inputs_that_has_changed_is_seen(herd, command, change):
    herd.call("-c", "echo 1 > in; cp in out; touch a.txt; mkdir set; touch set/a", program="sh")
    words = ["run", "--resume", "--lines", herd.write("lines", command)]
    counts = [len(herd.jobs(*words)) for _ in range(2)]
    herd.call("-c", change, program="sh")
    assert [*counts, len(herd.jobs(*words))] == [1, 0, 1]


def test_a_table_that_all_jobs_add_to_and_a_new_line_run_nothing_again(herd):
    lines = "echo 1 >> table\necho 2 >> table\n"
    herd.call("run", "--lines", herd.write("lines", lines))
    herd.call("run", "--resume", "--lines", herd.write("lines", "echo 0 >> table\n" + lines))
    assert sorted((herd / "table").read_text().split()) == ["0", "1", "2"]


def test_a_job_that_waits_for_one_of_another_submission_follows_it(herd):
    for text in "ab":
        herd.write("in", text)
        herd.call("submit", "--resume", "--name", "s", "--", "sh", "-c", "sleep 0.2; cp in mid")
        herd.call("run", "--resume", "--after", "s", "--", "cp", "mid", "all")
    assert (herd / "all").read_text() == "b"


def test_a_job_that_still_runs_an_older_script_is_not_taken_for_the_new_one(herd):
    words = ["submit", "--resume", "--", "sh", herd.write("work.sh", gate("a"))]
    herd.call(*words)
    herd.await_start("a")
    herd.write("work.sh", "true")
    assert "older work.sh" in herd.call(*words, code=2).stderr


def test_a_job_that_was_lost_in_a_crash_runs_again(herd):
    words = ["--resume", "--lines", herd.write("lines", f"echo $PPID > keeper; {gate('a')}")]
    herd.call("submit", *words)
    herd.await_start("a")
    herd.kill_dispatcher()
    os.kill(int((herd / "keeper").read_text()), signal.SIGKILL)
    herd.open_gate("a")
    assert [job["id"] for job in herd.jobs("run", *words)] == [2]


def test_it_sees_deep_files_lists_variables_and_a_file_that_appears(herd):
    (herd / "data/train/cat").mkdir(parents=True)
    for name in ("data/train/cat/1", "a", "b", "c"):
        herd.write(name, "1")
    words = ["--resume", "--env", "IN=c", "--", "sh", "-c", "echo >> $(echo runs)", "data", "a,b"]
    for count, name in enumerate(["a", "data/train/cat/1", "b", "c", "init.pt"], 1):
        herd.write(name, "22")
        for _ in range(2):
            herd.call("run", *words, "init.pt")
        assert len(herd.jobs("status")) == count


@pytest.mark.parametrize("options", [[], ["--snapshot"]])
def test_it_sees_what_its_scripts_name(herd, options):
    herd.write("go.sh", "python3 -B train.py")
    (herd / "conf").mkdir()
    for name in ("model.py", "settings.json", "conf/a.yaml"):
        herd.write(name, "1")
    herd.write(
        "train.py",
        """
        import os, model
        os.listdir("conf")
        open("log.txt", "a").write(open("settings.json").read() + os.environ["RATE"])
        """,
    )

    def runs(**variables):
        words = ["run", "--resume", *options, "--", "sh", "go.sh"]
        return "0 jobs done" in herd.call(*words, env={"RATE": "a", **variables}).stderr

    runs()
    assert not runs(UNRELATED="b")
    for name in ("settings.json", "model.py", "conf/a.yaml"):
        herd.write(name, "2")
        assert runs() and not runs()
    assert runs(RATE="b") and not runs(RATE="b")
    (herd / "log.txt").unlink()
    assert runs(RATE="b")


@pytest.mark.parametrize("options", [[], ["--snapshot"]])
def test_stages_of_one_script_do_not_outdate_each_other(herd, options):
    herd.write("model.pt", "")
    herd.write("go.sh", "[ $1 = prepare ] || { date +%N > new; mv new model.pt; }")
    jobs = herd.job_file(
        [{"name": "a", "command": "sh go.sh prepare"}, {"command": "sh go.sh train", "after": "a"}]
    )
    herd.call("run", *options, jobs)
    assert "2 jobs done already" in herd.call("run", "--resume", *options, jobs).stderr


def test_a_file_that_another_use_of_its_script_has_made_is_still_an_input(herd):
    herd.write("go.sh", "if [ $1 = train ]; then cat vocab.txt; else echo $1 > vocab.txt; fi")
    for word in "ab":
        herd.call("run", "--", "sh", "go.sh", word)
        assert herd.call("run", "--resume", "--", "sh", "go.sh", "train").stdout == f"{word}\n"


def test_a_queued_job_is_not_taken_for_one_with_another_variable(herd):
    words = ["submit", "--resume", "--held", "--", "sh", herd.write("go.sh", "echo $LR")]
    for _ in range(2):
        herd.call(*words, env={"LR": "1"})
    assert "another value" in herd.call(*words, env={"LR": "2"}, code=2).stderr


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"run.yaml": "_target_: net.Net"}, ["cat", "run.yaml"]),
        ({"run.py": 'import importlib; importlib.import_module("net")'}, ["python3", "run.py"]),
        ({"run.sh": "python3 -m net"}, ["sh", "run.sh"]),
        (
            {"run.py": "import importlib, sys; importlib.import_module(sys.argv[1])"},
            ["python3", "run.py", "net"],
        ),
    ],
)
def test_it_sees_a_module_that_is_loaded_by_name(herd, files, words):
    for name, text in {**files, "net.py": "depth = 1"}.items():
        herd.write(name, text)
    herd.call("run", "--resume", "--", *words)
    herd.call("run", "--resume", "--", *words)
    assert len(herd.jobs("status")) == 1
    herd.write("net.py", "depth = 22")
    herd.call("run", "--resume", "--", *words)
    assert herd.job(2)["state"] == "succeeded"


@pytest.mark.parametrize("name", ['f"models.{sys.argv[1]}"', '"models." + sys.argv[1]'])
def test_it_sees_the_package_from_which_a_script_picks_a_module(herd, name):
    (herd / "models").mkdir()
    herd.write("run.py", f"import importlib, sys; importlib.import_module({name})")
    counts = []
    for changed in ("models/net.py", "plot.py", "models/net.py"):
        herd.write(changed, f"depth = {len(counts)}")
        herd.call("run", "--resume", "--", "python3", "-B", "run.py", "net")
        counts.append(len(herd.jobs("status")))
    assert counts == [1, 1, 2]


def test_it_sees_the_variables_that_a_script_reads_from_a_file(herd):
    words = ["run", "--resume", "--", "sh", herd.write("go.sh", ". ./.env; echo $RATE")]
    for rate in "12":
        herd.write(".env", f"RATE={rate}")
        assert herd.call(*words).stdout == f"{rate}\n"
