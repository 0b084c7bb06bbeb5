"""Jobs whose arrays stay on the devices."""

import os
import shutil
import signal

import numpy as np
import pytest

from herd import gate, sqrt_job, until
from kernels import CONFIGS, diffused, grid_kernel, noise, run_example

pytestmark = pytest.mark.runs_kernels

HEAT = {"entry": "heat", "cuda": "heat.cu", "opencl": "heat.cl"}


def heat_job(herd, n=512, halo=1, **keys):
    for ending in ("cu", "cl"):
        shutil.copy(CONFIGS / f"kernels/heat.{ending}", herd.folder)
    np.save(herd / "start.npy", noise(n, n))
    args = [{"in": "t", "halo": halo}, {"out": "u"}, {"int32": n}]
    return {
        "arrays": {"t": "start.npy", "u": {"like": "t"}},
        "steps": [
            {"kernel": HEAT, "grid": [n, n], "split": True, "args": args},
            {"swap": ["t", "u"]},
        ],
        "save": {"t": "end.npy"},
        **keys,
    }


def assert_diffused(herd, steps):
    np.testing.assert_array_equal(
        np.load(herd / "end.npy"), diffused(np.load(herd / "start.npy"), steps)
    )


def test_the_heat_example(any_backend):
    load = run_example(any_backend, "heat")
    assert load("start").max() == 100
    np.testing.assert_allclose(load("end"), diffused(load("start"), 1000), atol=1e-30)


def test_the_k_means_example(any_backend):
    load = run_example(any_backend, "kmeans")
    result = load.jobs[-1]["result"]
    assert result["reached_until"]
    assert 3 < result["repeats"] < 500
    points, centres = load("noise100000").reshape(-1, 2), load("centres").reshape(4, 2)
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
    assert np.mean(nearest == load("labels")) > 0.999
    means = [points[load("labels") == label].mean(axis=0) for label in range(4)]
    np.testing.assert_allclose(centres, means, atol=3e-4)


