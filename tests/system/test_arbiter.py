"""Several users on one machine. test_arbiter_faults.py has crashes and bad clients."""

import os
import shutil
import signal

import numpy as np
import pytest

from fake_machine import take_memory
from herd import GIB, SOURCE, gate, is_alive, sqrt_job, until
from mps import CONTROL, client


def test_three_users_get_three_cards_and_see_names_but_no_commands(lab):
    users = lab.open(3)
    for user in users:
        user.submit(f"echo $GPUHERD_DEVICES > card; {gate('a')} # secret", "--name", "train")
    for user in users:
        user.await_start("a")
    assert len({(user / "card").read_text() for user in users}) == 3
    first = users[0]
    waiting = first.submit("true")
    first.await_reason(waiting, f"shared with user {users[1].uid}, user {users[2].uid}")
    until(lambda: sorted(first.holders()) == [[(user.uid, "train")] for user in users])
    seen = {user["uid"]: user for user in users[1].machine()["users"]}
    assert (seen[first.uid]["running"], seen[first.uid]["queued"]) == (1, 1)
    assert "all are taken" in seen[first.uid]["reason"]
    assert [device["state"] for device in first.devices()] == ["busy"] * 3
    users[2].open_gate("a")
    first.wait(waiting)
    text = users[2].call("status", "--all-users", 1).stdout
    assert f"user {first.uid}" in text and text.count("train") >= 2
    assert "secret" not in lab.keeper.call("status", "--all-users", "--json").stdout


def test_a_newcomers_job_starts_ahead_of_a_thousand_with_a_higher_priority(lab):
    regular, newcomer, _ = lab.open(1)
    order = lab.folder / "shared/order"
    order.touch()
    order.chmod(0o666)
    script = f"echo sweep >> {order}; {gate('g{i}')}"
    regular.submit_sweep(script, 1000, "--priority", 99)
    regular.await_start("g1")
    job = newcomer.submit(f"echo newcomer >> {order}")
    newcomer.await_reason(job, "is taken")
    regular.open_gate("g1")
    regular.await_start("g2")
    assert order.read_text().split() == ["sweep", "newcomer", "sweep"]


def test_users_share_a_card_up_to_its_memory(lab):
    first, second, third = lab.open(1)
    first.submit(f"{take_memory(39)}; {gate('a')}", "--memory", "40GiB")
    first.await_start("a")
    second.submit(gate("a"), "--memory", "40GiB")
    second.await_start("a")
    job = third.submit("true", "--memory", "40GiB")
    third.await_reason(job, "has 16 GiB free")
    first.open_gate("a")
    third.wait(job)


def test_a_cap_and_weights(lab):
    first, second, _ = lab.open(3, max_gpus_per_user=2, weights={str(lab.users[0].uid): 1000})
    first.submit_sweep(gate("g{i}"), 3)
    second.submit(gate("a"))
    for user, name in [(first, "g1"), (first, "g2"), (second, "a")]:
        user.await_start(name)
    assert [user["uid"] for user in second.machine()["users"]] == [first.uid, second.uid]
    second.open_gate("a")
    second.wait()
    first.await_reason(3, '"max_gpus_per_user" is 2')
    second.await_reason(second.submit("true", "--gpus", 3), 'needs 3 devices, and "max_gpus')
    assert first.job(3)["state"] == "queued"
    first.open_gate("g1")
    first.await_start("g3")


