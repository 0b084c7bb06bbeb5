"""Queue, devices, sqrt and Kernel."""

import os
import signal
import sys
import threading

import numpy as np
import pandas
import pytest

import gpuherd
from herd import PACKAGE, SOURCE, assert_same_bits, gate, random_bits, until

KERNELS = SOURCE / "configs/kernels"
SPINS = """kernel void spin(global volatile int* x, ulong first, ulong count) {
    while (true) x[0] = 1; }"""


def test_the_queue_is_the_commands(inside):
    inside.write("work.py", "def square(n):\n    print('at', n)\n    return n * n")
    queue = gpuherd.Queue()
    ids = queue.submit({"name": "sq", "call": "work:square", "sweep": {"n": np.arange(3)}})
    assert ids == [1, 2, 3] and queue.results("sq") == [0, 1, 4]
    assert queue.status() == inside.json("status")["jobs"] == queue.wait(ids)
    assert queue.logs([3, "1-1"]) == "at 0\nat 2\n"
    assert queue.status([]) == queue.wait([]) == queue.cancel([]) == queue.submit([]) == []

    path = inside / inside.job_file([{"command": "test -e there", "after": "sq"}])
    (failing,) = queue.submit(path)
    with pytest.raises(gpuherd.JobFailed, match="job 4 .* exited with code 1") as failure:
        queue.results(failing)
    (inside / "there").touch()
    assert queue.retry(failure.value.job) == [4] and queue.results(4) == [None]
    inside.call("clean", 2)
    with pytest.raises(gpuherd.Error, match="job 2"):
        queue.results(ids)


def test_a_wait_lets_other_threads_run_and_can_be_ended(inside):
    queue = gpuherd.Queue()
    ids = queue.submit([{"command": gate("a")}])
    with pytest.raises(TimeoutError):
        queue.wait(ids, timeout=0)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        queue.wait(ids)
    threading.Timer(0.2, queue.cancel, [ids]).start()
    assert queue.wait(ids)[0]["state"] == "cancelled"


def test_bad_jobs_are_refused_and_doubtful_ones_warned_of(inside):
    queue = gpuherd.Queue()
    with pytest.raises(gpuherd.Error, match='did you mean "command"'):
        queue.submit([{"comand": "true"}])
    with pytest.raises(TypeError, match="file.py:function"):
        queue.submit({"call": print})
    with pytest.raises(gpuherd.Error, match="no job"):
        queue.status("nothing")
    with pytest.warns(UserWarning, match="missing.py does not exist"):
        queue.submit({"call": "missing.py:f"})


