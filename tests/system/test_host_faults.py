"""A lost link is not a lost job."""

import json
import random
import time
from collections import Counter

from campus import add_piped_host
from fake_machine import card
from herd import KILLS, gate, until


def start_on(campus, host, *options):
    campus.call("hosts", "add", host)
    script = f"echo ran >> runs; echo before; {gate('go')}; echo after; echo 7 > $GPUHERD_RESULT"
    job = campus.submit(script + "; touch done", *options)
    campus.await_start("go")
    until(lambda: campus.call("logs", job).stdout == "before\n")
    return job


def assert_ran_once(campus, job):
    assert [(job["result"], job["attempts"]) for job in campus.wait(job)] == [(7, 1)]
    assert campus.call("logs", job).stdout == "before\nafter\n"
    assert (campus / "runs").read_text() == "ran\n"


def test_a_job_ends_while_the_cable_is_cut_and_the_dispatcher_is_killed(campus):
    job = start_on(campus, "n1")
    campus.set_cable("n1", False)
    campus.await_host("n1", "unreachable")
    assert campus.job(job)["state"] == "running" and "unreachable" in campus.job(job)["reason"]
    campus.kill_dispatcher()
    campus.open_gate("go")
    campus.await_files("done")
    campus.set_cable("n1", True)
    assert_ran_once(campus, job)


def test_a_job_outlasts_the_dispatchers_of_both_hosts(campus):
    job = start_on(campus, "n1")
    campus.kill_dispatcher("n1")
    campus.call("stop")
    campus.open_gate("go")
    assert_ran_once(campus, job)


def test_the_jobs_of_a_rebooted_host_are_lost(campus):
    job = start_on(campus, "n1")
    campus.cut_power("n1")
    campus.boot("n1")
    assert campus.wait(job, code=1)[0]["state"] == "lost"
    assert (campus / "runs").read_text() == "ran\n"


def test_a_cancel_waits_for_its_host(campus):
    job = start_on(campus, "n1")
    campus.set_cable("n1", False)
    assert "once that is back" in campus.call("cancel", job).stderr
    campus.kill_dispatcher()
    campus.set_cable("n1", True)
    assert campus.wait(job, code=1)[0]["state"] == "cancelled"
    until(lambda: campus.jobs("status", host="n1") == [])


def test_a_cancel_stands_if_the_job_succeeds_before_it_arrives(campus):
    job = start_on(campus, "n1")
    campus.set_cable("n1", False)
    campus.call("cancel", job)
    campus.open_gate("go")
    until(lambda: campus.jobs("status", host="n1")[0]["state"] == "succeeded")
    campus.set_cable("n1", True)
    assert campus.wait(job, code=1)[0]["state"] == "cancelled"


def test_a_job_that_is_given_up_runs_elsewhere_and_its_late_attempt_is_ended(campus):
    campus.call("hosts", "add", "n1")
    script = f"if [ $(hostname) = n1 ]; then {gate('go')}; fi; echo 7 > $GPUHERD_RESULT"
    job = campus.submit(script, "--give-up-after", "0.1s")
    campus.await_start("go")
    campus.set_cable("n1", False)
    campus.call("hosts", "add", "n2")
    assert [(job["host"], job["attempts"]) for job in campus.wait(job)] == [("n2", 2)]
    assert len(campus.jobs("status", host="n1")) == 1
    campus.set_cable("n1", True)
    until(lambda: campus.jobs("status", host="n1") == [])
    assert campus.job(job)["result"] == 7


def test_a_job_that_its_host_has_cleaned_away_is_lost_and_not_repeated(campus):
    job = start_on(campus, "n1")
    campus.call("stop")
    campus.open_gate("go")
    campus.call("wait", host="n1")
    campus.call("clean", "1", host="n1")
    assert campus.wait(job, code=1)[0]["state"] == "lost"
    assert (campus / "runs").read_text() == "ran\n"