def test_a_program_outside_gpuherd_is_shown_avoided_and_charged(lab):
    outsider, user, _ = lab.open(2)
    outsider.start("-c", f"GPUHERD_DEVICES=0:01; {take_memory(5)}; {gate('a')}", program="sh")
    pid = outsider.await_start("a")
    until(lambda: user.holders() == [[(outsider.uid, "sh")], []])
    holder = user.machine()["devices"][0]["holders"][0]
    assert (holder["outside_pid"], holder["memory_bytes"]) == (pid, 5 * GIB)
    assert {job["devices"][0] for job in user.run(*[{"command": "true"}] * 4)} == {"0000:02:00.0"}
    job = user.submit("true", "--gpus", 2)
    user.await_reason(job, f"in use by user {outsider.uid}'s sh, pid {pid}")
    outsider.open_gate("a")
    user.wait(job)
    charged = {row["uid"]: row for row in user.json("usage")["users"]}[outsider.uid]
    assert charged["gpu_hours"] > 0 and charged["names"][0]["name"] == "sh"


def test_only_administrators_pause_for_all_and_a_restart_keeps_it(lab):
    admin, user, _ = lab.open(2, admins=[lab.users[0].uid])
    assert '"admins"' in user.call("pause", "--all-users", code=2).stderr
    assert "no device" in admin.call("pause", "--all-users", 7, code=2).stderr
    admin.call("pause", "--all-users", "--reason", "new \x1b[31mdriver")
    job = user.submit("true")
    user.await_reason(job, "paused for all users: new")
    assert "new \\x1b[31mdriver" in user.call("status", "--all-users").stdout
    assert "an administrator has paused" in user.call("resume").stderr
    user.call("resume", "--all-users", code=2)
    lab.kill_arbiter(signal.SIGTERM)
    lab.start_arbiter()
    user.await_reason(job, "paused for all users: new")
    assert admin.json("resume", "--all-users", 1)["paused_devices"] == ["0000:01:00.0"]
    assert user.wait(job)[0]["devices"] == ["0000:02:00.0"]


def test_a_preemptible_job_gives_way_to_another_user_and_comes_back(lab):
    sweeper, visitor, _ = lab.open(1)
    sweeper.submit(f"{take_memory(1)}; {gate('a')}", "--preemptible", "--name", "long")
    pid = sweeper.await_start("a")
    visitor.submit(gate("b"), "--name", "quick")
    visitor.await_start("b")
    assert sweeper.job(1)["suspended"]
    holders = visitor.machine()["devices"][0]["holders"]
    assert {(h["name"], h["suspended"]) for h in holders} >= {("long", True)}
    sweeper.kill_dispatcher()
    lab.kill_arbiter()
    lab.start_arbiter()
    sweeper.await_reason(1, "suspended, and needs a device")
    visitor.open_gate("b")
    until(lambda: not sweeper.job(1)["suspended"])
    assert is_alive(pid) and sweeper.holders() == [[(sweeper.uid, "long")]]
    sweeper.open_gate("a")
    assert sweeper.wait(1)[0]["attempts"] == 1
    until(lambda: sweeper.holders() == [[]])


def test_ones_own_priority_preempts_under_an_arbiter_too(lab):
    user, *_ = lab.open(2)
    user.submit_sweep(f"{take_memory(1)}; {gate('g{i}')}", 5, "--preemptible")
    user.await_start("g1"), user.await_start("g2")
    user.submit(gate("urgent"), "--priority", 1)
    user.await_start("urgent")
    assert sum(job["suspended"] for job in user.jobs("status", "1-5")) == 1


def test_workers_need_grants_and_give_them_up(lab):
    first, second, _ = lab.open(0)
    second.submit(gate("a"), "--gpus", 3)
    second.await_start("a")
    first.call("submit", first.job_file([sqrt_job(count=1000)]))
    first.await_reason(1, "shared with")
    assert not (first / "y.npy").exists()
    second.open_gate("a")
    first.wait(1)
    assert np.load(first / "y.npy")[4] == 2
    until(lambda: [(first.uid, "kernels")] in first.holders())
    second.submit(gate("b"), "--gpus", 3)
    second.await_start("b")
    assert all(holders[0][0] == second.uid and len(holders) == 1 for holders in first.holders())


def test_an_administrator_can_have_every_claim_enforced(lab):
    user, *_ = lab.open(1, enforce_memory=True)
    user.submit(f"{take_memory(1)}; {gate('a')}", "--memory", "512MiB")
    until(lambda: [holder["memory_bytes"] for holder in shown_holders(user)] == [GIB])


