import os
import signal
import stat

import numpy as np
import pytest

from herd import assert_same_bits, proc_status, random_bits, sqrt_job

pytestmark = pytest.mark.runs_kernels

ARRAYS = {
    "bits32": random_bits(3_000_001),
    "bits64": random_bits(1_000_001, "float64"),
    "empty": np.zeros((0, 3), "float32"),
    "scalar": np.array(2.0),
    "fortran": np.asfortranarray(random_bits(60).reshape(3, 4, 5)),
    "big32": random_bits(1001).astype(">f4"),
    "big64": random_bits(1001, "float64").astype(">f8"),
    **{
        f"{order}{kind}{size}".replace("<", "little-").replace(">", "big-"): random_bits(
            70_001, f"{order}{kind}{size}"
        )
        for order in "<>"
        for kind in "iu"
        for size in (1, 2, 4, 8)
    },
}


def test_every_sort_of_array_matches_numpy(any_backend):
    herd = any_backend
    for number, (name, array) in enumerate(ARRAYS.items()):
        with open(herd / f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version=(1 + number % 3, 0))
    herd.run(sqrt_job(input="{a}.npy", output="out/{a}.npy", sweep={"a": list(ARRAYS)}))
    for name, array in ARRAYS.items():
        expected = np.asarray(
            np.sqrt(array if array.dtype.kind == "f" else array.astype("float64"))
        )
        actual = np.load(herd / f"out/{name}.npy")
        assert_same_bits(actual, expected)
        assert actual.flags.f_contiguous == array.flags.f_contiguous


def test_counts_and_raw_files(herd):
    random_bits(1001, "float64").tofile(herd / "x.bin")
    jobs = herd.run(
        sqrt_job(count=20_000_001), sqrt_job(input="x.bin", dtype="float64", output="y.bin")
    )
    assert_same_bits(np.load(herd / "y.npy"), np.sqrt(np.arange(20_000_001).astype("float32")))
    assert_same_bits(np.fromfile(herd / "y.bin"), np.sqrt(random_bits(1001, "float64")))
    assert [sum(job["shares"].values()) for job in jobs] == [20_000_001, 1001]


def test_a_large_job_is_shared_and_streams_through_little_memory(herd):
    herd.run(sqrt_job(count=1e7))
    (job,) = herd.run(sqrt_job(count=3e8, output="y.bin"))
    assert len(job["shares"]) > 1 and sorted(job["shares"]) == job["devices"]
    assert np.memmap(herd / "y.bin", "float32")[-1] == np.sqrt(np.float32(3e8 - 1))
    (herd / "y.bin").unlink()
    for device in herd.devices():
        assert proc_status(device["worker_pid"], "VmHWM") < 1 << 20


@pytest.mark.parametrize(
    "array, cut, message",
    [
        (np.ones(4, "complex64"), 0, "holds complex64"),
        (np.ones(4, "bool"), 0, "holds bool"),
        (np.ones(4, "float16"), 0, "float16"),
        (np.array(["a"]), 0, "strings"),
        (np.ones(4), 1, "truncated: shape (4,) needs 32 bytes"),
        (np.ones(4), 100, "truncated"),
        (np.ones(4), 160, "truncated"),
    ],
)
def test_unfit_inputs_are_refused_before_anything_runs(herd, array, cut, message):
    np.save(herd / "x.npy", array)
    os.truncate(herd / "x.npy", (herd / "x.npy").stat().st_size - cut)
    assert message in herd.refusal(sqrt_job(count=1, output="z.npy"), sqrt_job())
    assert not (herd / "z.npy").exists()


def test_an_output_may_be_the_input_or_a_link_and_keeps_its_mode(herd):
    np.save(herd / "x.npy", np.array([256.0]))
    (herd / "x.npy").chmod(0o640)
    (herd / "link.npy").symlink_to("x.npy")
    herd.run(sqrt_job(name="a", output="x.npy"), sqrt_job(output="link.npy", after="a"))
    herd.run(sqrt_job(output="new/y.npy"), umask=0o027)
    assert np.load(herd / "x.npy") == 4 and (herd / "link.npy").is_symlink()
    modes = [stat.S_IMODE((herd / name).stat().st_mode) for name in ("x.npy", "new", "new/y.npy")]
    assert modes == [0o640, 0o750, 0o640]


def test_a_full_disk_fails_one_job_and_spares_the_old_file(herd, small_disk):
    (small_disk / "y.npy").write_text("old")
    large, small = herd.run(
        sqrt_job(count=2e6, output="small/y.npy"), sqrt_job(count=9, output="small/z.npy"), code=1
    )
    assert "No space left" in large["reason"] and small["state"] == "succeeded"
    assert (small_disk / "y.npy").read_text() == "old"
    assert sorted(os.listdir(small_disk)) == ["y.npy", "z.npy"]


def test_ctrl_c_cancels_and_leaves_no_trace(herd):
    (herd / "out").mkdir()
    (herd / "out/y.npy").write_text("old")
    run = herd.start("run", herd.job_file([sqrt_job(count=1e9, output="out/y.npy")]))
    herd.await_rows()
    run.send_signal(signal.SIGINT)
    assert "1 cancelled" in run.communicate()[0] and run.returncode == 1
    assert os.listdir(herd / "out") == ["y.npy"] and (herd / "out/y.npy").read_text() == "old"


def test_an_input_that_an_earlier_job_does_not_make_fails_at_its_turn(herd):
    jobs = herd.run({"name": "make", "command": "true"}, sqrt_job(after="make"), code=1)
    assert "x.npy: No such file" in jobs[1]["reason"]


def test_the_library_example(herd):
    assert herd.call(program="example-square-roots").stdout == "12\n"


@pytest.mark.parametrize("name", ["a.tif", "a", "a.bin", "a.dat"])
def test_another_format_is_not_taken_for_raw_values(herd, name):
    (herd / name).write_bytes(b"II*\0".ljust(4000, b"\0"))
    assert "numpy.save" in herd.refusal(sqrt_job(input=name))
    herd.call("check", herd.job_file([sqrt_job(input=name, dtype="uint8")]))


def test_complex_numbers_are_not_to_lose_their_imaginary_parts(herd):
    np.save(herd / "x.npy", np.ones(4, "complex128"))
    said = herd.refusal(sqrt_job())
    assert "holds complex128" in said and "astype" not in said
