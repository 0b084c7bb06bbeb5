"""What gpuherd sees to be a mistake is made right, or refused before anything runs."""

import pytest

from herd import gate, sqrt_job


def refusal(herd, *words, **options):
    said = herd.call("run", *words, code=2, **options).stderr
    assert herd.jobs("status") == []
    return said


def test_lines_that_set_something_hold_for_the_later_ones_as_in_a_script(herd):
    (herd / "a/b").mkdir(parents=True)
    (herd / "env.sh").write_text("greet() { echo hello $1; }\n")
    show = 'echo "$(pwd) $A ${B-} $(umask)"'
    script = f"""\
        #!/bin/bash
        set -eu
        source ./env.sh > /dev/null
        export A=1  # the first
        {show}
        cd a || exit 1
        B="$A 2"; umask 027
        {show}; greet you
        cd b
        A=$((A + 1))
        unset B
        {show}
        cd ../..
    """
    jobs = herd.jobs("run", "--lines", herd.write("list", script))
    assert [job["name"] for job in jobs] == ["list[5]", "list[8]", "list[12]"]
    printed = "".join(herd.call("logs", job["id"]).stdout for job in jobs)
    assert printed == herd.call("list", program="bash").stdout


@pytest.mark.parametrize(
    "line",
    [
        "cd a || { echo no; exit 1; }",
        "cd a || die there",
        "{ cd a; }",
        "[ -d a ] && cd a",
        "[ -f absent ] && source absent",
        "if [ -f env.sh ]; then . ./env.sh; fi",
        'eval "$(cat env.sh)"',
        ': "${A:=5}"',
        "let A+=1",
        "((A++))",
        "case x in x) A=big;; esac",
        "export A=$(pwd):$(nproc)",
        "pwd() { echo own; }",
        "test -d a || exit 1",
    ],
)
def test_a_setting_holds_in_any_of_its_usual_forms(herd, line):
    (herd / "a").mkdir()
    herd.write("env.sh", "A=sourced")
    (job,) = herd.jobs("run", "--lines", herd.write("list", f"{line}\npwd; echo $A\nexit 0\n"))
    assert herd.call("logs", job["id"]).stdout == herd.call("list", program="bash").stdout


@pytest.mark.parametrize(
    "lines", ["source strict.sh", "test -f absent || exit 1", "set -e\nfalse\nwait"]
)
def test_what_would_stop_a_script_stops_the_later_lines(herd, lines):
    herd.write("strict.sh", "set -e\ncd absent\nA=1")
    herd.call("run", "--lines", "-", input=f"{lines}\ntouch ran", code=1)
    assert not (herd / "ran").exists()


def test_no_line_runs_if_what_was_to_be_set_before_it_fails(herd):
    herd.call("run", "--lines", "-", input="cd absent\ntouch here; touch there", code=1)
    assert not (herd / "here").exists() and not (herd / "there").exists()


def test_a_wait_among_lines_holds_up_the_later_ones(herd):
    herd.call("submit", "--lines", "-", input=f"{gate('a')} &\nwait\ntest -e a")
    herd.await_start("a")
    assert herd.job(2)["state"] == "queued"
    herd.open_gate("a")
    herd.wait("1-2")


@pytest.mark.parametrize(
    "text, cause",
    [
        ("true\nOUT=$(date +%s)\ntouch $OUT", "list:2: each later job would work out OUT=$(date"),
        ('cd "$(dirname "$0")"\ntrue', "list:1: each later job"),
        ("mkdir out && cd out\ntrue", "list:1: `cd out` at the end of this line"),
        ("source a.sh\nsource b.sh", "list:2: this line only sets something"),
        ("true\ntrain +m={a:1,b:2}", "list:2: bash would make several words of +m={a:1,b:2}"),
        ("export CUDA_VISIBLE_DEVICES=0\ntrue", "list:1: gpuherd sets CUDA_VISIBLE_DEVICES"),
        ("true\nCUDA_VISIBLE_DEVICES=0 true", "list:2: gpuherd sets CUDA_VISIBLE_DEVICES"),
        ("cd a\ntrue\n" * 5000, "longer than the limit of 64 KiB"),
        ("mkdir out; A=1\ntrue", "list:1: `A=1` at the end of this line"),
        ("trap 'rm -r data' EXIT\ntrue", "list:1: `trap"),
        ("exec > all.log\ntrue", "list:1: `exec"),
        ("true\nexit 0\nfalse", "list:3: a script would never get here"),
        ("source once.sh\ntrue", "list:1: each later job would run `rm -r out` of once.sh"),
    ],
    ids=range(13),
)
def test_a_line_that_cannot_work_as_in_its_script_is_refused(herd, text, cause):
    herd.write("once.sh", "rm -r out; mkdir out")
    assert cause in refusal(herd, "--lines", herd.write("list", text))


