"""Real engines, on an image that is made of this machine's own programs."""

import _ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from fake_machine import card
from herd import BUILD, children_of, gate, is_alive, running, until

pytestmark = pytest.mark.on_cpu_devices

PATH = f"{os.environ['PATH']}:{BUILD / 'apptainer/bin'}"
PYTHON = os.path.realpath(sys.executable)
# A sandbox may not raise its limits, and crun takes no mix of the two kinds of cgroup.
PODMAN_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
events_logger = "none"
"""
# Docker needs a daemon. This one takes its options, and runs them apart from its client.
DOCKER = """#!/bin/sh
echo "$@" >> {folder}/docker.calls
for word; do
  shift
  case $skip:$word in :--gpus) skip=1;; 1:*) skip=;; *) set -- "$@" "$word";; esac
done
exec podman "$@"
"""


def copy_into(root, path):
    target = root / Path(path).relative_to("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(path, target)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    for folder in ["tmp", "var/tmp", "proc", "sys", "dev", "etc"]:
        (root / folder).mkdir(parents=True)
    programs = [f"/bin/{name}" for name in ["sh", "bash", "cat", "sleep", "touch"]]
    for path in [*programs, PYTHON, _ctypes.__file__]:
        libraries = subprocess.run(["ldd", path], capture_output=True, text=True).stdout
        for file in [path, *re.findall(r"/\S+", libraries)]:
            copy_into(root, file)
    library = Path(sysconfig.get_path("stdlib"))
    for file in library.glob("*.py"):
        copy_into(root, file)
    for package in ["encodings", "json", "re", "collections", "importlib", "ctypes"]:
        shutil.copytree(library / package, root / (library / package).relative_to("/"))
    (root / "only-inside").write_text("inside\n")
    return root


def tool(herd, *words, **options):
    return subprocess.run(words, env=herd.env, check=True, capture_output=True, **options).stdout


def set_up(herd, root, engine):
    """Returns the image's name."""
    if not shutil.which("apptainer" if engine == "apptainer" else "podman", path=PATH):
        pytest.skip(f"needs {engine}")
    if os.geteuid() != 0:
        pytest.skip("needs root, to keep the engine's files apart from the user's")
    herd.env["PATH"] += f":{PATH}"
    herd.configure(container_engine=engine)
    if engine == "apptainer":
        return str(root)
    storage = f'[storage]\ndriver="vfs"\ngraphroot="{herd / "images"}"\n'
    storage += f'runroot="/run/gpuherd-test/{os.getpid()}"'
    herd.env["CONTAINERS_STORAGE_CONF"] = str(herd / herd.write("storage.conf", storage))
    herd.env["CONTAINERS_CONF"] = str(herd / herd.write("containers.conf", PODMAN_SETTINGS))
    (herd / "bin").mkdir()
    (herd / herd.write("bin/docker", DOCKER.format(folder=herd.folder))).chmod(0o755)
    herd.env["PATH"] = f"{herd / 'bin'}:{herd.env['PATH']}"
    archive = tool(herd, "tar", "-C", root, "-c", ".")
    tool(herd, "podman", "import", "-", "localhost/test:1", input=archive)
    return "localhost/test:1"


@pytest.fixture(params=["apptainer", "podman"])
def image(request, herd, root):
    name = set_up(herd, root, request.param)
    yield name
    herd.close()
    if request.param == "podman":
        until(lambda: tool(herd, "podman", "ps", "--all", "--quiet") == b"")
        shutil.rmtree(f"/run/gpuherd-test/{os.getpid()}", ignore_errors=True)


def test_a_job_has_its_folder_its_variables_and_its_result_file(herd, image):
    script = 'cat /only-inside - > out; echo "$OWN|$INHERITED|$PYTHONPATH"; '
    script += "echo 7 > $GPUHERD_RESULT; exit 3"
    words = ["--container", image, "--env", "OWN=a,$(b) 'c'", "--", "sh", "-c", script]
    env = {"INHERITED": "d", "PYTHONPATH": "/host"}
    assert herd.call("run", *words, env=env, input="typed", code=3).stdout == "a,$(b) 'c'|d|\n"
    assert (herd / "out").read_text() == "inside\ntyped" and herd.job(1)["result"] == 7


def test_calls_share_a_warm_container_with_a_snapshot_and_mounts(herd, image, project):
    project.write("../beside/x", "live")
    source = """
        import os
        def f(i):
            print("printed")
            return [os.getpid(), open("/only-inside").read(), open("../beside/x").read()]
    """
    project.commit(work_py=source)
    terms = [
        "--container",
        image,
        "--snapshot",
        "--mounts",
        "../beside",
        "--python",
        PYTHON,
        "--held",
    ]
    project.call("submit", *terms, "--max-running", 1, "--sweep", "i=1..3", "--call", "work.py:f")
    project.write("work.py", "")
    assert "printed" in project.release("1-3")
    first, *others = (job["result"] for job in herd.wait("1-3"))
    assert others == [first, first] and first[1:] == ["inside\n", "live"]