def shown_holders(user):
    return user.json("status", "--all-users")["devices"][0]["holders"]


def test_a_job_that_eats_into_another_users_claim_gives_way(lab):
    first, second, _ = lab.open(1)
    first.submit(gate("a"), "--memory", "95.5GiB")
    first.await_start("a")
    greedy = second.submit(f"{take_memory(1)}; {gate('b')}", "--memory", "100MiB")
    until(lambda: second.job(greedy)["suspended"])
    first.open_gate("a")
    second.open_gate("b")
    assert second.wait(greedy)[0]["attempts"] == 1


def test_queues_that_are_all_over_their_claims_do_not_wait_for_each_other(lab):
    first, second, _ = lab.open(1)
    for user, claim, gib in ((first, 75, 75), (first, 1, 11), (second, 1, 7), (second, 1, 7)):
        script = f"{gate('grow')}; {take_memory(gib)}; {gate('end')}"
        user.submit(script, "--memory", f"{claim}GiB")
    for user in (first, second):
        until(lambda user=user: all(job["state"] == "running" for job in user.jobs("status")))
    for user in (first, second):
        user.open_gate("grow")
    until(lambda: any(job["suspended"] for user in (first, second) for job in user.jobs("status")))


def test_a_job_that_has_settled_leaves_the_rest_of_its_card_to_others(lab):
    first, second, _ = lab.open(1)
    first.submit(f"{take_memory(10, load=30)}; {gate('a')}", "--memory", "auto")
    first.await_start("a")
    second.submit(f"{take_memory(1, load=20)}; {gate('b')}", "--memory", "60GiB")
    second.await_start("b")
    until(lambda: [holder["load_percent"] for holder in shown_holders(second)] == [30, 20])


def test_a_capped_users_jobs_that_cannot_start_hold_back_no_others(lab):
    first, second, _ = lab.open(3, max_gpus_per_user=2)
    second.submit(gate("a"), "--devices", 0)
    second.await_start("a")
    first.submit_sweep("true", 2, "--devices", 0)
    first.await_reason(first.submit("true", "--gpus", 3, "--priority", 1), "needs 3 devices, and")
    first.await_reason(1, "needs a device; 0000:01:00.0 is taken")
    first.call("run", "--", "true")


def test_a_device_that_the_arbiter_does_not_share_is_used_too(lab):
    user, *_ = lab.open(3, devices=[0, 1])
    user.submit_sweep(gate("g{i}"), 3)
    for name in ("g1", "g2", "g3"):
        user.await_start(name)
    user.await_reason(user.submit("true", "--gpus", 3), "the arbiter shares only 2")


CALLS = """
    import os, pathlib, time
    def quick():
        return os.getpid()
    def slow():
        pathlib.Path("slow.started").touch()
        time.sleep(600)
"""


def test_a_warm_process_keeps_its_grant_until_another_job_needs_the_card(herd, arbiter):
    call = ["run", "--gpus", 3, "--group", "g", "--call", herd.write("work.py", CALLS) + ":quick"]
    assert herd.call(*call).stdout == herd.call(*call).stdout
    herd.call("run", "--", "true")
    until(lambda: not any(d["holders"] for d in herd.json("status", "--all-users")["devices"]))


def test_a_long_call_does_not_shield_a_preemptible_job(herd, arbiter):
    herd.call(
        "submit", "--gpus", 2, "--priority", -1, "--call", herd.write("work.py", CALLS) + ":slow"
    )
    herd.await_files("slow.started")
    herd.submit(gate("a"), "--preemptible")
    herd.await_start("a")
    herd.call("run", "--priority", 1, "--", "true")
    assert herd.job(1)["state"] == "running"