@pytest.mark.parametrize(
    "job, cause",
    [
        ({"command": "unset CUDA_VISIBLE_DEVICES; true"}, '"devices"'),
        ({"command": "(HIP_VISIBLE_DEVICES=1 true)"}, '"devices"'),
        ({"command": ["env", "ROCR_VISIBLE_DEVICES=1", "true"]}, '"devices"'),
        ({"command": ["bash", "-c", "CUDA_VISIBLE_DEVICES=0 true"]}, '"devices"'),
        ({"command": "CUDA_VISIBLE_DEVICES={g} true", "sweep": {"g": [-1, 0]}}, '"devices"'),
        ({"command": "true", "env": {"CUDA_VISIBLE_DEVICES": ""}}, "--gpus 0"),
        ({"call": "a:f", "env": {"CUDA_VISIBLE_DEVICES": 1}}, '"devices"'),
        ({"command": "cd /tmp"}, "holds for no other job"),
        ({"command": ". venv/bin/activate; true"}, "venv/bin/activate does not exist"),
        ({"command": "true", "on_end": "post {a:1,b:2}"}, "put it in quotes"),
        ({"command": ["true"], "shell": "zsh"}, "a list is run as it is"),
        ({"command": "echo {lrr}", "sweep": {"lr": [1]}}, "did you mean {lr}?"),
        ({"command": "echo {rate}", "sweep": {"lr": [1]}}, "did you mean {lr}?"),
        ({"command": "echo {seed} {sede}", "sweep": {"seed": [1]}}, "did you mean {seed}?"),
        ({"command": "echo {lr} {LR:.2f}", "sweep": {"lr": [1]}}, "did you mean {lr}?"),
        ({"command": "echo ${seed}", "sweep": {"seed": [1]}}, "left to the shell"),
        ({"command": "echo {id:03d}"}, "takes no format"),
        ({"command": ["python3", "-c", 'id = 5; print(f"{id}")']}, "in this f-string"),
        ({"command": "rm -r out/{x}", "sweep": {"x": ["a", ""]}}, '"x" is empty'),
        ({"command": "true", "cwd": "runs/{id}"}, '{id} cannot be filled in for "cwd"'),
        ({"command": "echo {id} {t}", "sweep": {"t": ["a {id}"]}}, "would be filled in too"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_job_that_cannot_do_what_it_says_is_refused_with_its_place(herd, job, cause):
    said = refusal(herd, herd.job_file([job]))
    assert "jobs.json:1:" in said and cause in said


def test_update_takes_no_mask_either(herd):
    job = herd.submit("true", "--held")
    assert "--devices" in herd.call("update", job, "--env", "CUDA_VISIBLE_DEVICES=0", code=2).stderr


def test_what_only_looks_like_a_mistake_runs(herd):
    texts = [
        "CUDA_VISIBLE_DEVICES= true",
        "CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*} true",
        "echo CUDA_VISIBLE_DEVICES=0 'a; CUDA_VISIBLE_DEVICES=1 b'",
        "ulimit -n",
        "cd / && true && cd /tmp",
    ]
    others = [
        {"command": "true", "gpus": 0, "env": {"CUDA_VISIBLE_DEVICES": ""}},
        {"command": "true", "sweep": {"repeat": [1, 2]}},
        {"command": "echo {i} {j} {print}", "sweep": {"i": [1]}},
    ]
    assert len(herd.run(*[{"command": text} for text in texts], *others)) == 9


def test_the_jobs_id_is_filled_in_but_a_value_stays_text(herd):
    herd.write("work.py", "def f(out):\n    return out")
    jobs = herd.run(
        {"command": "id=x; echo runs/{id} ${id} $OUT", "env": {"OUT": "o{id}"}},
        {"command": ["echo", "{id}"]},
        {"command": ["echo", "{t}"], "sweep": {"t": ["{id}"]}},
        {"command": ["echo", "{id}"], "sweep": {"id": ["own"]}},
        {"call": "work.py:f", "kwargs": {"out": "runs/{id}"}},
    )
    logs = [herd.call("logs", job).stdout for job in (1, 2, 3, 4)]
    assert logs == ["runs/1 x o1\n", "2\n", "{id}\n", "own\n"] and jobs[4]["result"] == "runs/5"
    assert herd.call("run", "--", "echo", "{id}").stdout == "6\n"


@pytest.mark.parametrize("value", ["a $5 note", "score>kept", "it's `id`; *", "{a:1,b:2}"])
def test_a_swept_value_stays_text_in_the_script_of_a_list(herd, value):
    herd.run({"command": ["bash", "-c", "printf %s {v}"], "sweep": {"v": [value]}})
    assert herd.call("logs", 1).stdout == value


@pytest.mark.parametrize(
    "job, option",
    [
        (sqrt_job(count=4), ["--memory", "1GiB"]),
        (sqrt_job(count=4), ["--preemptible"]),
        ({"command": "true"}, ["--python", "python3"]),
        ({"command": ["true"]}, ["--shell", "sh"]),
    ],
)
def test_an_option_that_no_job_can_take_is_refused(herd, job, option):
    assert f"{option[0]} is for" in refusal(herd, herd.job_file([job]), *option)


def test_no_pattern_takes_exponential_time(herd):
    deep = herd / ("d/" * 25)
    deep.mkdir(parents=True)
    (deep / "x").touch()

    def check(pattern, code):
        return herd.call("check", "--glob", f"f={pattern}", "--", "echo", "{f}", code=code)

    assert check("**/d/" * 12 + "x", 0).stdout.endswith("1 job\n")
    assert check("{d,e}/" * 25 + "x", 0).stdout.endswith("1 job\n")
    assert "limit of 1,024 choices" in check("{a,b}" * 40, 2).stderr
    assert "only once" in check("*/../" * 20 + "x", 2).stderr
