"""Trains small models for as long as the file `board` says: stepping.py NUMBER MODEL…

The board's integers are: how many runs are to work, or -1 for the end; which of their models; and
then each run's steps. Each run also prints the bits of its loss after a few steps.
"""

import mmap
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

RUNS = 17
LONGEST_SECONDS = 120


def open_board(folder: Path) -> memoryview:
    with open(folder / "board", "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("i")


def trainer(name: str) -> Callable[[], float]:
    import torch
    import torchvision

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    model: Any
    shape: tuple[int, ...]
    if name == "mlp":
        layers = torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10)
        model, shape = torch.nn.Sequential(*layers), (256, 256)
    else:
        model = getattr(torchvision.models, name)(num_classes=10)
        shape = (128, 3, 32, 32) if name == "resnet18" else (32, 3, 224, 224)
    inputs = torch.randn(*shape, device="cuda")
    labels = torch.randint(10, shape[:1], device="cuda")
    optimizer = torch.optim.SGD(model.cuda().parameters(), 0.001)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def main() -> None:
    number, board = int(sys.argv[1]), open_board(Path())
    if board[0] < 0:
        return
    trainers = [trainer(name) for name in sys.argv[2:]]
    print([[step() for _ in range(4)][-1].hex() for step in trainers], flush=True)
    # It always leaves by itself, since a client of MPS must not be killed.
    deadline = time.monotonic() + LONGEST_SECONDS
    while board[0] >= 0 and time.monotonic() < deadline:
        if number < board[0] and board[1] < len(trainers):
            trainers[board[1]]()
            board[2 + number] += 1
        else:
            time.sleep(0.01)


if __name__ == "__main__":
    main()
