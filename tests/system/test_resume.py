"""`--resume` does only what is missing, failed or out of date."""

import os
import signal
import time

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


def test_settings_that_were_edited_during_a_sweep_outdate_all_that_read_the_old_ones(herd):
    herd.write("rates.json", "1")
    herd.write("go.sh", "cat rates.json; [ $1 != 2 ] || [ -e a ] || { " + gate("a") + "; }")
    words = ["--resume", "--max-running", 1, "--sweep", "i=1..3", "--", "sh", "go.sh", "{i}"]
    herd.call("submit", *words)
    herd.await_start("a")
    herd.write("rates.json", "2")
    herd.open_gate("a")
    herd.wait("1-3")
    assert [job["name"] for job in herd.jobs("run", *words)] == ["sh[i=1]", "sh[i=2]"]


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
    "read",
    [
        'open(f"data/{sys.argv[1]}.csv").read()',
        'open("data/%s.csv" % sys.argv[1]).read()',
        'open(os.path.join("data", sys.argv[1] + ".csv")).read()',
        '[open(name).read() for name in glob.glob("data/*.csv")]',
    ],
)
@pytest.mark.parametrize("options", [[], ["--snapshot"]])
def test_it_is_refused_once_a_file_has_changed_whose_name_a_script_puts_together(
    herd, read, options
):
    for folder in ("data", "out"):
        (herd / folder).mkdir()
    herd.write("data/a.csv", "1")
    herd.write("data/b.csv", "1")
    herd.write(
        "work.py",
        f'import glob, os, sys\nprint({read}, file=open(f"out/{{sys.argv[1]}}.txt", "w"))',
    )
    words = ["--resume", *options, "--sweep", "n=a,b", "--", "python3", "work.py", "{n}"]
    time.sleep(0.05)
    herd.call("run", *words)
    assert "2 jobs done already" in herd.call("run", *words).stderr
    herd.write("data/b.csv", "2")
    assert "data/b.csv has changed since" in herd.call("run", *words, code=2).stderr
    assert "2 jobs done already" in herd.call("run", "--assume-old", "data/*", *words).stderr
    herd.call("run", *words[1:])
    assert "2" in (herd / "out/b.txt").read_text()
    assert "2 jobs done already" in herd.call("run", *words).stderr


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


def test_logs_and_what_only_looks_like_the_name_of_a_file_refuse_nothing(herd):
    (herd / "logs").mkdir()
    script = 'import os; print(f"{1:.1f}s", f"{1}_{2}", f"{1}.txt", os.path.join("logs", "a"))'
    words = ["run", "--resume", "--", "python3", herd.write("work.py", script)]
    herd.call(*words)
    for name in ("notes", "a_b", "requirements.txt", "logs/slurm-2.out"):
        herd.write(name, "")
    assert "1 job done already" in herd.call(*words).stderr


@pytest.mark.parametrize(
    ("pattern", "name"), [("part{1}.csv", "part1.csv"), ("{1}_data", "1_data")]
)
def test_it_is_refused_once_an_older_file_has_been_moved_over_an_input(herd, pattern, name):
    herd.write(name, "1")
    herd.write("mended", "2")
    time.sleep(0.05)
    words = ["run", "--resume", "--", "python3", herd.write("work.py", f'open(f"{pattern}")')]
    herd.call(*words)
    time.sleep(0.05)
    (herd / "mended").rename(herd / name)
    assert f"{name} has changed" in herd.call(*words, code=2).stderr


@pytest.mark.parametrize("name", ["params.json", "config.json", "configs/a.json"])
@pytest.mark.parametrize("is_argument", [False, True])
def test_settings_that_were_edited_during_a_lone_job_outdate_it(herd, name, is_argument):
    (herd / "configs").mkdir()
    herd.write(name, "1")
    herd.write("go.sh", f"cat {'$1' if is_argument else name}; {gate('a')}")
    words = ["--resume", "--", "sh", "go.sh", name if is_argument else "x"]
    herd.call("submit", *words)
    herd.await_start("a")
    herd.write(name, "2")
    herd.open_gate("a")
    herd.wait(1)
    assert [herd.call("run", *words).stdout for _ in range(2)] == ["2", "no jobs\n"]


@pytest.mark.parametrize("name", ["hyper.json", "data.csv"])
@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("edit", ["in place", "by a new file"])
def test_it_is_refused_if_a_file_changed_after_its_job_had_read_it(herd, name, is_argument, edit):
    herd.write(name, "1")
    herd.write("go.sh", f"cat {'$1' if is_argument else name}; {gate('a')}")
    words = ["--", "sh", "go.sh", name if is_argument else "x"]
    herd.call("submit", *words)
    herd.await_start("a")
    (herd / herd.write(name if edit == "in place" else "new", "2")).rename(herd / name)
    herd.open_gate("a")
    herd.wait(1)
    assert f"{name} changed while" in herd.call("run", "--resume", *words, code=2).stderr
    assert not herd.jobs("run", "--resume", "--assume-old", name, *words)
    assert herd.call("run", *words).stdout == "2"
    assert not herd.jobs("run", "--resume", *words)