@pytest.mark.runs_kernels
def test_a_pool_and_steps_run_under_an_arbiter(herd, arbiter):
    script = """
        import gpuherd, subprocess
        with gpuherd.Executor() as pool:
            print(sum(pool.map(abs, range(-9, 0))))
            subprocess.run("gpuherd run --gpus 3 -- true", shell=True, check=True)
            print(pool.submit(abs, -1).result())
    """
    assert herd.run_script(script).stdout == "45\n1\n"
    shutil.copytree(SOURCE / "configs", herd / "configs")
    herd.call("run", "configs/kmeans.json")
    until(lambda: "kernels" in herd.call("usage").stdout)


def test_an_arbiter_is_taken_up_and_given_up_by_a_dispatcher_that_is_running(lab):
    first, second, _ = lab.users
    assert "no arbiter" in first.call("usage", code=2).stderr
    lab.open(1)
    lab.kill_arbiter(signal.SIGTERM)
    job = first.submit("true")
    first.await_reason(job, "is down")
    (lab.arbiter / "socket").unlink()
    first.wait(job)
    lab.start_arbiter()
    second.submit(gate("a"))
    second.await_start("a")
    first.await_reason(first.submit("true"), "shared with")


def test_usage_adds_up_by_name_and_survives_a_kill(lab):
    user, *_ = lab.open(2)
    user.run({"name": "nap", "command": "sleep 1", "sweep": {"i": [1, 2, 3]}})
    until(lambda: user.holders() == [[], []])
    (before,) = user.json("usage")["users"]
    assert before["names"][0]["name"] == "nap" and before["names"][0]["gpu_hours"] >= 2.9 / 3600
    lab.kill_arbiter()
    lab.start_arbiter()
    assert user.json("usage", "--since", "2001-01-31")["users"] == [before]
    assert user.json("usage", "--since", "2099-01-01")["users"] == []
    assert "such as 7d" in user.call("usage", "--since", "last week", code=2).stderr


def test_the_settings_are_checked(herd):
    (herd / "arbiter").mkdir()
    for text, complaint in [
        ('{"weights": {"1": 0}}', "from 0.001 to 1000"),
        ('{"max_gpu_per_user": 1}', "max_gpus_per_user"),
        ('{"fsync": true}', "fsync"),
    ]:
        herd.write("arbiter/settings.json", text)
        assert complaint in herd.call("arbiter", code=2).stderr
    assert not (herd / "arbiter/socket").exists()


def test_a_job_that_waits_for_room_under_the_cap_holds_up_no_child_that_is_waited_for(lab):
    user, *_ = lab.open(4, max_gpus_per_user=2)
    user.submit(f"{gate('a')}; gpuherd run -- true")
    user.await_start("a")
    user.await_reason(user.submit("true", "--gpus", 2), '"max_gpus_per_user" is 2')
    user.open_gate("a")
    user.wait(1, 2)


def test_jobs_that_must_start_over_do_not_undo_each_other_for_ever(lab):
    users = lab.open(1, half_life="20s")[:2]
    for user in users:
        user.configure(least_run="200ms")
        user.submit("sleep 2", "--preemptible")
    assert all(user.wait(1)[0]["attempts"] <= 3 for user in users)


def test_each_user_has_an_mps_server_of_their_own(lab):
    users = lab.open(1)[:2]
    shutil.copy(SOURCE / "tests/fakes/mps_control.py", lab.folder / "bin" / CONTROL)
    (journal := lab.folder / "bin/journal").touch()
    journal.chmod(0o666)
    for user in users:
        user.submit(f"{client()}; {gate('a')}", "--mps", "--memory", "40GiB")
        user.await_start("a")
    folders = [(user / "seen.1").read_text().split()[1] for user in users]
    assert [os.stat(folder).st_uid for folder in folders] == [user.uid for user in users]
    for user in users:
        user.open_gate("a")
        assert user.wait(1)[0]["warnings"] == []
    until(lambda: not any(map(os.path.exists, folders)))