def test_devices_are_those_of_the_command(inside):
    assert [device["id"] for device in gpuherd.devices()] == [
        device["id"] for device in inside.json("devices")["devices"]
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sqrt_is_exact_for_every_layout(any_backend, inside, dtype):
    x = random_bits(60_000, dtype).reshape(300, 200)
    shared = gpuherd.empty(x.shape, dtype)
    shared[:] = x
    for given in [x, x.T, x[::3, 5:], x[0, 0], x[:0], shared, shared[7:], shared[:, 1]]:
        roots = gpuherd.sqrt(given, backend=any_backend.backend)
        assert_same_bits(roots, np.asarray(np.sqrt(given)))
    plain = np.zeros((200, 300), dtype).T
    assert gpuherd.sqrt(x, out=plain) is plain and gpuherd.sqrt(shared, out=shared) is shared
    assert_same_bits(plain, np.sqrt(x))
    assert_same_bits(shared, np.sqrt(x))


@pytest.mark.runs_kernels
def test_sqrt_takes_what_numpy_does_and_survives_the_dispatcher(inside):
    assert gpuherd.sqrt([1, 4, 9]).tolist() == [1, 2, 3]
    inside.kill_dispatcher()
    assert gpuherd.sqrt(np.array([16], ">f4")).tolist() == [4]
    with pytest.raises(TypeError, match="complex"):
        gpuherd.sqrt([1j])
    with pytest.raises(ValueError, match="shape"):
        gpuherd.sqrt([1.0], out=np.zeros(2))
    with pytest.raises(gpuherd.Error, match="cpu9"):
        gpuherd.sqrt([1.0], devices="cpu9")


def test_a_kernel_runs_on_arrays(any_backend, inside):
    axpy = gpuherd.Kernel(
        "axpy", cuda=KERNELS / "axpy.cu", opencl=(KERNELS / "axpy.cl").read_text()
    )
    x, y = np.arange(100_000, dtype="float32"), np.ones(100_000, "float32")
    backend = any_backend.backend
    z = axpy(np.float32(2), x, y, out=np.empty_like(x), backend=backend)
    assert np.array_equal(z, 2 * x + 1)
    assert axpy({"float32": -1}, {"in": x}, z, {"out": z}, backend=backend) is z
    assert np.array_equal(z, x + 1)


def test_small_jobs_give_the_same_results_on_the_short_way(any_backend, inside):
    axpy = gpuherd.Kernel("axpy", KERNELS / "axpy.cu", KERNELS / "axpy.cl")
    frozen = np.arange(6, dtype="float32")
    frozen.flags.writeable = False
    for size in range(1, 100):
        x = np.arange(6 * size, dtype="float32")
        for given in (
            x,
            x[::2],
            x.reshape(6, -1),
            x.reshape(6, -1).T,
            x[1],
            frozen,
            x.astype(">f8"),
        ):
            assert_same_bits(gpuherd.sqrt(given), np.asarray(np.sqrt(given)))
        assert axpy(np.float32(size), x, x, out=x) is x and x[-1] == (size + 1) * (6 * size - 1)
    with pytest.raises(TypeError, match="can be written to"):
        gpuherd.sqrt(x[:6], out=frozen)
    with pytest.raises(gpuherd.Error, match="equal rows|argument 1"):
        axpy(np.array(1, "float32"), x, x, out=x)
    with pytest.raises(TypeError, match="needs an output"):
        axpy(np.float32(1), x, x, x)


@pytest.mark.runs_kernels
@pytest.mark.parametrize("size", [3, 100_000])
def test_what_a_kernel_leaves_out_is_zero_every_time(inside, size):
    source = "kernel void f(global int* y, ulong first, ulong count) { if (!first) y[1] = 7; }"
    kernel = gpuherd.Kernel("f", opencl=source)
    for _ in range(20):
        gpuherd.empty(size, "int32").fill(9)
        assert kernel(out=np.full(size, 5, "int32")).tolist() == [0, 7] + [0] * (size - 2)


@pytest.mark.runs_kernels
def test_a_program_may_use_more_kernels_than_a_connection_holds(inside):
    source = "kernel void f(global int* y, ulong first, ulong count) { y[0] = %d; }"
    for number in range(1100):
        # Refused once it is loaded, which spares the compiler.
        with pytest.raises(gpuherd.Error, match="cpu9"):
            gpuherd.Kernel("f", opencl=source % number)(out=np.zeros(1, "int32"), devices="cpu9")
    assert gpuherd.Kernel("f", opencl=source % -1)(out=np.zeros(1, "int32")) == -1


@pytest.mark.runs_kernels
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_running_jobs_kernels_go_on_in_a_drain(herd, request, is_shared):
    if is_shared:
        request.getfixturevalue("arbiter")
    script = "import gpuherd; open('root', 'w').write(str(gpuherd.sqrt([9.0])[0]))"
    command = f"{gate('a')}; {sys.executable} {herd.write('script.py', script)}"
    herd.submit(command, "--gpus", 0, env={"PYTHONPATH": str(PACKAGE)})
    herd.await_start("a")
    drain = herd.start("stop", "--drain")
    until(lambda: herd.json("status")["dispatcher"]["paused"])
    herd.open_gate("a")
    assert drain.wait() == 0 and (herd / "root").read_text() == "3.0"


@pytest.mark.runs_kernels
def test_a_kernel_that_waits_out_a_pause_says_so(herd):
    herd.call("pause")
    program = herd.start_script("import gpuherd; assert gpuherd.sqrt([9.0]) == 3")
    assert "the queue is paused" in program.stderr.readline()
    herd.call("resume")
    assert program.wait() == 0


@pytest.mark.runs_kernels
def test_a_kernels_faults_are_exceptions(inside):
    axpy = gpuherd.Kernel("axpy", opencl=KERNELS / "axpy.cl")
    x = np.ones(10, "float32")
    with pytest.raises(TypeError, match="np.float32"):
        axpy(2.0, x, x, out=x)
    with pytest.raises(TypeError, match="needs an output"):
        axpy(np.float32(2), x, x, x)
    with pytest.raises(gpuherd.Error, match="rows"):
        axpy(np.float32(2), x, x[1:], out=x)
    with pytest.raises(gpuherd.Error, match="undeclared"):
        gpuherd.Kernel("f", opencl="kernel void f() { x; }")(out=x)
    with pytest.raises(gpuherd.Error, match="missing.cl"):
        gpuherd.Kernel("f", opencl="missing.cl")


@pytest.mark.runs_kernels
def test_ctrl_c_ends_a_kernel(inside):
    def interrupt():
        until(lambda: any(device["worker_pid"] for device in inside.devices()))
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        gpuherd.Kernel("spin", opencl=SPINS)(out=np.zeros(1, "int32"))
    assert gpuherd.sqrt([4.0]) == 2


def test_an_experiment_from_a_data_frame_to_a_data_frame(inside):
    queue = gpuherd.Queue()
    runs = pandas.DataFrame({"lr": [0.5, 2.0], "limit": ["1h", None]})
    script = """seq 5; echo '{"loss": {lr}}' > $GPUHERD_RESULT; test $OK"""
    with pytest.warns(match='row 2 has no value for "limit"'):
        ids = queue.submit({"command": script, "each": runs, "timeout": "{limit}", "held": True})
    assert [queue.show(job)["request"]["timeout_seconds"] for job in ids] == [3600, None]
    assert queue.update(ids, timeout=None, env={"OK": ""}, group="exp") == ids
    assert queue.hold("exp") == [] and queue.release("exp") == ids
    assert [job["state"] for job in queue.wait("exp")] == ["failed"] * 2

    assert queue.retry("exp", env={"OK": "1"}, front=True) == ids
    assert queue.results(ids) == [{"loss": 0.5}, {"loss": 2}]
    assert pandas.DataFrame(queue.table("exp", sort="-loss"))["lr"].tolist() == [2, 0.5]
    assert len(queue.show(ids[0])["history"]) == 2 and queue.logs(ids, tail=1) == "5\n5\n"
    with pytest.raises(gpuherd.Error, match='did you mean "memory"'):
        queue.update(ids, memroy="1GiB")


@pytest.mark.runs_kernels
def test_each_call_of_a_warm_process_runs_kernels_on_its_own_device(herd):
    herd.configure(devices=["cpu0"])
    text = "import gpuherd, numpy\ndef root(x): return gpuherd.sqrt(numpy.ones(4) * x * x)[0]"
    call = {"call": herd.write("work.py", text) + ":root", "sweep": {"x": [1, 2, 3]}}
    jobs = herd.run({**call, "python": sys.executable, "env": {"PYTHONPATH": str(PACKAGE)}})
    assert [job["result"] for job in jobs] == [1, 2, 3]
