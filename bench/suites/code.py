"""What it costs to record code and to run snapshots, in a project of 5,000 files."""

from collections.abc import Callable

from harness import Bench, Figures, in_turns, time_ms
from suites.commands import latency_ms

FILES = 5000


def make_project(bench: Bench) -> None:
    for number in range(FILES):
        path = bench.folder / f"project/package{number // 25}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 200)
    (bench.folder / "plain").mkdir()
    author = ["-c", "user.name=bench", "-c", "user.email=bench@example.org"]
    for words in (["init"], ["add", "--all"], ["commit", "--message=all"]):
        bench.call("git", "-C", "project", *author, *words)


def recording(bench: Bench) -> Figures:
    make_project(bench)
    bench.env["CUDA_VISIBLE_DEVICES"] = ""
    bench.restart("pthread pthread")

    def timed(name: str, jobs: int, *words: str) -> Callable[[], Figures]:
        sweep = ["--sweep", f"i=1..{jobs}", "--", "/bin/true", "{i}"]
        return lambda: {f"{name}, ms": time_ms(lambda: bench.call("gpuherd", *words, *sweep))}

    def single(folder: str) -> Callable[[], Figures]:
        command = f"gpuherd run --cwd {folder} -- true"
        return lambda: {f"one run in {folder}, ms": latency_ms(bench, command)}

    frozen = ["--cwd", "project", "--snapshot"]
    return (
        timed("the first snapshot", 1, "submit", "--held", *frozen)()
        | timed("its first run", 1, "run", *frozen)()
        | in_turns(5, single("plain"), single("project"))
        | in_turns(
            9,
            timed("2,000 runs in plain", 2000, "run", "--cwd", "plain"),
            timed("2,000 runs in project", 2000, "run", "--cwd", "project"),
        )
        | in_turns(
            5,
            timed(
                "submitting 10,000 with a snapshot (target 1,000)",
                10_000,
                "submit",
                "--held",
                *frozen,
            ),
            timed("100 runs of a snapshot", 100, "run", *frozen),
        )
    )
