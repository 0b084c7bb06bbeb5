"""A small PyTorch run with ballast on its GPU. It prints its result to the last bit."""

import argparse
import ctypes
import json
import subprocess
import sys
import time
from pathlib import Path


def train(gib: int, steps: int, seed: int) -> dict[str, object]:
    import torch

    torch.manual_seed(seed)
    ballast = torch.empty(gib << 28, device="cuda").uniform_()
    points = torch.randn(2048, 128, device="cuda")
    weights = torch.zeros(128, device="cuda", requires_grad=True)
    optimizer = torch.optim.Adam([weights])
    for step in range(steps):
        optimizer.zero_grad()
        (points @ weights - points[:, 0].sin()).square().mean().backward()
        optimizer.step()
        if step == 50:
            Path("started").touch()
    return {"weights": weights.sum().item().hex(), "ballast": ballast[::1021].sum().item().hex()}


def time_checkpoint(words: list[str]) -> dict[str, object]:
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuInit(0)
    with subprocess.Popen([sys.executable, __file__, *words], stdout=subprocess.DEVNULL) as run:
        while not Path("started").exists() and run.poll() is None:
            time.sleep(0.005)
        start = time.perf_counter()
        errors = [
            call(run.pid, ctypes.create_string_buffer(64))
            for call in (driver.cuCheckpointProcessLock, driver.cuCheckpointProcessCheckpoint)
        ]
        seconds = time.perf_counter() - start
        run.kill()
    if any(errors):
        raise SystemExit(f"the driver answered {errors}")
    return {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--gib", "--steps", "--seed"):
        parser.add_argument(name, type=int, default=0)
    parser.add_argument("--time-checkpoint", action="store_true", help="of such a run")
    options = parser.parse_args()
    if options.time_checkpoint:
        print(json.dumps(time_checkpoint([f"--gib={options.gib}", f"--steps={options.steps}"])))
    else:
        print(json.dumps(train(options.gib, options.steps, options.seed)))


if __name__ == "__main__":
    main()
