"""From a table's rows to jobs, and from their results back to a table."""

import shutil
from functools import partial

from harness import Bench, Figures, in_turns, require, time_ms

SIZES = (10_000, 100_000)
FUNCTION = """
def train(lr, seed, model):
    return {"loss": 1 / (1 + seed * lr), "epochs": seed % 7, "best": model}
"""


def round_trip(bench: Bench, rows: int) -> Figures:
    bench.call("gpuherd", "stop")
    shutil.rmtree(bench.folder / "home")
    bench.call("gpuherd", "pause")
    lines = (f"{1 / (row + 1):.6g},{row},model {row % 10}\n" for row in range(rows))
    (bench.folder / "runs.csv").write_text("lr,seed,model\n" + "".join(lines))

    submit = ["gpuherd", "submit", "--each", "runs.csv", "--call", "work.py:train", "--gpus", "0"]
    accept = time_ms(lambda: bench.call(*submit))
    bench.call("gpuherd", "resume")
    bench.call("gpuherd", "wait")
    results = partial(bench.call, "gpuherd", "results", "train", "--sort", "loss")
    require(results("--csv").count(",succeeded,") == rows, "results are missing")
    return {
        f"{rows:,} rows: submit, ms": accept,
        f"{rows:,} rows: results --csv, ms": time_ms(partial(results, "--csv")),
        f"{rows:,} rows: results, ms": time_ms(results),
    }


def in_and_out(bench: Bench) -> Figures:
    bench.env["CUDA_VISIBLE_DEVICES"] = ""
    (bench.folder / "work.py").write_text(FUNCTION)
    figures = in_turns(5, *(partial(round_trip, bench, rows) for rows in SIZES))
    few, many = (f"{rows:,} rows" for rows in SIZES)
    return figures | {
        f"{step}: {many} / {few} (target 11)": figures[f"{many}: {step}, ms"]
        / figures[f"{few}: {step}, ms"]
        for step in ("submit", "results --csv", "results")
    }
