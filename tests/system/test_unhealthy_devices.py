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
        with open("loads." + os.environ["CUDA_VISIBLE_DEVICES"], "a") as loads:
            loads.write(".")
        work(0)
    def rest(i):
        time.sleep(0.1)
        # However slowly processes start, the sweep lasts until three have failed.
        while i > 30 and not (os.path.exists("loads.2") and os.path.getsize("loads.2") >= 3):
            time.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def four_cards(machine):
    machine.update(*map(card, range(1, 5)))


def set_aside(herd):
    return {index: d["reason"] for index, d in enumerate(herd.devices()) if d["reason"]}


@pytest.mark.parametrize("options", [[], ["--retries", 2], ["--max-failures", 1]])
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


def test_so_it_is_for_jobs_with_names_of_their_own(herd):
    jobs = herd.run(*({"name": f"run{i}", "command": BROKEN} for i in range(40)))
    assert sum(job["attempts"] for job in jobs) < 50


def test_jobs_that_come_one_by_one_keep_off_a_card_that_has_just_failed(herd):
    script = '[ "$CUDA_VISIBLE_DEVICES" != 0 ]'
    codes = [herd.call("run", "--", "sh", "-c", script, code=None).returncode for _ in range(5)]
    assert codes == [1, 0, 0, 0, 0]


def test_a_card_that_has_emptied_the_queue_is_found_out_when_the_other_jobs_end(herd):
    herd.submit_sweep(f'[ "$CUDA_VISIBLE_DEVICES" != 3 ] || exit 1; {gate("a")} # {{i}}', 6)
    until(lambda: 3 in set_aside(herd))
    herd.open_gate("a")
    assert [job["attempts"] for job in herd.wait("1-6")] == [1, 1, 1, 2, 2, 2]


def test_an_older_job_does_not_make_cards_suspect_on_which_a_sweep_fails(herd):
    herd.submit(gate("a"), "--gpus", 3)
    herd.await_start("a")
    jobs = herd.jobs("run", "--sweep", "i=1..200", "--", "false", "{i}", code=1)
    assert {job["attempts"] for job in jobs} == {1} and not set_aside(herd)
    herd.open_gate("a")
    herd.wait(1)
    assert {job["state"] for job in herd.jobs("status", "2-4")} == {"failed"}


@pytest.mark.parametrize("is_shared", [False, True], ids=["alone", "under-an-arbiter"])
def test_the_retry_of_a_call_leaves_its_warm_process_for_another_card(herd, request, is_shared):
    if is_shared:
        request.getfixturevalue("arbiter")
    herd.write("work.py", CALLS.replace('!= "2"', '!= "0"').replace("work(i)", "work(i=0)"))
    assert herd.jobs("run", "--retries", 1, "--call", "work.py:work")[0]["attempts"] == 2


def test_an_initializer_that_has_failed_on_one_card_is_still_tried_on_the_others(herd):
    herd.write("work.py", CALLS.replace('!= "2"', '!= "0"'))
    words = ["--max-running", 1, "--sweep", "i=1..10", "--init", "work.py:load"]
    jobs = herd.jobs("run", *words, "--call", "work.py:rest", code=None)
    assert [job["state"] for job in jobs[1:]] == ["succeeded"] * 9


def test_nothing_acts_on_a_failure_that_was_a_cards_fault(herd):
    script = f'[ "$CUDA_VISIBLE_DEVICES" != 3 ] || exit 1; {gate("a")}; touch done{{i}}'
    hook = {"on_end": "echo >> ends"}
    sweep = [{"name": "s", "command": script.replace("{i}", str(i)), **hook} for i in range(6)]
    count = {"command": "ls done* | wc -l > count", "after_any": "1-6", "gpus": 0}
    herd.call("submit", herd.job_file(sweep))
    herd.call("submit", herd.job_file([count]))
    until(lambda: 3 in set_aside(herd))
    herd.open_gate("a")
    herd.wait("1-7")
    assert (herd / "count").read_text() == "6\n"
    until(lambda: (herd / "ends").exists() and (herd / "ends").read_text() == "\n" * 6)


def test_a_card_that_breaks_in_the_middle_of_a_sweep_does_not_trip_max_failures(herd):
    script = '[ "$CUDA_VISIBLE_DEVICES" != 2 -o {i} -lt 12 ] || exit 1; sleep 0.2'
    herd.call("run", "--max-failures", 2, "--sweep", "i=1..60", "--", "sh", "-c", script)


def test_retries_wait_for_another_card_once_one_keeps_failing(herd):
    herd.submit(gate("a"), "--gpus", 3, "--devices", "0,1,2")
    herd.await_start("a")
    herd.submit_sweep('[ "$CUDA_VISIBLE_DEVICES" != 3 ] # {i}', 10, "--retries", 1)
    until(lambda: all(herd.job(job)["attempts"] for job in range(2, 12)))
    herd.open_gate("a")
    assert [job["state"] for job in herd.wait("3-11")] == ["succeeded"] * 9


def test_a_sweep_with_a_bug_does_not_condemn_a_card_beside_a_good_sweep(herd):
    herd.submit_sweep("sleep 0.1 # {i}", 600, "--max-running", 3)
    jobs = herd.jobs("run", "--sweep", "i=1..40", "--", "false", "{i}", code=1)
    assert sum(job["attempts"] for job in jobs) < 45
    assert not any("succeed" in reason for reason in set_aside(herd).values())
    herd.call("cancel", "--all")


def test_calls_that_run_one_at_a_time_leave_a_card_that_keeps_failing_them(herd):
    herd.write("work.py", CALLS.replace('!= "2"', '!= "0"'))
    words = ["--max-running", 1, "--sweep", "i=1..8", "--call", "work.py:work"]
    jobs = herd.jobs("run", *words, code=None)
    assert [job["state"] for job in jobs[2:]] == ["succeeded"] * 6


def test_no_follower_runs_when_a_restart_lets_a_doubtful_failure_stand(herd):
    herd.call("pause")
    two_cards = ["--name", "step", "--devices", "0,1"]
    herd.submit(gate("other"), "--devices", 1)
    herd.submit("false", *two_cards)
    herd.submit(gate("next"), *two_cards)
    for priority in (-1, 1):
        herd.submit("touch ran", "--after", 2, "--gpus", 0, f"--priority={priority}")
    herd.call("resume")
    herd.await_start("next")
    herd.kill_dispatcher()
    assert [job["state"] for job in herd.wait("4-5", code=1)] == ["skipped", "skipped"]
    assert not (herd / "ran").exists()
