import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from fake_machine import amd_gpu, card, two_sockets
from herd import BUILD

SHOW = [
    "--",
    "sh",
    "-c",
    "echo $GPUHERD_DEVICES $CUDA_VISIBLE_DEVICES $(taskset -pc $$ | cut -d: -f2)",
]
LAUNCH = {
    "openmpi": [
        "mpirun.openmpi",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    ],
    "mpich": ["mpirun.mpich", "-hosts", "localhost"],
}
# The NUMA node of each GPU in PCI order, for the dumps that GPUHERD_TEST_TOPOLOGIES may name.
REAL_MACHINES = {
    "coral-lassen": [0, 0, 8, 8],
    "coral-butte-hwloc1": [0, 0, 8, 8],
    "coral-ea-hwloc1": [0, 0, 1, 1],
    "cts1-pascal": [0, 0],
    "cts1-quartz-smt1": [],
    "eas-tioga": [3, 3, 1, 1, 0, 0, 2, 2],
    "epyc-corona": [1, 2, 5, 7],
    "epyc-corona-p2": [0] * 4 + [1] * 4,
    "g4dnmetal": [0] * 4 + [1] * 4,
    "nvidiaDGX2": [0] * 8 + [1] * 8,
    "power8gpudistances": [0, 0, 1, 1],
}


def plan(herd, topology, ranks, *options):
    return herd.json("bind", "--plan", "--ranks", ranks, "--topology", topology, *options)["ranks"]


def cpus_in(text):
    ends = ([int(end) for end in run.split("-")] for run in text.split(","))
    return [cpu for run in ends for cpu in range(run[0], run[-1] + 1)]


@pytest.mark.parametrize("name", ["own", *REAL_MACHINES])
def test_ranks_sit_by_their_gpus_with_even_loads_and_cores_of_their_own(herd, name):
    if name != "own" and "GPUHERD_TEST_TOPOLOGIES" not in os.environ:
        pytest.skip("set GPUHERD_TEST_TOPOLOGIES to a folder of hwloc dumps")
    nodes = REAL_MACHINES.get(name, [0, 0, 1, 1])
    file = (
        two_sockets(herd)
        if name == "own"
        else next(Path(os.environ["GPUHERD_TEST_TOPOLOGIES"]).rglob(f"{name}.xml"))
    )
    if not nodes:
        assert (
            "no GPU" in herd.call("bind", "--plan", "--ranks", 1, "--topology", file, code=2).stderr
        )
        return
    one_each = plan(herd, file, len(nodes))
    node_of = {rank["devices"][0]: node for rank, node in zip(one_each, nodes, strict=True)}
    threads = {cpu for rank in one_each for cpu in cpus_in(rank["cpus"])}
    for policy in ("round-robin", "block", "spread"):
        for count in range(1, 2 * len(nodes) + 1):
            ranks = plan(herd, file, count, "--policy", policy)
            assert all(rank["numa_nodes"] == [node_of[rank["devices"][0]]] for rank in ranks)
            loads = Counter(dict.fromkeys(node_of, 0)) + Counter(
                rank["devices"][0] for rank in ranks
            )
            assert max(loads.values()) - min(loads[device] for device in node_of) <= 1
            taken = [cpu for rank in ranks for cpu in cpus_in(rank["cpus"])]
            assert len(taken) == len(set(taken)) or len(threads) < 2 * len(nodes)


def test_policies(herd):
    def buses(*words):
        return [
            "+".join(device[5:7] for device in rank["devices"])
            for rank in plan(herd, two_sockets(herd), *words)
        ]

    assert buses(6) == ["10", "11", "80", "81", "10", "11"]
    assert buses(6, "--policy", "block") == ["10", "10", "11", "80", "80", "81"]
    assert buses(2, "--policy", "spread") == ["10", "80"]
    assert buses(2, "--gpus", 2) == ["10+11", "80+81"]
    assert buses(3, "--devices", "81:00.0,0") == ["10", "81", "10"]


