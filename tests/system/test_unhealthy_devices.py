"""A broken card does not eat the queue. tests/python/test_broken_card.py has pools."""

import pytest

from fake_machine import card
from herd import gate, until

BROKEN = 'if [ "$CUDA_VISIBLE_DEVICES" = 2 -a ! -e mended ]; then exit 1; fi; sleep 0.1'
CALLS = """
    import os, time
    def work(i):
        assert os.environ["CUDA_VISIBLE_DEVICES"] != "2"
        time.sleep(0.1)
    def load():
        work(0)
    def rest(i):
        time.sleep(0.1)
"""


@pytest.fixture(autouse=True)
def four_cards(machine):
    machine.update(*map(card, range(1, 5)))


def set_aside(herd):
    return {index: d["reason"] for index, d in enumerate(herd.devices()) if d["reason"]}


@pytest.mark.parametrize("options", [[], ["--retries", 2], ["--max-failures", 5]])
def test_the_attempts_that_a_card_has_spoiled_cost_nothing(herd, options):
    jobs = herd.jobs("run", *options, "--sweep", "i=1..40", "--", "sh", "-c", BROKEN + " # {i}")
    assert {job["state"] for job in jobs} == {"succeeded"}
    assert 40 < sum(job["attempts"] for job in jobs) < 50


@pytest.mark.parametrize("words", [["work.py:work"], ["work.py:rest", "--init", "work.py:load"]])
def test_so_it_is_for_calls_and_their_initializers(herd, words):
    herd.write("work.py", CALLS)
    jobs = herd.jobs("run", "--sweep", "i=1..60", "--call", *words)
    assert {job["state"] for job in jobs} == {"succeeded"}


def test_the_card_is_set_aside_with_the_reason_and_used_again_once_it_works(herd):
    herd.submit_sweep(BROKEN + " # {i}", 2000)
    until(lambda: "succeed" in set_aside(herd).get(2, ""))
    assert list(set_aside(herd)) == [2]
    (herd / "mended").touch()
    until(lambda: herd.devices()[2]["jobs"] and not set_aside(herd))
    herd.call("cancel", "--all")


def test_jobs_that_fail_everywhere_blame_no_card(herd):
    jobs = herd.jobs("run", "--retries", 1, "--sweep", "i=1..30", "--", "false", "{i}", code=1)
    assert {(job["state"], job["attempts"]) for job in jobs} == {("failed", 2)}
    assert not set_aside(herd)


def test_a_retry_prefers_another_card(herd):
    job = herd.submit("echo $CUDA_VISIBLE_DEVICES >> cards; false", "--retries", 1)
    herd.wait(job, code=1)
    assert len(set((herd / "cards").read_text().split())) == 2


def test_a_fatal_xid_sets_a_card_aside_and_its_job_runs_again_elsewhere(herd, machine):
    script = f"[ $GPUHERD_ATTEMPT = 2 ] || {{ {gate('a')}; exit 1; }}"
    job = herd.submit(script)
    herd.await_start("a")
    (first,) = herd.job(job)["devices"]
    index = [device["id"] for device in herd.devices()].index(first)
    machine.raise_xid(index, 79)
    until(lambda: "Xid 79" in set_aside(herd).get(index, ""))
    herd.open_gate("a")
    (report,) = herd.wait(job)
    assert report["attempts"] == 2 and report["devices"] != [first]