@pytest.mark.parametrize("command", ["cat $1/a.txt", "cat data/$2.txt", "cat $3"])
def test_it_is_refused_if_a_file_of_a_folder_changed_after_its_job_had_read_it(herd, command):
    (herd / "data").mkdir()
    herd.write("data/a.txt", "1")
    herd.write("go.sh", f"{command}; {gate('a')}")
    given = ["data" if "$1" in command else "x", "a", "data/*.txt" if "$3" in command else "x"]
    herd.call("submit", "--", "sh", "go.sh", *given)
    herd.await_start("a")
    herd.write("data/a.txt", "2")
    herd.open_gate("a")
    herd.wait(1)
    words = ["run", "--resume", "--", "sh", "go.sh", *given]
    assert "changed while" in herd.call(*words, code=2).stderr
    assert not herd.jobs(*words[:2], "--assume-old", "data", *words[2:])


def test_a_table_that_is_looked_at_while_its_job_adds_to_it_refuses_nothing(herd):
    herd.write("table.csv", "loss")
    words = ["--", "sh", herd.write("go.sh", f"{gate('a')}; echo 1 >> table.csv")]
    herd.call("submit", *words)
    herd.await_start("a")
    assert (herd / "table.csv").read_text() == "loss"
    herd.open_gate("a")
    herd.wait(1)
    assert not herd.jobs("run", "--resume", *words)


def test_a_file_that_only_begins_like_utf_16_is_no_manifest(herd):
    (herd / "blob").write_bytes(b"\xff\xfeabc")
    assert [len(herd.jobs("run", "--resume", "--", "wc", "blob")) for _ in range(2)] == [1, 0]


def test_a_checkpoint_and_what_all_jobs_rewrite_refuse_nothing(herd):
    herd.write("go.sh", 'old=$(cat last.txt); echo "$old+" > last.txt; test -n "$old"')
    words = ["run", "--resume", "--retries", 1, "--", "sh", "go.sh"]
    assert [len(herd.jobs(*words)) for _ in range(2)] == [1, 0]
    herd.write("last.pt", "tried by hand")
    words = ["run", "--resume", "--", "sed", "-i", "s/hand/job/", "last.pt"]
    assert [len(herd.jobs(*words)) for _ in range(2)] == [1, 0]
    for name in "ab":
        herd.write(name, f"x{name}")
    words = ["run", "--resume", "--sweep", "f=a,b", "--", "sed", "-i", "s/x/y/", "{f}"]
    assert [len(herd.jobs(*words)) for _ in range(2)] == [2, 0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "pictures/1.png 0\n" * 999 + "pictures/2.png 1"),
        ("a.csv", "\ufeffpictures/2.png;cat\r\n"),
        ("b.csv", "\ufeffpictures/2.png\tcat\r\n"),
        ("a.jsonl", '{"label": 0, "path": "pictures/my 2.png"}\n'),
        ("pictures/a.lst", "2.png\n"),
    ],
    ids=["lines", "table", "utf-16", "json", "beside"],
)
@pytest.mark.parametrize("is_argument", [False, True])
def test_it_is_refused_once_a_file_has_changed_that_a_manifest_lists(herd, name, text, is_argument):
    (herd / "pictures").mkdir()
    for picture in ("1", "2", "my 2", "unlisted"):
        herd.write(f"pictures/{picture}.png", "old")
    (herd / name).write_text(text, "utf-16-le" if name == "b.csv" else "utf-8")
    words = ["wc", name] if is_argument else ["sh", herd.write("go.sh", f"wc {name}")]
    herd.call("run", "--", *words)
    time.sleep(0.05)
    herd.write("pictures/unlisted.png", "new")
    assert "1 job done already" in herd.call("run", "--resume", "--", *words).stderr
    for picture in ("2", "my 2"):
        herd.write(f"pictures/{picture}.png", "new")
    assert "2.png has changed since" in herd.call("run", "--resume", "--", *words, code=2).stderr


@pytest.mark.parametrize("name", ["best_params.json", "run_config.json"])
def test_an_output_that_is_named_like_settings_outdates_nothing(herd, name):
    herd.write(name, "old")
    words = ["run", "--resume", "--", "sh", herd.write("tune.sh", "date +%N > $1"), name]
    assert [len(herd.jobs(*words)) for _ in range(2)] == [1, 0]
