"""Lines and command strings as people write them, and what is said about them at submission."""

import pytest


def run_lines(herd, text, *options, code=0):
    (herd / "list").write_text(text)
    return herd.call("run", "--lines", "list", *options, code=code)


def warnings_for(herd, *words):
    return herd.call("check", *words).stderr


@pytest.mark.parametrize(
    "text, output",
    [
        ("source env.sh; echo $A {1..3}", "a 1 2 3\n"),
        ("[[ ab == a* ]] && echo x &> f; cat f <(echo y)", "x\ny\n"),
        ("echo 'a\\tb'; echo -n c; echo -e 'd\\te'", "a\\tb\ncd\te\n"),
        ("echo a \\\n  b &&\n  echo c |\n  tr c d", "a b\nd\n"),
        ("echo a \\\r\n  b\r\n", "a b\n"),
        ("nohup sh -c 'sleep 0.3; echo late' &", "late\n"),
        ("for i in 1 2; do (sleep 0.$((3 * i)); echo $i) & done # both", "1\n2\n"),
        ("echo a > >(sleep 0.1; cat)", "a\n"),
        ("(sleep 0.3; echo late) & echo $! > pid", "late\n"),
        ("echo 1 | while read i; do (sleep 0.3; echo $i) & done; echo launched", "launched\n1\n"),
        ("( (sleep 0.3; echo late) & )", "late\n"),
        ("true & wait; sleep 9 & kill $!; (sleep 0.3; echo late) &", "late\n"),
        ("echo '+m={a:1,b:2}' {cuda:0,cuda:1}", "+m={a:1,b:2} cuda:0 cuda:1\n"),
    ],
)
def test_a_line_does_what_it_does_in_bash(herd, text, output):
    herd.configure(kill_grace="200ms")
    (herd / "env.sh").write_text("A=a\n")
    run_lines(herd, text)
    (job,) = herd.json("status")["jobs"]
    assert (herd.call("logs", 1).stdout, job["warnings"]) == (output, [])


@pytest.mark.parametrize("shell", [None, "/bin/sh", "bash -euo pipefail"])
def test_a_failure_in_the_background_is_the_jobs(herd, shell):
    texts = [
        "(exit 3) &",
        "(exit 3) & sleep 0.2 &",
        "(exit 3) & disown",
        "( (sleep 0.3; exit 3) &)",
    ]
    jobs = herd.run(*({"command": text, "shell": shell} for text in texts), code=1)
    assert [job["exit_code"] for job in jobs] == [3] * 4


@pytest.mark.parametrize(
    "text",
    [
        "for i in 1 2; do\necho $i\ndone",
        "echo it's",
        "cat <<E\nx\nE",
        "a \\ \n b",
        "a \\",
        "a \\\n# b \\\n c",
    ],
)
def test_a_command_that_its_line_does_not_finish_is_refused(herd, text):
    assert "list:2: this line" in run_lines(herd, "true\n" + text, code=2).stderr
    assert herd.json("status")["jobs"] == []


def test_a_line_ends_and_prints_as_in_bash_with_pipefail(herd):
    lines = [
        "(echo Traceback; exit 3) 2>&1 | tee log",
        "yes | head -n 1",
        "echo --sizes={1,2}",
        "set -e; x=$(false; echo a); echo b$x",
        r"echo '$\beta$ \times' -n; echo -n 'a\nb'",
        "A='x y' printenv A | cat; printenv GPUHERD_SCRIPT",
        'echo "${y:-"a # b"}"',
        "if true; then (echo a)fi",
        "echo a b | tr -d \\ ",
    ]
    jobs = herd.json("run", "--lines", "-", input="\n".join(lines), code=1)["jobs"]
    for line, job in zip(lines, jobs, strict=True):
        in_bash = herd.call("-o", "pipefail", "-c", line, program="bash", code=job["exit_code"])
        assert herd.call("logs", job["id"]).stdout == in_bash.stdout, line


def test_what_a_command_leaves_running_is_named(herd):
    herd.configure(kill_grace="100ms")
    assert "left sleep running" in run_lines(herd, "sleep 60 & sleep 0.1").stdout
    assert "left sleep running" in herd.call("run", "--", "sh", "-c", "sleep 60 &").stderr


def test_the_shell_can_be_chosen(herd):
    herd.run(
        {"command": "echo {1..2}", "shell": "/bin/sh"},
        {"command": "print(6 * 7)", "shell": "python3"},
    )
    assert [herd.call("logs", job).stdout for job in (1, 2)] == ["{1..2}\n", "42\n"]
    other = {"command": "print('{v}')", "shell": "python3", "sweep": {"v": ["it's"]}}
    assert "cannot be quoted" in herd.refusal(other)
    run_lines(herd, "false | true", "--shell", "bash -o pipefail", code=1)
    assert herd.job(3)["description"] == "false | true"


