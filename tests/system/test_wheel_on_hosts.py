"""PyTorch on ssh hosts and a Slurm partition at once, from the wheel alone."""

import csv
import io
import os
import tempfile
from pathlib import Path

import pytest

from campus import TRAIN_ON_TWO, Campus, why_impossible
from herd import until

TRAIN = """
    import json, os, pathlib, sys, time, torch
    seed = int(sys.argv[1])
    torch.manual_seed(seed)
    x = torch.randn(256, 8)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(50):
        optimizer.zero_grad()
        (loss := (model(x)[:, 0] - x.sum(1)).square().mean()).backward()
        optimizer.step()
    shared = pathlib.Path.home()
    with open(shared / "runs", "a") as runs:
        print(seed, file=runs)
    while not (shared / "go").exists():
        time.sleep(0.1)
    torch.save(model.state_dict(), f"model{seed}.pt")
    open(os.environ["GPUHERD_RESULT"], "w").write(json.dumps({"loss": loss.item()}))
"""


@pytest.fixture
def campus():
    venv = os.environ.get("GPUHERD_TEST_VENV")
    if why := why_impossible() or ("" if venv else "set GPUHERD_TEST_VENV"):
        pytest.skip(why)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        own = Campus(Path(folder), slurm=True, programs=Path(venv, "bin"))
        own.call("hosts", "add", "n1", "n2")
        allocations = ["--time", "20m", "--", "-p", "last", "--gres=gpu:2"]
        own.call("hosts", "add", "--slurm", "big", *allocations)
        yield own
        own.close()


def test_a_sweep_gives_one_whole_table_through_a_cut_cable_and_a_killed_dispatcher(campus):
    runs = campus.user / "runs"
    campus.project(train_py=TRAIN)
    campus.call(
        "submit", "--snapshot", "--sweep", "seed=1..9", "--", "python", "train.py", "{seed}"
    )
    until(lambda: runs.exists() and len(runs.read_text().split()) == 6, seconds=120)
    campus.set_cable("n1", False)
    campus.await_host("n1", "unreachable")
    campus.kill_dispatcher()
    (campus.user / "go").touch()
    until(lambda: [job["state"] for job in campus.jobs("status")].count("succeeded") == 7)
    campus.set_cable("n1", True)
    campus.wait()

    assert sorted(map(int, runs.read_text().split())) == list(range(1, 10))
    rows = list(csv.DictReader(io.StringIO(campus.tool("gpuherd", "results", "1-9", "--csv"))))
    assert [int(row["seed"]) for row in rows] == list(range(1, 10))
    assert {row["host"].partition("/")[0] for row in rows} == {"n1", "n2", "big"}
    assert len(list(campus.folder.glob("model?.pt"))) == 9
    campus.tool("python", "train.py", 1, env={"GPUHERD_RESULT": "alone.json"})
    assert rows[0]["loss"] in (campus / "alone.json").read_text()


def test_torchrun_trains_on_an_ssh_host_and_an_allocation(campus):
    words = [
        "--nodes",
        2,
        "--hosts",
        "n1,big",
        "--",
        "torchrun",
        campus.write("two.py", TRAIN_ON_TWO),
    ]
    assert campus.call("run", *words).stdout.count("] weight 1.000") == 2