def flowed(f, steps, omega):
    """What configs/kernels/flow does, in double precision."""
    _, height, width = f.shape
    along_y, along_x = (each[:, None, None] - 1 for each in np.divmod(np.arange(9), 3))
    weight = np.array([1, 4, 1, 4, 16, 4, 1, 4, 1])[:, None, None] / 36
    y, x = np.indices((height, width))
    disc = np.hypot(x - height // 2, y - height // 2) < height // 12

    def equilibrium(density, ux, uy):
        along = 3 * (along_x * ux + along_y * uy)
        return weight * density * (1 + along + along**2 / 2 - 1.5 * (ux**2 + uy**2))

    for _ in range(steps):
        f = f[np.arange(9)[:, None, None], (y - along_y) % height, (x - along_x).clip(0, width - 1)]
        density = f.sum(0)
        calm = equilibrium(density, (along_x * f).sum(0) / density, (along_y * f).sum(0) / density)
        f = np.where(disc, f[::-1], f + omega * (calm - f))
        f[:, :, [0, -1]] = equilibrium(1, 0.1, 0)
    return f


def test_the_lattice_boltzmann_example(any_backend):
    load = run_example(any_backend, "flow", repeat=150)
    np.testing.assert_allclose(load("flow"), flowed(load("begin"), 150, 1.85), rtol=1e-4)


def test_of_planes_that_wrap_only_the_halos_move(herd):
    herd.env["POCL_DEVICES"] = "basic basic basic"
    job = run_example(herd, "flow", repeat=3).jobs[-1]
    assert job["result"]["exchanged_bytes"] == 2 * 3 * 2 * 9 * 384 * 4


def test_an_array_that_a_step_takes_twice_is_brought_once(herd):
    herd.env["POCL_DEVICES"] = "basic basic basic"
    n = 1 << 16
    np.save(herd / "a.npy", a := noise(n, dtype="int32"))
    body = f"b[x] = a[x < {n - 1} ? x + 1 : x] + far[{n - 1} - x];"
    source = grid_kernel(herd, "PTR const int* a, PTR const int* far, PTR int* b", body)
    args = [{"in": "a", "halo": 1}, {"whole": "a"}, {"out": "b"}]
    steps = [{"kernel": source, "grid": n, "args": args}, {"swap": ["a", "b"]}]
    arrays = {"a": "a.npy", "b": {"like": "a"}}
    herd.run({"arrays": arrays, "steps": steps, "repeat": 3, "save": {"a": "end.npy"}})
    for _ in range(3):
        a = np.append(a[1:], a[-1]) + a[::-1]
    np.testing.assert_array_equal(np.load(herd / "end.npy"), a)


def test_a_job_may_have_the_steps_of_a_large_blocked_factorization(any_backend):
    source = grid_kernel(any_backend, "PTR long* n, int k", "*n += k;", block=1)
    steps = [
        {"kernel": source, "grid": 1, "args": [{"inout": "n"}, {"int32": k}]} for k in range(4096)
    ]
    arrays = {"n": {"shape": 1, "dtype": "int64"}}
    any_backend.run({"arrays": arrays, "steps": steps, "save": {"n": "n.npy"}})
    assert np.load(any_backend / "n.npy").tolist() == [sum(range(4096))]


def test_only_the_halos_move(herd):
    herd.env["POCL_DEVICES"] = "basic basic basic"
    (job,) = herd.run(heat_job(herd, n=1000, repeat=3, verify=True))
    assert_diffused(herd, 3)
    assert len(job["shares"]) == 3
    # A row each way over two borders, before every step but the first.
    assert job["result"]["exchanged_bytes"] == 2 * 2 * 2 * 1000 * 4


def test_whole_arrays_move_only_when_they_have_changed(herd):
    herd.env["POCL_DEVICES"] = "basic basic basic"
    n = 3 << 20
    np.save(herd / "a.npy", noise(n, dtype="int32"))
    body = f"b[x] = a[{n} - 1 - x] + fixed[x / 2] + step;"
    parameters = "PTR const int* a, PTR const int* fixed, PTR int* b, int step"
    args = [{"whole": "a"}, {"whole": "fixed"}, {"out": "b"}, {"int32": "{step}"}]
    step = {"kernel": grid_kernel(herd, parameters, body), "grid": n, "split": True, "args": args}
    arrays = {"a": "a.npy", "fixed": "a.npy", "b": {"like": "a"}}
    steps = [step, {"swap": ["a", "b"]}]
    (job,) = herd.run({"arrays": arrays, "steps": steps, "repeat": 3, "save": {"a": "end.npy"}})
    a = fixed = np.load(herd / "a.npy")
    for number in range(3):
        a = a[::-1] + fixed[np.arange(n) // 2] + number
    np.testing.assert_array_equal(np.load(herd / "end.npy"), a)
    assert job["result"]["exchanged_bytes"] == 2 * 2 * a.nbytes


@pytest.mark.parametrize("seed", range(4))
def test_steps_of_other_shapes_and_blocks_see_each_others_rows(any_backend, seed):
    herd = any_backend
    random = np.random.default_rng(seed)
    h, w, halo = random.integers(150, 400), random.integers(100, 300), random.integers(1, 40)
    h, w, halo = int(h), int(w), int(halo)
    np.save(herd / "a.npy", noise(h, w, dtype="uint32"))
    down = f"if (x < {w} && y < {h}) b[y * {w} + x] += y < {halo} ? 1 : a[(y - {halo}) * {w} + x];"
    flat = f"if (x < {h * w}) {{ a[x] = 3 * a[x] + b[x]; atomic_max(top, a[x]); }}"
    rows = f"if (x < count) a[x * {w}] ^= *top + first + x;"
    block = [int(random.integers(1, 17)), int(random.integers(1, 17))]
    steps = [
        {
            "kernel": grid_kernel(
                herd, "PTR const uint* a, PTR uint* b", down, "down", block=block
            ),
            "grid": [w, h],
            "args": [{"in": "a", "halo": halo}, {"inout": "b"}],
        },
        {
            "kernel": grid_kernel(herd, "PTR uint* a, PTR const uint* b, PTR uint* top", flat),
            "grid": h * w,
            "split": True,
            "args": [
                {"inout": "a", "shape": h * w},
                {"in": "b", "shape": h * w},
                {"reduce": "top", "op": "max"},
            ],
        },
        {
            "kernel": grid_kernel(
                herd, "PTR uint* a, PTR const uint* top, ulong first, ulong count", rows, "rows"
            ),
            "args": [{"inout": "a"}, {"whole": "top"}],
            "split": seed % 2 == 0,
        },
    ]
    arrays = {"a": "a.npy", "b": {"like": "a"}, "top": {"like": "a", "shape": 1}, "idle": "a.npy"}
    a = start = np.load(herd / "a.npy")
    save = {"a": "a.npy", "b": "b.npy", "idle": "idle.npy"}
    herd.run({"arrays": arrays, "steps": steps, "repeat": 20, "save": save})
    b = np.zeros_like(a)
    for _ in range(20):
        b += np.pad(a[:-halo], [(halo, 0), (0, 0)], constant_values=1)
        a = 3 * a + b
        a[:, 0] ^= a.max() + np.arange(h, dtype="uint32")
    for name, expected in {"a": a, "b": b, "idle": start}.items():
        np.testing.assert_array_equal(np.load(herd / f"{name}.npy"), expected)


@pytest.mark.parametrize("keys", [{}, {"devices": 0, "verify": True}])
def test_a_missing_halo_fails(herd, keys):
    said = herd.run(heat_job(herd, halo=0, repeat=2, **keys), code=1)[0]["reason"]
    assert "step 1: the kernel reads outside its rows of argument 1" in said
    assert '"halo"' in said


@pytest.mark.parametrize(
    ("reach", "keys", "said"),
    [
        ("1 << step", {"repeat": 8}, "reads outside its rows"),
        # In a repeat that is not probed.
        ("step == 35 ? 2 : 1", {"repeat": 40, "verify": True}, '"verify" found that "a" differs'),
    ],
)
def test_a_reach_that_changes_with_the_step_fails(herd, reach, keys, said):
    herd.env["POCL_DEVICES"] = "basic basic"
    np.save(herd / "a.npy", noise(1 << 16, dtype="int32"))
    body = f"int d = {reach}; b[x] = a[x] + (x >= d ? a[x - d] : 0);"
    source = grid_kernel(herd, "PTR const int* a, PTR int* b, int step", body)
    args = [{"in": "a", "halo": 1}, {"out": "b"}, {"int32": "{step}"}]
    steps = [{"kernel": source, "grid": 1 << 16, "args": args}, {"swap": ["a", "b"]}]
    job = {"arrays": {"a": "a.npy", "b": {"like": "a"}}, "steps": steps, "save": {"a": "end.npy"}}
    assert said in herd.run({**job, **keys}, code=1)[0]["reason"]


def test_a_read_that_begins_once_the_data_has_spread_fails(herd):
    herd.env["POCL_DEVICES"] = "basic basic"
    np.save(herd / "a.npy", np.zeros(1 << 16, "int32"))
    body = "b[x] = a[x] + 1 + (a[x] > 10 && x >= 2 ? a[x - 2] > 0 : 0);"
    source = grid_kernel(herd, "PTR const int* a, PTR int* b", body)
    args = [{"in": "a", "halo": 1}, {"out": "b"}]
    steps = [{"kernel": source, "grid": 1 << 16, "args": args}, {"swap": ["a", "b"]}]
    job = {"arrays": {"a": "a.npy", "b": {"like": "a"}}, "steps": steps, "save": {"a": "end.npy"}}
    assert "reads outside its rows" in herd.run({**job, "repeat": 40}, code=1)[0]["reason"]


def test_an_until_that_is_never_reached_is_a_warning(any_backend):
    job = heat_job(any_backend, repeat=4, until={"array": "t", "below": 1})
    (report,) = any_backend.run(job)
    assert report["warnings"] == ['"t" was not yet below 1 after 4 repeats']
    assert_diffused(any_backend, 4)


def test_rows_that_cost_more_are_divided_again(herd):
    herd.env["POCL_DEVICES"] = "basic basic"
    n = 1 << 16
    body = f"""float v = x; for (int k = 0; k < (x < {n // 2} ? 200 : 0); ++k) v = sqrt(v + k);
        b[x] = (x > 0 ? a[x - 1] : 7) + (v >= 0);"""
    source = grid_kernel(herd, "PTR const int* a, PTR int* b", body)
    np.save(herd / "a.npy", noise(n, dtype="int32"))
    step = {"kernel": source, "grid": n, "args": [{"in": "a", "halo": 1}, {"out": "b"}]}
    arrays = {"a": "a.npy", "b": {"like": "a"}}
    steps = [step, {"swap": ["a", "b"]}]
    (job,) = herd.run({"arrays": arrays, "steps": steps, "repeat": 40, "save": {"a": "end.npy"}})
    expected = np.concatenate([7 + np.arange(1, 41), np.load(herd / "a.npy")[:-40] + 40])
    np.testing.assert_array_equal(np.load(herd / "end.npy"), expected)
    assert job["result"]["divisions"] > 1
    rows = job["shares"]
    assert rows["cpu0"] != rows["cpu1"]
    assert sum(rows.values()) == 40 * n


def test_it_starts_again_when_a_worker_dies(any_backend):
    herd = any_backend
    repeat = 4000 if herd.env["POCL_DEVICES"] != "pthread" else 600_000
    body = "b[x] = 5 * a[x] + (x > 0 ? a[x - 1] : 1);"
    source = grid_kernel(herd, "PTR const uint* a, PTR uint* b", body)
    step = {"kernel": source, "grid": 1 << 18, "args": [{"in": "a", "halo": 1}, {"out": "b"}]}
    arrays = {"a": {"shape": 1 << 18, "dtype": "uint32"}, "b": {"like": "a"}}
    job = {"arrays": arrays, "steps": [step, {"swap": ["a", "b"]}], "repeat": repeat}
    herd.run({**job, "save": {"a": "calm.npy"}})
    herd.call("submit", herd.job_file([{**job, "save": {"a": "killed.npy"}}]))
    busy = [device for device in herd.await_rows()["devices"] if device["reserved_bytes"]]
    os.kill(busy[-1]["worker_pid"], signal.SIGKILL)
    assert herd.wait(2)[0]["attempts"] == 1
    assert np.load(herd / "calm.npy").any()
    np.testing.assert_array_equal(np.load(herd / "killed.npy"), np.load(herd / "calm.npy"))


def test_it_books_its_memory_shows_progress_and_can_be_cancelled(any_backend):
    herd = any_backend
    herd.call("submit", herd.job_file([heat_job(herd, repeat=1e9, devices=0)]))
    herd.await_rows()
    (rows,) = herd.job(1)["shares"].values()
    until(lambda: sum(herd.job(1)["shares"].values()) > rows)
    device = herd.devices()[0]
    assert 0 < device["reserved_bytes"] - 2 * 512 * 512 * 4 <= 1 << 30, "and its worker"
    alone = herd.submit("true", "--devices", "0")
    herd.await_reason(alone, "needs a device")
    herd.call("cancel", alone, 1)
    assert herd.wait(1, code=1)[0]["state"] == "cancelled"
    after = herd.devices()[0]
    assert (after["reserved_bytes"], after["worker_pid"]) == (0, device["worker_pid"])
    assert not (herd / "end.npy").exists()


def large_job(herd, rows):
    """Four arrays, with rows of 1 KiB."""
    source = grid_kernel(herd, "PTR int* a, PTR int* n", "atomic_add(n, ++a[256 * x]);")
    arrays = {name: {"shape": [rows, 256], "dtype": "int32"} for name in "abcd"}
    arrays["n"] = {"like": "a", "shape": 1}
    steps = [
        {
            "kernel": source,
            "grid": rows,
            "split": True,
            "args": [{"inout": name}, {"reduce": "n", "op": "sum"}],
        }
        for name in "abcd"
    ]
    return {"arrays": arrays, "steps": steps, "repeat": 2, "save": {"n": "n.npy"}}


@pytest.mark.parametrize("is_shared", [False, True], ids=["alone", "under-an-arbiter"])
def test_arrays_beyond_one_device_wait_for_memory_and_hold_up_no_small_job(
    herd, request, is_shared
):
    herd.env["POCL_MEMORY_LIMIT"] = "1"
    reason = "its arrays need 1 GiB; its devices have 896 MiB free"
    if is_shared:
        request.getfixturevalue("arbiter")
        reason = "needs 2 devices; 2 of 3 are taken"
    herd.submit(gate("go"), "--gpus", "2")
    herd.await_start("go")
    herd.call("submit", herd.job_file([large_job(herd, 1 << 18)]))
    herd.await_reason(2, reason)
    herd.run(sqrt_job(count=10))
    herd.open_gate("go")
    assert len(herd.wait(2)[0]["shares"]) > 1
    assert np.load(herd / "n.npy").tolist() == [2 << 18]


def test_later_kernel_jobs_do_not_starve_steps_that_gather_from_an_arbiter(herd, request):
    herd.env.update(POCL_MEMORY_LIMIT="1", POCL_DEVICES="basic basic")
    request.getfixturevalue("arbiter")
    herd.submit(gate("go"))
    herd.await_start("go")
    stream = sqrt_job(count=1000, output="y{i}.npy", sweep={"i": {"from": 1, "to": 50000}})
    herd.call("submit", herd.job_file([large_job(herd, 1 << 18), stream]))
    herd.wait(5)
    herd.open_gate("go")
    herd.wait(2)
    assert herd.job(50002)["state"] == "queued"


def test_arrays_that_fit_nowhere_are_refused_with_the_sizes(herd):
    herd.env["POCL_MEMORY_LIMIT"] = "1"
    said = herd.refusal(large_job(herd, 1 << 20))
    assert "its arrays need 4 GiB, and there is room for 896 MiB on cpu0, 896 MiB on cpu1" in said


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"save": {"v": "x.npy"}}, '"arrays" has none called "v"'),
        ({"save": {}}, '"save" an array'),
        ({"until": {"array": "t", "below": 1}}, '"until" needs "repeat"'),
        ({"steps": []}, "at least one kernel"),
        ({"steps": [{"swap": ["t"]}]}, "two arrays"),
        ({"arrays": {"t": "start.npy", "u": {"like": "u"}}}, '"like" must name'),
        ({"arrays": {"t": "start.npy", "u": {"like": "t", "dtype": "int32"}}}, "step 2:"),
        ({"arrays": {"t": "start.npy", "u": {"like": "t", "shape": 9}}}, "step 1: argument 2 has"),
        ({"sweep": {"step": [1]}}, "give the sweep another name"),
        (
            {
                "arrays": {"t": "start.npy", "u": {"like": "t"}, "v": {"like": "t"}},
                "until": {"array": "v", "below": 1},
                "repeat": 2,
            },
            "which no step writes",
        ),
        ({"grid": [1]}, '"grid" is for kernel jobs'),
    ],
)
def test_a_wrong_description_is_refused(herd, change, said):
    assert said in herd.refusal(heat_job(herd, **change))
