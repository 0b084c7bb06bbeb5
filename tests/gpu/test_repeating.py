"""Snapshots, live results and ports, with PyTorch on a real card."""

import importlib.util

import pytest

from herd import until
from project import Project

TRAIN = """
    import json, os, torch, torch.distributed as distributed
    from config import RATE, STEPS
    distributed.init_process_group("nccl")
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1).cuda()
    x = torch.load("data/x.pt").cuda()
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    os.makedirs("out", exist_ok=True)
    for step in range(STEPS):
        loss = model(x).square().mean()
        optimizer.zero_grad(); loss.backward(); optimizer.step()
        torch.save(model.state_dict(), "out/last.pt")
        with open(os.environ["GPUHERD_RESULT"], "a") as curve:
            print(json.dumps({"step": step, "loss": loss.item()}), file=curve)
"""


def test_a_training_is_repeated_exactly_and_another_is_finished_early(gpu):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    project = Project(gpu)
    project.commit(train_py=TRAIN, config_py="RATE, STEPS = 0.1, 20", _gitignore="data/\nout/\n")
    project.run(
        "mkdir data; python3 -c 'import torch; torch.save(torch.randn(9, 8), \"data/x.pt\")'"
    )
    command = "python3 -m torch.distributed.run --master-port $GPUHERD_PORT train.py"
    first = project.submit(command, "--snapshot", "--held")
    project.write("config.py", "RATE, STEPS = 0.001, 10**9")
    project.release(first)
    assert (project / "out/last.pt").exists()

    endless = project.submit(command)
    until(lambda: gpu.job(endless)["result"])
    assert gpu.jobs("finish", endless)[0]["finished_early"]

    again = int(gpu.call("rerun", first).stdout)
    gpu.wait(again)
    curves = [job["curve"] for job in gpu.jobs("show", first, again)]
    assert curves[0] == curves[1] and len(curves[0]) == 20
