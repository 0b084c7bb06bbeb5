"""`--resume` where nothing shows who has read or written a file: it refuses, or tells by signs."""

import time

import pytest

from herd import gate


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