def test_no_job_is_repeated_or_lost_in_silence_while_hosts_are_cut_off_and_killed(campus):
    chance = random.Random(30)
    names = ["n1", "n2", "n3"]
    campus.call("hosts", "add", *names)
    mark = "/dev/shm/card$CUDA_VISIBLE_DEVICES"
    script = f"echo {{i}} >> runs; mkdir {mark} || exit; echo {{i}}; sleep 0.1; rmdir {mark}"
    campus.submit_sweep(script, count := KILLS * 6)
    reboots = 0
    for _ in range(KILLS):
        time.sleep(chance.uniform(0, 0.4))
        host = chance.choice(names)
        fault = chance.choice(["dispatcher", "dispatcher", "its dispatcher", "cable", "power"])
        if fault == "cable":
            campus.set_cable(host, False)
            campus.kill_dispatcher()
            campus.set_cable(host, True)
        elif fault == "power":
            campus.cut_power(host)
            campus.boot(host)
            reboots += 1
        else:
            campus.kill_dispatcher("login" if fault == "dispatcher" else host)
        campus.call("status")
    jobs = campus.wait(f"1-{count}", code=None)
    runs = Counter(map(int, (campus / "runs").read_text().split()))
    states = Counter(job["state"] for job in jobs)
    print(f"{KILLS} faults, {reboots} of them reboots: {dict(states)}")
    assert max(runs.values()) == 1 and states.keys() <= {"succeeded", "lost"}
    assert states["lost"] <= 2 * reboots
    done = [job["id"] for job in jobs if job["state"] == "succeeded"]
    assert all(runs[job] == 1 for job in done)
    logs = [(campus.home / f"logs/{job}.log").read_text() for job in done]
    assert sum(log != f"{job}\n" for job, log in zip(done, logs, strict=True)) == 0


def test_each_job_runs_once_over_links_that_delay_and_break_anywhere(herd, machine):
    herd.env["FLAKY_SSH"] = "30"
    hosts = []
    for number, name in enumerate(["a", "b"], 1):
        cards = [card(bus, uuid=0x20 * number + bus) for bus in (1, 2)]
        herd.write(f"{name}.json", json.dumps({"cuda": {"cards": cards}, "nvml": {}}))
        hosts.append(add_piped_host(herd, name, FAKE_MACHINE=str(herd / f"{name}.json")))
    herd.submit_sweep("echo {i} >> runs; seq 300; echo {i} > $GPUHERD_RESULT", count := KILLS * 4)
    jobs = herd.wait(f"1-{count}")
    assert [job["result"] for job in jobs] == list(range(1, count + 1))
    assert sorted(map(int, (herd / "runs").read_text().split())) == list(range(1, count + 1))
    logs = {(herd.home / f"logs/{job['id']}.log").read_text() for job in jobs}
    assert logs == {"".join(f"{line}\n" for line in range(1, 301))}
    links = len((herd / "piped/links").read_text())
    print(f"{links} links, {count} jobs")
    assert links > 4
    herd.call("stop")
    for variables in hosts:
        herd.call("stop", env=variables)


def test_a_greeting_that_a_dead_link_delivers_late_ends_no_job(herd, machine):
    herd.write("a.json", json.dumps({"cuda": {"cards": [card(1, uuid=0x21)]}, "nvml": {}}))
    variables = add_piped_host(herd, "a", FAKE_MACHINE=str(herd / "a.json"))
    herd.call("stop")
    (herd / "piped/hold").touch()
    job = herd.submit(f"echo ran >> runs; {gate('go')}", "--hosts", "a")
    herd.await_start("go")
    (herd / "piped/deliver").touch()
    until((herd / "piped/answer").exists)
    herd.open_gate("go")
    assert [job["attempts"] for job in herd.wait(job)] == [1]
    assert (herd / "runs").read_text() == "ran\n" and not (herd / "piped/answer").read_bytes()
    herd.call("stop")
    herd.call("stop", env=variables)
