"""Sweeps from options, tables and globs."""

import json

import pytest

ECHO = ["--", "echo", "{lr}", "{prompt}"]
ROWS = [["echo", "0.10", "a cat, sitting"], ["echo", "1e-3", 'say "hé"']]


def commands(herd, *words, **options):
    return [job["command"] for job in herd.jobs("check", *words, **options)]


def table(herd, text, name="runs.csv"):
    (herd / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return ["--each", name]


CLEAN = 'lr,prompt\n0.10,"a cat, sitting"\n1e-3,"say ""hé"""\n'
SAVED = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old-mac": CLEAN.replace("\n", "\r"),
    "no-last-newline": CLEAN.strip(),
    "semicolons": 'lr;prompt\n0.10;a cat, sitting\n1e-3;"say ""hé"""\n',
    "tabs-by-hand": 'lr\tprompt\n0.10\ta cat, sitting\n1e-3\tsay "hé"\n',
    "unicode-text": 'lr\tprompt\r\n0.10\ta cat, sitting\r\n1e-3\t"say ""hé"""'.encode("utf-16"),
    "sep-line": 'sep=|\nlr|prompt\n0.10|a cat, sitting\n1e-3|say "hé"\n',
    "title": 'Runs, "March"\n\nby the lab,\n' + CLEAN,
    "padding": 'Runs;;;\n;;;\n;lr;prompt;\n;0.10;a cat, sitting;\n;;;\n;1e-3;say "hé";\n;;;\n',
    "pandas-index": ',lr,prompt\n0,0.10,"a cat, sitting"\n1,1e-3,"say ""hé"""\n',
    "spaces": 'lr , prompt\xa0\n0.10, "a cat, sitting"\n 1e-3 , "say ""hé"""\n',
    "other-columns": 'note,prompt,lr\n"two\nlines","a cat, sitting",0.10\n,"say ""hé""",1e-3\n',
    "json-lines": '{"lr": 0.10, "prompt": "a cat, sitting"}\n\n'
    '{"prompt": "say \\"hé\\"", "lr": 1e-3}',
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_gives_the_same_jobs_however_it_was_saved(herd, form):
    assert commands(herd, *table(herd, SAVED[form]), *ECHO) == ROWS


@pytest.mark.parametrize(
    "text, cause",
    [
        ("lr,prompt\n0.1,a cat, sitting\n", "runs.csv:2: this row has 3 values"),
        ("lr,prompt\n0.1,a\n\n0.2\n", "runs.csv:4: this row has 1 value"),
        ("lr,prompt,lr\n1,2,3\n", 'two columns are called "lr"'),
        ("0.1,a\n0.2,b\n", 'no header with a column "lr"'),
        ("LR,prompt\n0.1,a\n", 'did you mean "LR"?'),
        ("lr,text\n0.1,a\n", 'no column "prompt"'),
        ("lr,prompt\n", "no rows"),
        ("lr,prompt\n1,a\nlr,prompt\n2,b\n", "runs.csv:3: this row repeats the header"),
        ('lr,prompt\n1,a\n2,"open\n3,b\n', "runs.csv:3: a quote is not closed"),
        ('lr,prompt\n1,"a" b\n2,"c"\n', "runs.csv:2: a quote"),
        ("lr,prompt\n1,a\n2,hé\n".encode("cp1252"), "runs.csv:3: this is not UTF-8"),
        (b"PK\3\4\x14\0\6\0", "save it as CSV"),
        ("\n", "is empty"),
        ('{"lr": 1, "prompt": "a"}\n{"lr": 2}\n', 'runs.csv:2:1: this row lacks "prompt"'),
    ],
)
def test_an_ambiguous_table_names_the_cause_and_queues_nothing(herd, text, cause):
    assert cause in herd.call("submit", *table(herd, text), *ECHO, code=2).stderr
    assert herd.jobs("status") == []


def test_values_stay_as_typed_and_an_empty_cell_is_an_empty_word(herd):
    each = table(herd, 'lr,prompt,\n"64,32",007,\n1,,once more\n')
    assert commands(herd, *each, *ECHO) == [["echo", "64,32", "007"], ["echo", "1", ""]]
    assert 'runs.csv:3: "prompt" has no value' in herd.call("check", *each, *ECHO).stderr


@pytest.mark.parametrize(
    "text, word, cause",
    [
        ("lr\n#N/A\n", "", 'runs.csv:2: "lr" is #N/A, which is how a spreadsheet'),
        ("lr\n1\n#WERT!\n", "", 'runs.csv:3: "lr" is #WERT!'),
        ("lr;a\n0,5;1\n", "", 'runs.csv:2: "lr" is 0,5'),
        ("name,lr\na,1\nTotal,1\n", "", "runs.csv:3: this is a row of totals"),
        ("name,lr\na,1\nb,2\nSum,3\n", "", "runs.csv:4: this is a row of totals"),
        ("lr,a\n1,2\n\nlr,b\n3,4\n", "", "runs.csv:4: this row has the heading"),
        ("lr,run\n1,a\n2,\n", "out/{run}", 'runs.csv:3: "run" is empty'),
        ("lr,a,\n1,2,\n0,5,2,\n", "", "runs.csv:3: this row has 4 values"),
        ("lr\n1\n", "{batch size}", 'no column "batch size"'),
        ("lr\n1\n", "{lr:.3}", "{lr:.3} has no format that is known"),
        ("lr\n1\n", "{lr!r}", "{lr!r} has no format that is known"),
    ],
)
def test_a_slip_in_a_table_is_refused_with_its_place(herd, text, word, cause):
    assert cause in herd.call("run", *table(herd, text), "--", "echo", "{lr}", word, code=2).stderr
    assert herd.jobs("status") == []


def test_what_only_looks_like_a_slip_is_taken(herd):
    word = "{lr: 3} {lr:1,b:2} { batch size } {1..3} {a,b} {print $1}"
    each = table(herd, "pool,lr\nmax,1\nmean,2\nsum,4\n")
    assert herd.call("check", *each, "--", "echo", "{lr}", word).stderr == ""


def test_one_odd_cell_does_not_turn_a_calls_column_into_text(herd):
    each = table(herd, "batch\n64\nauto\n32\n")
    said = herd.call("check", *each, "--call", "work.py:f", code=2).stderr
    assert 'runs.csv:3: "batch" is auto here and 64 elsewhere' in said


def test_a_column_that_is_nearly_there_is_refused_whatever_its_name(herd):
    each = table(herd, "lr,batch-size\n1,2\n")
    refusal = herd.call("check", *each, "--", "echo", "{lr}", "{batch size}", code=2).stderr
    assert 'did you mean "batch-size"?' in refusal


def test_a_call_gets_truth_values_and_numbers_however_they_are_spelled(herd):
    herd.write("work.py", "def f(amp, lr=7):\n    return [amp, lr]")

    def results(*words):
        return [job["result"] for job in herd.jobs("run", *words, "--call", "work.py:f")]

    assert results(*table(herd, "amp,lr\nTRUE,.5\nFALSE,2.\n")) == [[True, 0.5], [False, 2]]
    assert results("--sweep", "amp=False", "--sweep", "lr=-.5") == [[False, -0.5]]
    assert results(*table(herd, '{"amp": true, "lr": null}\n', "a.jsonl")) == [[True, 7]]
    assert results("--sweep", "amp=09..10") == [["09", 7], ["10", 7]]
    assert commands(herd, "--sweep", "amp=TRUE", "--", "echo", "{amp}") == [["echo", "TRUE"]]


def test_a_single_column_keeps_its_commas(herd):
    each = table(herd, "prompt\na cat, sitting; still\n")
    assert commands(herd, *each, "--", "x", "{prompt}") == [["x", "a cat, sitting; still"]]


def test_values_reach_every_shell_quoted(herd):
    values = ["a b", "$(touch hit)", "'; touch hit; '", '"`touch hit`', "*", "{v}", "a\nb"]
    each = table(herd, "".join(json.dumps({"v": value}) + "\n" for value in values), "v.jsonl")
    script = 'printf "%s|%s" {v} "<{v}>"'
    jobs = herd.jobs("run", *each, "--on-end", "true {v}", "--", "env", "bash", "-ec", script)
    jobs += herd.run({"command": script, "each": "v.jsonl"})
    logs = [herd.call("logs", job["id"]).stdout for job in jobs]
    assert logs == [f"{value}|<{value}>" for value in values * 2]
    assert not (herd / "hit").exists()


@pytest.mark.parametrize(
    ("words", "is_script"),
    [
        ("bash -ceo pipefail", True),
        ("bash -o pipefail -c", True),
        ("bash --norc -c --", True),
        ("srun sh -c -x", True),
        ("bash train.sh -c", False),
        ("bash train.sh -ckpt", False),
        ("bash -c true sh", False),
        ("python -c", False),
    ],
)
def test_only_the_script_of_a_shell_has_its_values_quoted(herd, words, is_script):
    (command,) = commands(herd, *table(herd, "v\na b\n"), "--", *words.split(), "x {v}")
    assert command[-1] == ("x 'a b'" if is_script else "x a b")


def test_a_call_gets_the_columns_as_arguments(herd):
    herd.write("work.py", "def f(lr, tag, fast=None):\n    return [lr, tag, fast]")
    each = table(herd, "Runs\nlr;tag;fast\n0.5;007;true\n2;12;\n")
    jobs = herd.jobs("run", *each, "--call", "work.py:f")
    assert [job["result"] for job in jobs] == [[0.5, "007", True], [2, "12", None]]
    headless = table(herd, "0.5,1\n2,3\n")
    assert "header" in herd.call("check", *headless, "--call", "work.py:f", code=2).stderr


@pytest.mark.parametrize(
    "given, values",
    [
        ("0.1, 1e-2", ["0.1", "1e-2"]),
        ("1..3,7", ["1", "2", "3", "7"]),
        ("10..0..5", ["10", "5", "0"]),
        ("-1..1", ["-1", "0", "1"]),
        ("08..10", ["08", "09", "10"]),
        (r"../a,[1,2],x\,y", ["../a", "[1,2]", "x,y"]),
    ],
)
def test_the_forms_of_a_sweep_option(herd, given, values):
    assert commands(herd, "--sweep", f"v={given}", "--", "x", "{v}") == [["x", v] for v in values]


@pytest.mark.parametrize("given", ["v", "v=", "v=1,,2", "v=0.1..0.5", "v=1..5..0", "v=1..2000000"])
def test_a_bad_sweep_option_is_refused(herd, given):
    herd.call("check", "--sweep", given, "--", "x", "{v}", code=2)


def test_formats_are_applied_and_other_braces_stay(herd):
    text = "{i:03d} {i:03} {i:x} {x:.2f} {x:.1e} {p:>8} {p:name} {p:stem} {p:folder} {i: 3} ${i}"
    sweep = ["--sweep", "i=10", "--sweep", "x=0.5", "--sweep", "p=d/a.npy"]
    assert commands(herd, *sweep, "--", "x", text) == [
        ["x", "010 010 a 0.50 5.0e-01  d/a.npy a.npy a d {i: 3} ${i}"]
    ]
    assert "whole number" in herd.call("check", *sweep, "--", "x", "{x:03d}", code=2).stderr


def test_a_table_a_glob_and_a_sweep_combine_and_fill_the_options(herd):
    for name in ("b.npy", "-a.npy", "deep/er/c.npy", ".hidden/d.npy", "e.txt"):
        (herd / name).parent.mkdir(parents=True, exist_ok=True)
        (herd / name).touch()
    axes = [*table(herd, "m,mem\nx,1GiB\ny,\n"), "--glob", "f=**/*.npy", "--sweep", "n=1,2"]
    jobs = herd.jobs("check", *axes, "--memory", "{mem}", "--gpus", "{n}", "--", "{m}", "{f}")
    assert [(*job["command"], job["gpus"], job["memory_bytes"]) for job in jobs] == [
        (m, f, n, memory)
        for m, memory in (("x", 1 << 30), ("y", None))
        for f in ("./-a.npy", "b.npy", "deep/er/c.npy")
        for n in (1, 2)
    ]
    assert jobs[0]["parameters"] == {"m": "x", "mem": "1GiB", "f": "./-a.npy", "n": 1}
    elsewhere = commands(herd, "--glob", "f=b*", "--cwd", "deep", "--", "x", "{f}")
    assert elsewhere == [["x", str(herd / "b.npy")]]
    assert "no path matches" in herd.call("check", "--glob", "f=*.z", "--", "x", code=2).stderr


def test_a_sweep_option_is_for_the_jobs_of_a_file_that_use_it(herd):
    path = herd.job_file([{"command": ["a"]}, {"command": ["b", "{i}"], "sweep": {"i": [1]}}])
    assert commands(herd, path, "--sweep", "i=7,8") == [["a"], ["b", "7"], ["b", "8"]]
    assert "uses {j}" in herd.call("check", path, "--sweep", "j=1", code=2).stderr


@pytest.mark.parametrize("after", ["train[seed={seed},lr={lr}]", "train[seed,lr]"])
def test_each_job_waits_for_its_counterpart_whatever_the_order_of_the_keys(herd, after):
    lr, seed = {"lr": [1, 2]}, {"seed": [1, 2]}
    train = {"name": "train", "command": "test {lr}{seed} != 12", "sweep": lr | seed}
    evaluate = {"command": "true {lr} {seed}", "sweep": seed | lr, "after": after}
    in_file = herd.run(evaluate, train, code=1)[:4]
    in_queue = herd.run(evaluate, code=1)
    options = ["--sweep", "seed=1,2", "--sweep", "lr=1,2", "--after", after]
    by_options = herd.jobs("run", *options, "--", "true", "{lr}", "{seed}", code=1)
    for jobs in (in_file, in_queue, by_options):
        assert [job["parameters"] for job in jobs if job["state"] != "succeeded"] == [
            {"lr": 1, "seed": 2}
        ]
    assert [job["id"] for job in herd.jobs("status", "train[seed=2]")] == [6, 8]
    assert "no job of" in herd.refusal(train, {**evaluate, "sweep": {"lr": [3], "seed": [1]}})
