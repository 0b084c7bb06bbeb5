"""A script that would go wrong in a snapshot is refused before it runs."""

import pytest


@pytest.mark.parametrize(
    ("line", "mended"),
    [
        ("cd ROOT", "cd ${GPUHERD_SNAPSHOT:-ROOT}"),
        ("cat ROOT/setup.py", "ls ROOT/data"),
        ("ls ROOT/data ROOT/setup.py", "ls ROOT/data; test ! -e /elsewhereROOT"),
        ("export PYTHONPATH=.", "export PYTHONPATH=.:$PYTHONPATH"),
    ],
)
def test_a_shell_script_that_would_leave_the_copy_is_refused(project, line, mended):
    project.write("setup.py", "")
    project.write("data/a.bin", "")
    project.write("go.sh", line.replace("ROOT", str(project.root)))
    assert "go.sh " in project.call("submit", "--snapshot", "--", "sh", "go.sh", code=2).stderr
    project.write("go.sh", mended.replace("ROOT", str(project.root)))
    project.run("sh go.sh", "--snapshot")


@pytest.mark.parametrize(
    ("line", "mended"),
    [
        ("find data -type f", "find data/ -type f"),
        ("find -name '*.bin'", "find -L -name '*.bin'"),
        ("for f in $(find ./data -type f); do echo $f; done", "cd data && find . -type f"),
        ('echo "$(find data -type f)"', "find data/deep -type f"),
        ("find -H . -name '*.bin'", "find -H data -type f"),
        ("find .", "find . -maxdepth 1; cd data && tar cf - . | tar tf -"),
        ("find ../beside -type f", "find -L ../beside -type f"),
        ("tar cf - data/ | tar tf -", "tar --dereference -cf - data | tar tf -"),
        ("tar -c -f - . | tar tf -", "tar chf - . | tar tf -"),
    ],
)
def test_a_walk_that_would_pass_over_the_data_is_refused(project, line, mended):
    for folder in ("data", "../beside"):
        project.write(f"{folder}/deep/a.bin", "")
    project.write("go.sh", line)
    for words in (["sh", "go.sh"], ["sh", "-c", line]):
        assert "pass over" in project.call("submit", "--snapshot", "--", *words, code=2).stderr
    assert "deep/a.bin" in project.call("run", "--snapshot", "--", "sh", "-c", mended).stdout


@pytest.mark.parametrize(
    "files",
    [
        {"go.sh": 'find "$1" -type f'},
        {"go.sh": 'DATA=data\nfind "$DATA/" -type f; find ${DATA} -type f'},
        {"go.sh": 'cd "$(dirname "$0")"\nfind . -name "*.bin"'},
        {"go.sh": "grep -rl word ."},
        {"go.sh": 'DATA=${2:-sets}\nfind "$DATA" -type f', "sets/a.bin": ""},
        {"go.sh": 'function look { find "$1" -type f; }\nlook sets', "sets/a.bin": ""},
        {"go.sh": 'look() {\n  local d=$1\n  find "$d"\n}\nlook sets', "sets/a.bin": ""},
        {"go.sh": 'T=$(mktemp -d)\ncp -r data "$T/"'},
        {"go.sh": "rsync -a data $TMPDIR"},
        {"go.sh": 'find data -type f ! -name "*.pyc"'},
        {"go.sh": 'cd "${PROJECT:-.}"; find data -type f'},
        {"go.sh": 'DATA=/absent\n[ -d $DATA ] || DATA=data\nfind "$DATA" -type f'},
        {"go.sh": "tar --exclude=data/tmp -cf all.tar ."},
        {"go.sh": "sh inner.sh", "inner.sh": "find -P data -type f"},
        {"go.sh": "make", "Makefile": "all:\n\t@tar cf all.tar data"},
        {"go.sh": "python3 a.py", "a.py": 'subprocess.run(["find", "data", "-type", "f"])'},
        {"go.sh": "python3 a.py", "a.py": 'os.system(f"tar cf all.tar {sys.argv[1]}")'},
    ],
)
def test_a_walk_is_also_found_behind_variables_and_in_other_scripts(project, files):
    for name, text in {**files, "data/deep/a.bin": ""}.items():
        project.write(name, text)
    words = ["submit", "--snapshot", "--", "sh", "go.sh", "data"]
    assert "pass over" in project.call(*words, code=2).stderr


@pytest.mark.parametrize(
    "script",
    [
        'T=$(mktemp -d -p ..); find "$T" -type f; ls data',
        'T=$(mktemp -d -p ..); cd "$T" && tar cf - . | wc -c',
        'T=$(mktemp -d -p ..); cp -rL data "$T"; cp -r data/. "$T"; cat "$T"/data/a.bin "$T"/a.bin',
        "tar --exclude=data -cf - . | wc -c",
        'find . -name "*.pyc" -delete',
        "true || rsync -a --exclude={data,.git} ./ /absent",
        "true || python3 load.py",
        '# make sure\necho ">>> Training" # >> note',
        "mkdir -p data/$1; cd data/$1; echo 1 >> rows.csv",
    ],
)
def test_a_script_that_only_looks_as_if_it_would_go_wrong_is_run(project, script):
    project.write("data/a.bin", "")
    project.write("Makefile", "clean:\n\tfind . -delete")
    project.write("load.py", "import_module(name)")
    project.write("unused.py", "os.system('tar cf all.tar .'); open('scores.csv', 'a')")
    project.write("go.sh", script)
    project.call("run", "--snapshot", "--sweep", "i=1,2", "--", "sh", "go.sh", "{i}")


@pytest.mark.parametrize("line", ["echo 1 >> all.csv", "echo 1>>'all.csv'", "ls | tee -a all.csv"])
def test_a_shell_script_may_add_to_a_shared_file_too(project, line):
    project.write("go.sh", line)
    words = ["run", "--snapshot", "--sweep", "i=1,2", "--", "sh", "go.sh", "{i}"]
    assert "several jobs add to all.csv" in project.call(*words, code=2).stderr


@pytest.mark.parametrize(
    "line",
    [
        "open('all.csv', 'a').write('row')",
        "sqlite3.connect('all.csv', isolation_level=None).execute('vacuum')",
    ],
)
def test_a_file_that_several_jobs_add_to_must_be_there(project, line):
    project.write("add.py", f"import sqlite3\n{line}")
    words = ["run", "--snapshot", "--sweep", "i=1,2", "--", "python3", "add.py", "{i}"]
    assert "several jobs add to all.csv" in project.call(*words, code=2).stderr
    project.write("all.csv", "")
    project.call(*words)
    assert [path.name for path in project.root.glob("all*")] == ["all.csv"]
