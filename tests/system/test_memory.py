"""Memory that is learned, that runs out, and that is outgrown, on a fake card of 96 GiB."""

import os

import pytest

from fake_machine import OUT_OF_MEMORY, card, take_memory
from herd import GIB, gate, until


@pytest.fixture(autouse=True)
def one_card(machine):
    machine.update(card(1))


def states(herd):
    return [job["state"] for job in herd.jobs("status")]


def teach(herd, gib, name="sweep"):
    job = herd.submit(f"{take_memory(gib)}; {gate('first')}", "--name", name, "--memory", "auto")
    until(lambda: herd.job(job)["peak_memory_bytes"])
    herd.open_gate("first")
    herd.wait(job)


def test_the_first_of_a_name_runs_alone_and_the_rest_are_packed_by_its_peak(herd):
    herd.submit_sweep(f"{take_memory(20)}; {gate('g{i}')}", 6, "--memory", "auto")
    until(lambda: herd.job(1)["peak_memory_bytes"] == 20 * GIB)
    assert states(herd) == ["running", *["queued"] * 5]
    herd.open_gate("g1")
    herd.await_start("g4")
    for _ in ("before a restart", "after it"):
        assert states(herd) == ["succeeded", *["running"] * 3, "queued", "queued"]
        assert herd.devices()[0]["reserved_bytes"] == 3 * (24 * GIB + GIB // 4)
        assert herd.job(5)["reason"].startswith("needs 24.2 GiB")
        herd.kill_dispatcher()
    herd.open_gate("g2")
    herd.wait(2)
    herd.await_start("g5")
    assert herd.jobs("show", 6)[0]["request"]["memory_auto"]


def test_one_that_runs_out_gets_more_up_to_the_card_alone_and_uses_no_retry(herd):
    teach(herd, 20)
    note = "gpuherd status --json | grep -o 'reserved_bytes[^,]*' | tr -dc '0-9\n' >> claims"
    job = herd.submit(f"{note}; {OUT_OF_MEMORY}", "--name", "sweep", "--memory", "auto")
    (failed,) = herd.wait(job, code=1)
    assert failed["reason"] == "ran out of GPU memory: exited with code 1"
    assert [int(claim) / GIB for claim in (herd / "claims").read_text().split()] == [
        24.25,
        48.5,
        96,
    ]


def test_other_names_and_other_failures_are_left_alone(herd):
    teach(herd, 20)
    job = herd.submit("echo out of coffee; exit 1", "--name", "sweep", "--memory", "auto")
    assert [(j["reason"], j["attempts"]) for j in herd.wait(job, code=1)] == [
        ("exited with code 1", 1)
    ]
    job = herd.submit(OUT_OF_MEMORY, "--memory", "1GiB")
    assert [(j["reason"][:21], j["attempts"]) for j in herd.wait(job, code=1)] == [
        ("ran out of GPU memory", 1)
    ]
    herd.submit(gate("a"), "--name", "other", "--memory", "auto")
    herd.await_start("a")
    assert herd.devices()[0]["reserved_bytes"] == 96 * GIB


def test_jax_and_tensorflow_are_told_to_share_unless_their_user_has_spoken(herd):
    def told(*options, **variables):
        show = "echo ${XLA_PYTHON_CLIENT_PREALLOCATE:--} ${TF_FORCE_GPU_ALLOW_GROWTH:--}"
        return herd.call("run", *options, "--", "sh", "-c", show, env=variables).stdout.split()

    assert told() == ["-", "-"]
    assert told("--memory", "4GiB") == told("--memory", "auto") == ["false", "true"]
    own = {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".1", "TF_FORCE_GPU_ALLOW_GROWTH": "false"}
    assert told("--memory", "4GiB", **own) == ["-", "false"]


def test_a_job_may_grow_into_free_room_and_is_suspended_beyond_that(herd):
    herd.submit(f"{take_memory(10)}; {gate('a')}", "--memory", "95GiB")
    herd.submit(f"{take_memory(1 / 8)}; {gate('a')}", "--memory", "100MiB")
    grows = f"{take_memory(3 / 4)}; {gate('b')}; {take_memory(1)}; {gate('c')}"
    herd.submit(grows, "--memory", "100MiB")
    until(lambda: herd.job(3)["peak_memory_bytes"])
    assert not herd.job(3)["suspended"]
    herd.open_gate("b")
    herd.await_reason(3, "suspended, and needs 1 GiB")
    assert "for using 1 GiB of a shared GPU, with a claim of 100 MiB" in herd.job(3)["reason"]
    assert not herd.job(2)["suspended"]
    herd.open_gate("a")
    until(lambda: herd.devices()[0]["reserved_bytes"] == GIB)
    herd.kill_dispatcher()
    assert herd.devices()[0]["reserved_bytes"] == GIB
    herd.open_gate("c")
    assert [(job["attempts"], job["reason"]) for job in herd.wait("1-3")] == [(1, None)] * 3


def test_one_that_cannot_be_suspended_starts_over_with_a_larger_claim(herd, machine):
    machine.update(cuda={"version": 12_040}, nvml={"version": "550.54.14"})
    herd.submit(gate("a"), "--memory", "70GiB")
    greedy = herd.submit(f"{take_memory(30)}; {gate('b')}", "--memory", "10GiB")
    herd.await_reason(greedy, "needs 60 GiB")
    assert (
        "stopped for using 30 GiB of a shared GPU, with a claim of 10 GiB" in herd.job(2)["reason"]
    )
    herd.open_gate("a")
    herd.open_gate("b")
    assert [job["attempts"] for job in herd.wait("1-2")] == [1, 2]


def test_a_failure_beside_a_neighbours_excess_uses_no_retry(herd):
    crowded = f"until grep -qs {60 * GIB} contexts/*; do sleep 0.01; done; exit 7"
    victim = herd.submit(
        f"[ $GPUHERD_ATTEMPT = 2 ] || {{ {gate('a')}; {crowded}; }}", "--memory", "50GiB"
    )
    herd.await_start("a")
    herd.open_gate("a")
    herd.submit(f"sleep 0.6; {take_memory(60)}; {gate('b')}", "--memory", "4GiB")
    assert herd.wait(victim)[0]["attempts"] == 2
    assert "others had taken memory that was booked for it" in herd.call("show", victim).stdout


def test_one_that_runs_out_beside_others_is_tried_with_more_for_as_long_as_it_has_company(herd):
    herd.submit(gate("a"), "--memory", "60GiB")
    job = herd.submit(OUT_OF_MEMORY, "--memory", "10GiB")
    herd.await_reason(job, "needs 40 GiB")
    herd.open_gate("a")
    assert herd.wait(job, code=1)[0]["attempts"] == 3


def test_under_the_setting_any_excess_on_a_shared_card_gives_way(herd):
    herd.configure(enforce_memory=True)
    greedy = herd.submit(f"{take_memory(1)}; {gate('a')}", "--memory", "512MiB")
    until(lambda: herd.job(greedy)["peak_memory_bytes"])
    assert herd.devices()[0]["reserved_bytes"] == GIB // 2
    herd.submit(gate("b"), "--memory", "10GiB")
    until(lambda: herd.devices()[0]["reserved_bytes"] == 11 * GIB)


@pytest.mark.parametrize(("load", "depth"), [(24, 5), (70, 2), (100, 1)])
def test_long_jobs_are_packed_by_the_load_of_the_first_while_it_runs(herd, load, depth):
    herd.submit_sweep(f"{take_memory(1, load)}; {gate('g{i}')}", 7, "--memory", "auto")
    herd.await_reason(depth + 1, "waits for idle time on 0000:01:00.0")
    assert states(herd) == ["running"] * depth + ["queued"] * (7 - depth)
    until(lambda: f"load {load}%" in herd.call("status", depth).stdout)
    herd.call("run", "--priority", 1, "--memory", "auto", "--name", "sweep", "--", "true")
    herd.open_gate("g1")
    herd.await_start(f"g{depth + 1}")
    assert states(herd).count("running") == depth


def test_busy_cores_bound_the_packing(herd):
    if len(os.sched_getaffinity(0)) > 4:
        pytest.skip("needs a machine of at most four cores")
    spin = "while [ ! -e go ]; do :; done"
    herd.submit_sweep(f"{take_memory(1, 1)}; {spin}", 16, "--memory", "auto")
    until(lambda: "waits for a free core" in (herd.job(16)["reason"] or ""))
    assert states(herd).count("running") < 16


def test_a_sweep_that_leaves_its_card_idle_is_told_what_would_help(herd):
    herd.submit_sweep(f"{take_memory(1, 10)}; {gate('g{i}')}", 2)
    until(lambda: "sweep leaves its cards mostly idle; --memory auto" in herd.call("status").stdout)
    herd.open_gate("g1")
    until(lambda: herd.job(2)["peak_memory_bytes"])
    herd.open_gate("g2")
    assert "left their cards mostly idle; --memory auto" in herd.call("wait", "1-2").stdout
    busy = ["--sweep", "i=1..2", "--", "sh", "-c", f"{take_memory(1, 90)}; sleep 0.7 # {{i}}"]
    assert "idle" not in herd.call("run", *busy).stdout


def test_a_doubled_claim_survives_a_restart(herd):
    teach(herd, 5)
    note = "gpuherd status --json | grep -o 'reserved_bytes[^,]*' | tr -dc '0-9\n' >> claims"
    script = f"{note}; [ $GPUHERD_ATTEMPT = 2 ] || {{ {gate('a')}; {OUT_OF_MEMORY}; }}"
    job = herd.submit(script, "--name", "sweep", "--memory", "auto")
    herd.await_start("a")
    herd.call("pause")
    herd.open_gate("a")
    until(lambda: herd.job(job)["state"] == "queued")
    herd.kill_dispatcher()
    herd.call("resume")
    herd.wait(job)
    first, second = map(int, (herd / "claims").read_text().split())
    assert second == 2 * first


def test_a_job_is_not_excused_for_ever_for_what_its_own_child_takes(herd):
    child = f"gpuherd run --memory 10GiB -- sh -c '{take_memory(70)}; sleep 9'"
    assert herd.wait(herd.submit(child, "--memory", "40GiB"), code=1)[0]["attempts"] == 4


def test_a_raised_claim_still_fits_beside_the_job_that_waits_for_it(herd):
    inner = f"{take_memory(30)}; [ $GPUHERD_ATTEMPT = 2 ] || {{ sleep 0.6; {OUT_OF_MEMORY}; }}"
    child = f"gpuherd submit --memory 10GiB -- bash {herd.write('inner.sh', inner)}"
    herd.wait(herd.submit(f"gpuherd wait $({child})", "--memory", "40GiB"))


def test_an_idle_warm_process_above_its_claim_is_ended(herd):
    take = f"open('contexts/%d' % os.getpid(), 'w').write('1 {60 * GIB}')"
    herd.write("work.py", f"import os\ndef grow():\n    {take}\n")
    herd.submit(gate("a"), "--memory", "50GiB")
    herd.call("run", "--memory", "4GiB", "--call", "work.py:grow")
    until(lambda: herd.devices()[0]["warm_processes"] == 0, seconds=20)


def test_a_pools_call_or_initializer_that_lacks_memory_on_a_shared_card_is_run_again(herd):
    herd.run_script("""
    import os, gpuherd
    def fail(times):
        with open(f"runs.{times}", "a") as runs:
            runs.write(".")
        if os.path.getsize(f"runs.{times}") <= times:
            raise RuntimeError("CUDA out of memory")
    with gpuherd.Executor(1, memory="4GiB", initializer=fail, initargs=[2]) as pool:
        thrice, always = pool.submit(fail, 3), pool.submit(fail, 4)
        assert thrice.exception() is None and always.exception()
    """)


def test_a_job_that_is_crowded_out_again_and_again_gets_its_card_alone(herd):
    attempt = f"{take_memory(1)}; {gate('try$GPUHERD_ATTEMPT')}; [ $GPUHERD_ATTEMPT = 4 ]"
    victim = herd.submit(attempt, "--memory", "95GiB")
    for number in (1, 2, 3):
        herd.await_start(f"try{number}")
        greedy = herd.submit(f"{take_memory(2)}; {gate('never')}", "--memory", "100MiB")
        herd.await_reason(greedy, "suspended")
        herd.call("cancel", greedy)
        herd.open_gate(f"try{number}")
    herd.await_start("try4")
    assert herd.devices()[0]["reserved_bytes"] == 96 * GIB
    herd.open_gate("try4")
    herd.wait(victim)


def suspend_for_excess(herd):
    """Job 2 is, until the gate `a` is opened. Its second attempt succeeds at once."""
    herd.submit(gate("a"), "--memory", "95GiB", "--devices", "0000:01:00.0")
    herd.await_start("a")
    herd.submit(
        f"[ $GPUHERD_ATTEMPT = 2 ] || {{ {take_memory(2)}; {gate('b')}; }}", "--memory", "100MiB"
    )
    herd.await_reason(2, "suspended, and needs")


def test_one_that_gave_way_and_cannot_be_restored_starts_over(herd):
    (herd / "contexts/fail-Restore").touch()
    suspend_for_excess(herd)
    herd.open_gate("a")
    assert herd.wait(2)[0]["attempts"] == 2


def test_one_that_is_suspended_starts_over_elsewhere_if_its_card_breaks(herd, machine):
    machine.update(card(2))
    herd.call("pause", "0000:02:00.0")
    suspend_for_excess(herd)
    herd.call("resume", "0000:02:00.0")
    machine.raise_xid(0, 79)
    assert herd.wait(2)[0]["devices"] == ["0000:02:00.0"]


@pytest.mark.parametrize(
    ("before", "message"),
    [("true", "was stopped for using"), (gate("a"), "would wait for ever")],
    ids=["waits-first", "waits-later"],
)
def test_a_job_does_not_wait_for_ever_for_one_that_gives_way_to_it(herd, before, message):
    inner = herd.write("inner.sh", f"sleep 0.5; {take_memory(2)}; {gate('b')}")
    submit = f"gpuherd submit --memory 100MiB -- bash {inner}"
    outer = herd.submit(f"{submit}; {before}; gpuherd wait 2", "--memory", "95GiB")
    if before != "true":
        herd.await_start("b")
        herd.await_reason(2, "suspended, and needs")
        herd.open_gate("a")
    until(lambda: message in herd.call("logs", outer).stdout, seconds=60)


@pytest.mark.parametrize(("needed", "state"), [(3, "succeeded"), (4, "failed")])
def test_one_that_runs_out_alone_goes_on_to_larger_cards(herd, machine, needed, state):
    machine.update(*(card(bus, memory=bus * 96 * GIB) for bus in (2, 3)))
    script = (
        f"case $GPUHERD_DEVICES in *:0{needed}:*) sleep 0.2;; *) {OUT_OF_MEMORY};; esac # {{i}}"
    )
    herd.submit_sweep(script, 4, "--memory", "auto")
    jobs = herd.wait("1-4", code=None)
    assert {(job["state"], *job["devices"]) for job in jobs} == {(state, "0000:03:00.0")}


@pytest.mark.parametrize(
    "words",
    [
        "Triton Error [CUDA]: out of memory",
        "CUDA failed with error out of memory",
        "cudaMalloc failed: out of memory",
        "cuFFT error: CUFFT_ALLOC_FAILED",
    ],
)
def test_other_libraries_words_for_a_full_card_are_known(herd, words):
    (job,) = herd.wait(herd.submit(f"echo '{words}'; exit 1"), code=1)
    assert job["reason"].startswith("ran out of GPU memory")