def test_the_innermost_launcher_wins(herd, machine):
    machine.update(*(card(bus) for bus in range(9, 0, -1)))
    variables = {"SLURM_STEP_TASKS_PER_NODE": "2(x3),9", "SLURM_NODEID": "3", "LOCAL_RANK": "7"}
    for rank, name in enumerate(
        [
            "SLURM_LOCALID",
            "FLUX_TASK_LOCAL_ID",
            "JSM_NAMESPACE_LOCAL_RANK",
            "PALS_LOCAL_RANKID",
            "MPI_LOCALRANKID",
        ]
        + ["MV2_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "TORCHELASTIC_RUN_ID"]
    ):
        variables[name] = str(rank)
        assert herd.call("bind", "--only-own", *SHOW, env=variables).stdout.split()[:2] == [
            f"0000:0{rank + 1}:00.0",
            str(rank),
        ]


@pytest.mark.parametrize("mask", [None, "2,0", "GPU-12121212-1212-1212-1212-121212121212"])
def test_equal_cards_are_bound_without_starting_cuda(herd, machine, mask):
    rank = {"MPI_LOCALRANKID": "1"} | ({"CUDA_VISIBLE_DEVICES": mask} if mask else {})
    machine.update(card(1), card(2), card(3), nvml={"error": 9})
    by_cuda = herd.call("bind", *SHOW, env=rank).stdout
    machine.update(nvml={"error": 0}, cuda={"fault": "crash"})
    assert herd.call("bind", *SHOW, env=rank).stdout == by_cuda


@pytest.mark.parametrize("other", [card(2, "Faster"), card(2, mode=2), "0,7", "GPU-11", "amd"])
def test_cuda_is_asked_wherever_there_is_doubt(herd, machine, other):
    rank = {"MPI_LOCALRANKID": "0"}
    machine.update(card(1), cuda={"fault": "crash"})
    if other == "amd":
        machine.update(opencl={"devices": [amd_gpu(9)]})
    elif isinstance(other, str):
        rank["CUDA_VISIBLE_DEVICES"] = other
    else:
        machine.update(other)
    assert "0000:01:00.0" not in herd.call("bind", *SHOW, env=rank, code=None).stdout


def test_it_keeps_to_what_slurm_has_bound_and_to_its_switches(herd, machine):
    machine.update(card(1), card(2), card(3))
    slurm = {"SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "2", "CUDA_VISIBLE_DEVICES": "2"}
    assert herd.call("bind", *SHOW, env=slurm).stdout.split()[:2] == ["0000:03:00.0", "2"]
    slurm.update(CUDA_VISIBLE_DEVICES="1,2")
    assert (
        herd.call("bind", *SHOW, env={**slurm, "SLURM_GPUS_PER_TASK": "2"}).stdout.split()[1]
        == "1,2"
    )
    device, visible, cpus = herd.call(
        "bind", "--keep-visible", "--no-cpu-bind", *SHOW, env=slurm
    ).stdout.split()
    assert (device, visible, set(cpus_in(cpus))) == ("0000:03:00.0", "1,2", os.sched_getaffinity(0))
    only = min(os.sched_getaffinity(0))
    assert herd.call(
        "-c", only, "gpuherd", "bind", *SHOW, env=slurm, program="taskset"
    ).stdout.split()[2] == str(only)


@pytest.mark.on_cpu_devices
def test_it_says_what_is_wrong_and_otherwise_becomes_the_program(herd):
    assert "mpirun, srun or torchrun" in herd.call("bind", "--", "true", code=2).stderr
    rank = {"MPI_LOCALRANKID": "0"}
    assert (
        "no device"
        in herd.call(
            "bind", "--", "true", env={**rank, "OCL_ICD_VENDORS": str(herd.home)}, code=2
        ).stderr
    )
    process = herd.start("bind", "--", "sh", "-c", "echo $$; exit 9", env=rank)
    assert int(process.communicate()[0]) == process.pid and process.returncode == 9
    assert not (herd.home / "socket").exists()


@pytest.mark.parametrize("launcher", LAUNCH)
def test_under_a_real_launcher(herd, launcher):
    program, *options = LAUNCH[launcher]
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    lines = herd.call(
        *options, "-n", 2, "gpuherd", "bind", *SHOW, program=program
    ).stdout.splitlines()
    (first, *_, first_cpus), (second, *_, second_cpus) = sorted(line.split() for line in lines)
    assert (first, second) == (herd.ids[0], herd.ids[1])
    assert sorted(cpus_in(first_cpus) + cpus_in(second_cpus)) == sorted(os.sched_getaffinity(0))
    if launcher == "openmpi":
        example = herd.call(
            *options, "-n", 3, BUILD / "bin/example-mpi-ranks", program=program
        ).stdout
        assert sorted(json.loads(line)["device"] for line in example.splitlines()) == [
            herd.ids[0],
            herd.ids[1],
            herd.ids[2],
        ]


@pytest.mark.parametrize(
    "request_, shown",
    [
        ({"SLURM_GPUS_PER_TASK": "1"}, "1"),
        ({"SLURM_GPUS_PER_TASK": "a100:2"}, "2,3"),
        ({"SLURM_TRES_PER_TASK": "cpu=4,gres/gpu=2"}, "2,3"),
    ],
)
def test_a_rank_that_sees_more_than_its_share_gets_its_share(herd, machine, request_, shown):
    machine.update(*(card(bus) for bus in (1, 2, 3, 4)))
    slurm = {"SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "2", **request_}
    assert herd.call("bind", *SHOW, env=slurm).stdout.split()[1] == shown


@pytest.mark.parametrize("wish", [["--bind-to", "hwthread"], ["--rankfile", "ranks"]], ids=str)
def test_a_binding_that_open_mpi_was_asked_for_is_kept(herd, wish):
    program, *options = LAUNCH["openmpi"]
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    (herd / "ranks").write_text("rank 0=localhost slot=0\n")
    launch = [*options, *wish, "-n", 1]
    bound, plain = (
        herd.call(*launch, *words, program=program).stdout.split()[-1]
        for words in (["gpuherd", "bind", *SHOW], SHOW[1:])
    )
    assert bound == plain


@pytest.mark.parametrize(
    "ranks, options, masks",
    [
        (2, ["--devices", "1,3"], ["1,3", "1,3"]),
        (2, ["--gpus", 2], ["0,2,1,3", "0,2,1,3"]),
        (2, ["--only-own"], ["0", "1"]),
        (3, ["--devices", "1,3"], ["1", "3", "1"]),
    ],
)
def test_under_torchrun_a_ranks_card_is_at_its_local_rank(herd, machine, ranks, options, masks):
    machine.update(*(card(bus) for bus in (1, 2, 3, 4)))
    for rank, mask in enumerate(masks):
        variables = {"TORCHELASTIC_RUN_ID": "a", "LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": ranks}
        env = {name: str(value) for name, value in variables.items()}
        own, seen = herd.call("bind", *options, *SHOW, env=env).stdout.split()[:2]
        assert seen == mask
        chosen = int(seen.split(",")[rank if "," in seen else 0])
        assert own.startswith(f"0000:0{chosen + 1}:00.0")


@pytest.mark.parametrize("given, kept", [("2,3", "2,3"), ("0,1,2,3", "1")])
def test_a_rank_keeps_the_cards_that_srun_has_given_it_alone(herd, machine, given, kept):
    machine.update(*(card(bus) for bus in (1, 2, 3, 4)))
    env = {"SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "2", "SLURM_GPUS_ON_NODE": "4"}
    shown = herd.call("bind", *SHOW, env={**env, "CUDA_VISIBLE_DEVICES": given}).stdout
    assert shown.split()[1] == kept
