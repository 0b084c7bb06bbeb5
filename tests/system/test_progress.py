"""Work goes on by itself. These watch files, since every request wakes the dispatcher."""

import pytest

from herd import gate

pytestmark = pytest.mark.on_every_machine


@pytest.mark.parametrize("options", [[], ["--gpus", 0], ["--memory", "1GiB"]], ids=str)
def test_a_first_job_starts(herd, options):
    herd.submit("touch done", *options)
    herd.await_files("done")


def test_each_kind_of_job_follows_each_other(herd):
    kinds = [{}, {"gpus": 0}, {"gpus": 0}, {"memory": "1GiB"}, {"gpus": len(herd.ids)}, {"gpus": 0}]
    # Each outlasts what NVML last said.
    jobs = [
        {
            "name": f"n{n}",
            "command": f"sleep 0.6; touch {n}",
            "after": [f"n{n - 1}"] * (n > 0),
            **kind,
        }
        for n, kind in enumerate(kinds)
    ]
    herd.call("submit", herd.job_file(jobs))
    herd.await_files("5")


def test_a_sweep_and_its_retries_run_to_their_end(herd):
    command = "test $GPUHERD_ATTEMPT = 2 && touch {i}"
    sweep = {"command": command, "retries": 1, "sweep": {"i": {"from": 0, "to": 19}}}
    herd.call("submit", herd.job_file([sweep]))
    herd.await_files(*map(str, range(20)))


@pytest.mark.parametrize("gpus", [0, 1])
def test_work_goes_on_after_a_pause_and_after_a_restart(herd, gpus):
    herd.call("pause")
    herd.submit(gate("a"), "--gpus", gpus)
    herd.submit("touch done", "--gpus", gpus, "--after", 1)
    herd.call("resume")
    herd.await_start("a")
    herd.kill_dispatcher()
    herd.pid()
    herd.open_gate("a")
    herd.await_files("done")
