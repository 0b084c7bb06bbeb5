"""One job on several hosts."""

from herd import gate, until

MEET = """
    import os, socket
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if os.environ["NODE_RANK"] == "0":
        with socket.create_server(address) as server:
            print(server.accept()[0].recv(99).decode(), os.environ["PET_NNODES"])
    else:
        while (client := socket.socket()).connect_ex(address):
            pass
        client.send(socket.gethostname().encode())
        print(os.environ["GLOO_SOCKET_IFNAME"], os.environ["PET_NPROC_PER_NODE"])
"""


def test_its_parts_reach_each_other_and_its_log_says_who_spoke(campus):
    campus.give_cards("login", 2)
    for name in ("n1", "n2"):
        campus.call("hosts", "add", name)
    words = ["--nodes", 2, "--gpus", 2, "--", "python3", campus.write("meet.py", MEET)]
    for first, second in (("local", "n2"), ("n1", "n2")):
        ran = campus.call("run", "--hosts", f"{first},{second}", *words)
        assert sorted(ran.stdout.splitlines()) == [f"[{first}] {second} 2", f"[{second}] eth0 2"]
    assert "only 3 can" in campus.call("run", "--nodes", 4, "--", "true", code=2).stderr


def test_one_part_that_fails_ends_all(campus):
    campus.call("hosts", "add", "n1", "n2")
    script = "if [ $(hostname) = n2 ]; then echo oh; exit 3; fi; sleep 999"
    job = campus.jobs("run", "--nodes", 2, "--", "sh", "-c", script, code=3)[0]
    assert job["host"] in ("n1,n2", "n2,n1") and job["reason"] == "on n2: exited with code 3"


def test_no_part_starts_while_another_waits(campus):
    campus.call("hosts", "add", "n1", "n2")
    campus.submit(gate("own"), "--gpus", 2, host="n2")
    campus.await_start("own")
    job = campus.submit("touch ran.$NODE_RANK", "--nodes", 2)
    until(lambda: "on n2: needs" in (campus.job(job)["reason"] or ""))
    until(lambda: [job["state"] for job in campus.jobs("status", host="n1")] == ["running"])
    assert list(campus.folder.glob("ran.*")) == []
    campus.open_gate("own")
    campus.wait(job)
    assert len(list(campus.folder.glob("ran.*"))) == 2


def test_it_is_not_starved_and_outlasts_the_dispatcher(campus):
    campus.give_cards("login", 2)
    campus.call("hosts", "add", "n1")
    campus.submit(gate("first"))
    campus.await_start("first")
    job = campus.submit(f"echo a; {gate('$NODE_RANK')}; echo b", "--nodes", 2, "--gpus", 2)
    later = campus.submit("true")
    assert "needs 2 hosts at once" in campus.job(job)["reason"]
    campus.open_gate("first")
    campus.await_files("0.started", "1.started")
    campus.kill_dispatcher()
    assert campus.job(later)["state"] == "queued"
    campus.open_gate("0")
    campus.open_gate("1")
    campus.wait()
    lines = sorted(campus.call("logs", job).stdout.splitlines())
    assert lines == ["[local] a", "[local] b", "[n1] a", "[n1] b"]


def test_a_part_that_has_ended_here_is_not_run_again_after_a_restart(campus):
    campus.give_cards("login", 1)
    campus.call("hosts", "add", "n1")
    script = f"echo $NODE_RANK >> runs; if [ $NODE_RANK = 1 ]; then {gate('go')}; fi"
    job = campus.submit(script, "--nodes", 2)
    until(lambda: list((campus.home / "incoming").glob("*.ended")))
    campus.call("run", "--gpus", 0, "--", "true")
    campus.kill_dispatcher()
    campus.open_gate("go")
    assert campus.wait(job)[0]["attempts"] == 1
    assert sorted((campus / "runs").read_text().split()) == ["0", "1"]