def test_a_sweeps_value_stays_text_in_bashs_own_quotes(herd):
    value = "'; touch hit; \\t"
    herd.run({"command": "printf %s $'\\'{v}\\n'", "sweep": {"v": [value]}})
    assert herd.call("logs", 1).stdout == f"'{value}\n"


def test_ordinary_commands_get_no_warning(herd):
    (herd / "list").write_text(
        "env CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES true\ntime true\n[ -e x ] || true\n"
        "echo CUDA_VISIBLE_DEVICES=0\n$PYTHON x\ncd / && ./later\n"
        "PATH=/opt x\nif true; then x; fi\n(x)\n~/x\n> log true\n"
    )
    assert warnings_for(herd, "--lines", "list") == ""


@pytest.mark.parametrize(
    "content, mode, message",
    [
        (None, 0, "./train does not exist"),
        ("#!/bin/sh\r\ntrue\r\n", 0o700, "CRLF"),
        ("#!/usr/bin/env python3\r\n", 0o700, "CRLF"),
        ("#!/no/python\n", 0o700, "needs /no/python"),
        ("true\n", 0o600, "not an executable"),
    ],
)
def test_a_program_that_cannot_run_is_pointed_out_at_submission(herd, content, mode, message):
    if content:
        (herd / "train").write_bytes(content.encode())
        (herd / "train").chmod(mode)
    herd.call("pause")
    assert message in herd.call("submit", "--", "./train").stderr
    assert message in herd.call("submit", "--lines", "-", input="A=1 ./train x").stderr


def test_missing_dashes_are_named(herd):
    said = herd.call("run", "--name", "env", "sleep", "1", "--lr", "2", code=2).stderr
    assert "gpuherd run --name env -- sleep 1 --lr 2" in said
    assert '"--" is missing' in herd.call("submit", "env", code=2).stderr


def test_options_meet_the_size_limit(herd):
    (herd / "list").write_text("true\n" * 100_000)
    said = herd.call("submit", "--env", "A=" + "x" * 100_000, "--lines", "list", code=2).stderr
    assert "limit of 256 MiB" in said


@pytest.mark.parametrize(
    ("guard", "code"),
    [
        ("test -f model && exit 0", 2),
        ("[ -f model ] && exit", 2),
        ("[ ! -f model ] || { echo done; exit; }", 2),
        ("if [ -f model ]; then exit 0; fi", 2),
        ("[ ! -f other ] || exit", 0),
        ("[ -f other ] && exit 1", 0),
    ],
)
def test_a_guard_may_not_let_later_lines_succeed_without_running(herd, guard, code):
    lines = herd.write("lines", f"{guard}\ntouch model\nwait\ntouch score\n")
    ran = herd.call("run", "--lines", lines, code=code)
    assert "lines:1: each later job" in ran.stderr if code else (herd / "score").exists()


@pytest.mark.parametrize(
    "text, code",
    [
        ("export SEED=1 && sleep 0\nprintenv", 2),
        ("n=1; sleep 0\necho ${n}", 2),
        ("export SEED=1; sleep 0\nSEED=2; printenv", 2),
        ("export SEED=1; sleep 0\nSEED=2 printenv && printenv", 2),
        ("SEED=1; export SEED; sleep 0\nprintenv", 2),
        ("i=$((i+1)); sleep 0\ni=$((i+1)); sleep 0", 2),
        ("LR=1; sleep 0\nNAME=run$LR\nprintenv", 2),
        ("source /dev/null && printenv\nprintenv", 2),
        ("source /dev/null && printenv\nsource /dev/null && printenv", 0),
        ("date && export S=1 && printenv\ndate; export S=2; printenv", 0),
        ("export S=1 && printenv\n(export S=2 && printenv)", 0),
        ("export PATH=$PATH:a && printenv\nexport PATH=$PATH:b && printenv", 0),
        ("i=1; printenv\ntime for i in 1; do echo $i; done\necho | awk '{print $i}'", 0),
        ("export SEED=1 && printenv &\nprintenv &", 0),
        ("n=1; sleep 0$n\nn=0; sleep $n\nfor n in 0; do sleep $n; done", 0),
        ("export SEED=1 && sleep 0\nexport SEED=2; sleep 0\nSEED=3 printenv\necho done", 0),
        ("export SEED=1 && sleep 0\nexport SEED=2\nprintenv", 0),
        ("export SEED=1; sleep 0; unset SEED\nprintenv", 0),
        ("(export SEED=1 && sleep 0)\nSEED=1 sleep 0\nprintenv $SEED", 0),
        ("n=1; sleep 0\nprintenv $name", 0),
    ],
)
def test_a_line_may_not_count_on_a_variable_that_another_job_sets(herd, text, code):
    said = herd.call("run", "--lines", herd.write("lines", text), code=code).stderr
    assert ("of line 1 here" in said) == bool(code)
