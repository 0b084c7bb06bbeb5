import re
import shutil

import pytest

from herd import SOURCE
from manual import blocks, broken_links, pages

EXAMPLES = [
    pytest.param(language, text, id=f"{page.stem}-{language}")
    for page in pages(SOURCE)
    for language in ("json", "sh")
    for text in blocks(page, language)
]


@pytest.mark.on_every_machine
@pytest.mark.runs_kernels
@pytest.mark.parametrize("language, text", EXAMPLES)
def test_the_examples_run(herd, language, text):
    shutil.copytree(SOURCE / "configs/kernels", herd / "kernels")
    if language == "json":
        herd.call("run", "-", input=text)
    else:
        herd.call("-ec", text, program="sh")


@pytest.mark.on_every_machine
@pytest.mark.runs_kernels
@pytest.mark.parametrize(
    "text, printed",
    list(
        zip(
            blocks(SOURCE / "docs/reference/python.md", "python"),
            ["[3, 7]\n", "2.0 0.0\n", "6000.0\n", "greet[who=a] succeeded hello a\n", "7.0 100\n"],
            strict=True,
        )
    ),
    ids=["pool", "rule", "empty", "queue", "kernels"],
)
def test_the_python_examples_run(herd, text, printed):
    shutil.copytree(SOURCE / "configs/kernels", herd / "kernels")
    assert herd.run_script(text).stdout.startswith(printed)


@pytest.mark.on_every_machine
def test_the_readmes_python_example_runs(herd):
    (text,) = blocks(SOURCE / "README.md", "python")
    yours = "import types\nshards = 'ab'\nModel = lambda: types.SimpleNamespace(cuda=lambda: len)\n"
    assert (
        herd.run_script(f"{yours}{text.replace('8GiB', '1GiB')}print(vectors)").stdout == "[1, 1]\n"
    )


@pytest.mark.on_every_machine
@pytest.mark.runs_kernels
def test_the_readmes_commands_run(herd):
    """test_top.py and test_bind.py have its other two, which need a terminal and a launcher."""
    shutil.copytree(SOURCE / "configs", herd / "configs")
    (herd / "commands.txt").write_text("true\n")
    (herd / "python").symlink_to(shutil.which("true"))
    lines = "".join(blocks(SOURCE / "README.md", "console")).splitlines()
    commands = [
        line[2:] for line in lines if line.startswith(("$ gpuherd run", "$ gpuherd submit"))
    ]
    for command in commands:
        # Not every machine has that much.
        herd.call("-c", "PATH=.:$PATH; " + command.replace("20GiB", "1GiB"), program="sh")
    assert len(commands) == 5 and len(herd.wait("1-105")) == 105


@pytest.mark.runs_kernels
def test_the_kernel_that_is_shown_is_the_one_that_is_tested():
    (shown,) = blocks(SOURCE / "docs/reference/kernels.md", "cpp")
    assert "".join(shown.split()) in "".join(
        (SOURCE / "configs/kernels/axpy.cu").read_text().split()
    )


def test_links_lead_somewhere():
    assert broken_links(SOURCE) == []


@pytest.mark.runs_kernels
def test_the_whole_programs_that_are_shown_are_the_examples():
    examples = [(SOURCE / f"examples/{name}.cpp").read_text() for name in ("square_roots", "queue")]
    assert blocks(SOURCE / "docs/reference/library.md", r"c\+\+") == examples


@pytest.mark.on_every_machine
@pytest.mark.runs_kernels
def test_the_walkthroughs_commands_end_as_it_shows(herd):
    page = SOURCE / "docs/guide/walkthrough.md"
    shutil.copytree(SOURCE / "configs", herd / "configs")
    (herd / "train.py").write_text(blocks(page, "python")[0].replace("sleep(2)", "sleep(0)"))
    (herd / "sweep.json").write_text(blocks(page, "jsonc")[0])
    for step in "".join(blocks(page, "console")).split("$ ")[1:]:
        command, *shown = step.splitlines()
        printed = herd.call("-c", command, program="sh", code=int("1 failed" in step)).stdout
        if shown and command.split()[1] not in ("devices", "status", "stop"):
            assert printed.splitlines()[-1].split(" in ")[0] == shown[-1].split(" in ")[0]


def test_the_guide_is_read_at_one_sitting():
    assert sum(len(page.read_text().split()) for page in SOURCE.glob("docs/guide/*.md")) < 7000


def test_the_guides_pool_runs(herd):
    (text,) = blocks(SOURCE / "docs/guide/pools.md", "python")
    assert herd.run_script(text).stdout == "[10, 20, 30]\n"


def test_the_table_of_keys_names_the_members_that_check_prints(herd):
    rows = [line.split("|") for line in (SOURCE / "docs/reference/job-files.md").open()]
    named = {
        row[3].strip(" `")
        for row in rows
        if len(row) == 7 and row[3].startswith(" `") and re.search(r"\b(commands|all)\b", row[4])
    }
    (job,) = herd.jobs("check", "--", "true")
    others = {"name", "parameters", "held", "on_sweep_end", "command", "shell", "memory_auto"}
    assert named | others == set(job)