@pytest.mark.parametrize("end", ["cancel", "timeout", "killed keeper"])
def test_no_container_outlives_its_job(herd, image, end):
    script = f"trap 'echo >> terms' TERM; {gate('a')}"
    timeout = ["--timeout", "8s"] if end == "timeout" else []
    job = herd.submit(script, "--container", image, "--grace", "0.5s", *timeout)
    pid = herd.await_start("a")
    if end == "cancel":
        herd.call("cancel", job)
    elif end == "killed keeper":
        (keeper,) = running("keeper", children_of(herd.pid()))
        os.kill(keeper, signal.SIGKILL)
    herd.wait(job, code=1)
    assert not is_alive(pid) and (herd / "terms").exists() == (end != "killed keeper")


def test_a_job_keeps_the_image_that_it_was_submitted_with(herd, root):
    image = set_up(herd, root, "podman")
    job = herd.submit("cat /only-inside", "--container", image, "--held")
    digest = tool(herd, "podman", "image", "inspect", "--format={{.Id}}", image).decode().strip()
    other = tool(herd, "tar", "-C", root, "-c", "etc")
    tool(herd, "podman", "import", "-", image, input=other)
    herd.call("release", job)
    herd.wait(job)
    assert herd.jobs("show", job)[0]["image_digest"] == f"sha256:{digest}"
    again = [
        "submit",
        "--resume",
        "--held",
        "--container",
        image,
        "--",
        "sh",
        "-c",
        "cat /only-inside",
    ]
    assert "1 changed since" in herd.call(*again).stderr


def test_a_write_that_would_be_lost_with_the_container_fails(herd, root):
    image = set_up(herd, root, "podman")
    herd.call("run", "--container", image, "--", "touch", "/etc/out", code=1)


def test_an_image_that_cannot_be_had_is_refused_before_anything_runs(herd, root):
    set_up(herd, root, "apptainer")
    assert "none.sif" in herd.call("submit", "--container", "none.sif", "--", "true", code=2).stderr
    assert herd.jobs("status") == []


def test_apptainer_takes_a_file_and_shows_only_the_jobs_card(herd, root, machine):
    machine.update(*map(card, (1, 2)))
    set_up(herd, root, "apptainer")
    tool(herd, "apptainer", "build", "--mksquashfs-args=-noD -noF", herd / "image.sif", root)
    words = [
        "--container",
        "image.sif",
        "--devices",
        1,
        "--",
        "sh",
        "-c",
        "echo $CUDA_VISIBLE_DEVICES",
    ]
    assert herd.call("run", *words).stdout == "1\n"
    assert herd.jobs("show", 1)[0]["image_digest"].startswith("sif:")


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_the_engine_is_asked_for_exactly_the_jobs_cards_whose_memory_is_the_jobs(
    herd, root, machine, engine
):
    machine.update(*map(card, (1, 2, 3)))
    image = set_up(herd, root, engine)
    uuids = [device["uuid"] for device in herd.devices()]
    node = {"hostPath": "/dev/null"}
    devices = [
        {"name": uuid, "containerEdits": {"deviceNodes": [{"path": f"/dev/card{i}", **node}]}}
        for i, uuid in enumerate(uuids)
    ]
    (herd / "cdi").mkdir()
    herd.write(
        "cdi/nvidia.json",
        json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}),
    )
    if engine == "podman":
        # Only this podman sees the made-up cards.
        os.makedirs("/run/cdi", exist_ok=True)
        inner = f'mount --bind {herd / "cdi"} /run/cdi && exec {shutil.which("podman")} "$@"'
        (
            herd
            / herd.write("bin/podman", f"#!/bin/sh\nexec unshare --mount sh -c '{inner}' sh \"$@\"")
        ).chmod(0o755)
    script = f"echo $CUDA_VISIBLE_DEVICES /dev/card* > seen; {gate('a')}"
    job = herd.submit(script, "--container", image, "--gpus", 2, "--devices", "1,2")
    pid = herd.await_start("a")
    if engine == "podman":
        assert (herd / "seen").read_text() == "0,1 /dev/card1 /dev/card2\n"
    else:
        assert f'--gpus "device={uuids[1]},{uuids[2]}"' in (herd / "docker.calls").read_text()
    herd.write(f"contexts/{pid}", f"2 {1 << 30}")
    until(lambda: herd.job(job)["peak_memory_bytes"] == 1 << 30)
    herd.call("cancel", job)


@pytest.mark.parametrize(
    "command",
    [
        "docker run --gpus all image",
        "docker run --gpus all -e CUDA_VISIBLE_DEVICES=0 image",
        "echo $CUDA_VISIBLE_DEVICES; bash -c 'docker run --gpus all image'",
        "apptainer run --nv -B /data -ec image.sif",
        "sudo podman run --device nvidia.com/gpu=0 image",
        "cd x && apptainer exec --nv --cleanenv image.sif train",
        ["/usr/bin/docker", "run", "--runtime=nvidia", "image"],
    ],
)
def test_a_typed_container_that_would_escape_its_cards_is_refused(herd, command):
    assert '"container"' in herd.refusal({"command": command})


@pytest.mark.parametrize(
    "command",
    [
        "docker build .",
        "echo docker run --gpus all image",
        "apptainer exec --nv image.sif python train.py -e 10",
        "apptainer exec --nv image.sif train",
        'docker run --gpus "device=$CUDA_VISIBLE_DEVICES" x',
    ],
)
def test_one_that_keeps_to_them_is_not(herd, command):
    herd.call("check", herd.job_file([{"command": command}]))
