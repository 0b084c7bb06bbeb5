"""A real card behind an agent."""

import shutil

import pytest

from campus import TRAIN_ON_TWO, add_piped_host

TRAIN = """
    import json, os, sys, torch
    torch.manual_seed(0)
    x = torch.randn(256, 8, device="cuda")
    model = torch.nn.Linear(8, 1).cuda()
    optimizer = torch.optim.SGD(model.parameters(), float(sys.argv[1]))
    for _ in range(50):
        optimizer.zero_grad()
        (loss := (model(x)[:, 0] - x.sum(1)).square().mean()).backward()
        optimizer.step()
    open(os.environ["GPUHERD_RESULT"], "w").write(json.dumps(loss.item()))
"""


def start_blind(gpu):
    libraries = f"{gpu / 'lib'}:{gpu.env['LD_LIBRARY_PATH']}"
    gpu.call("status", env={"LD_LIBRARY_PATH": libraries, "OCL_ICD_VENDORS": "/nonexistent"})


@pytest.fixture
def far(gpu):
    """The queue's own dispatcher sees no device."""
    pytest.importorskip("torch")
    start_blind(gpu)
    variables = add_piped_host(gpu, "far")
    yield gpu
    gpu.call("stop", "--cancel")
    gpu.call("stop", "--cancel", env=variables)


def test_a_sweep_of_pytorch_outlasts_its_dispatcher(far):
    words = ["--memory", "4GiB", "--sweep", "lr=0.001,0.01,0.1", "--snapshot", "--", "python3"]
    far.call("submit", *words, far.write("train.py", TRAIN), "{lr}")
    far.kill_dispatcher()
    start_blind(far)
    jobs = far.wait("1-3")
    assert [(job["host"], job["attempts"]) for job in jobs] == [("far", 1)] * 3
    assert jobs[0]["result"] > jobs[1]["result"] > jobs[2]["result"]


def test_jobs_there_are_capped_clients_of_mps(far):
    if not shutil.which("nvidia-cuda-mps-control"):
        pytest.skip("needs MPS")
    free = "import time, torch; print(torch.cuda.mem_get_info()[0] >> 30); time.sleep(2)"
    for _ in (1, 2):
        far.call("submit", "--mps", "--memory", "4GiB", "--", "python3", "-c", free)
    assert [(job["host"], job["warnings"]) for job in far.wait(1, 2)] == [("far", [])] * 2
    assert far.call("logs", 2).stdout == "3\n"


def test_a_pool_computes_there(far):
    far.run_script("""
        import gpuherd, torch
        with gpuherd.Executor(hosts="far", memory="4GiB") as pool:
            x = torch.arange(1e6, dtype=torch.float64)
            assert pool.submit(lambda x: x.cuda().sum().item(), x).result() == x.sum().item()
    """)


def test_plain_torchrun_trains_on_two_nodes(far):
    words = ["--nodes", 2, "--gpus", 0, "--", "python3", "-m", "torch.distributed.run"]
    ran = far.call("run", *words, far.write("two.py", TRAIN_ON_TWO))
    assert "[local] weight 1.000" in ran.stdout and "[far] weight 1.000" in ran.stdout
