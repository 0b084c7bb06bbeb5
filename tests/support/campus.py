"""A login node and three hosts, with real sshd and Slurm, for an ordinary user. Needs root.

Each has its own network, name and cards, and nothing listens outside. All have the same home
folder, as with NFS. `private` is at the same path on each, but is each one's own.
"""

import itertools
import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

from fake_machine import card
from herd import BUILD, GPUHERD, SOURCE, Herd, until
from hosts import ip

# Nobody else could run a build that lies in root's own folder.
USER = 4242 if all(path.stat().st_mode & 1 for path in Path(GPUHERD).parents) else 0
NAMES = ["n1", "n2", "n3"]
TOOLS = "/usr/sbin:/usr/bin:/bin"
NUMBERS = itertools.count()

BOOT = """
hostname $1; cd {etc}
for name in hosts passwd group; do mount --bind $name /etc/$name; done
mount --bind $1.boot /proc/sys/kernel/random/boot_id
for folder in /run /dev/shm /var/tmp; do mount -t tmpfs none $folder; done
mkdir /run/munge /run/sshd /run/slurmd
if [ $1 != login ]; then
    mount --bind ../$1 ../private
    /usr/sbin/sshd -f {etc}/sshd.conf
fi
if [ -e slurm.conf ]; then
    munged -f --key-file {etc}/munge.key --log-file /run/munge/log --seed-file /run/munge/seed
    if [ $1 = login ]; then slurmctld -D & else slurmd; fi
fi
echo up
while :; do sleep 999 & wait; done
"""
SSHD = """
HostKey {etc}/host
AuthorizedKeysFile {etc}/id.pub
StrictModes no
PasswordAuthentication no
KexAlgorithms curve25519-sha256
"""
SLURM = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
StateSaveLocation={etc}/slurm
SlurmdSpoolDir=/run/slurmd
SlurmctldLogFile={etc}/login.log
SlurmdLogFile={etc}/%n.log
TmpFS=/var/tmp
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
KillWait=10
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=n[1-3] CPUs=4 Gres=gpu:2
PartitionName=p Nodes=ALL Default=YES
PartitionName=last Nodes=n3
"""
# The weight ends at 1 only if both ranks take part.
TRAIN_ON_TWO = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    for _ in range(60):
        optimizer.zero_grad()
        (model(torch.ones(1)) - 2 * dist.get_rank()).square().sum().backward()
        optimizer.step()
    print(f"weight {model.module.weight.item():.3f}")
"""


def why_impossible():
    if os.geteuid() != 0:
        return "needs root, to make hosts"
    if not all(shutil.which(tool, path=TOOLS) for tool in ("sshd", "slurmd", "munged", "ip")):
        return "needs sshd and Slurm"
    return ""


class Campus(Herd):
    """Its commands run on the login node, which has no device unless `give_cards` gives some."""

    def __init__(self, folder, slurm=False, programs=BUILD / "bin"):
        self.programs = programs
        folder.chmod(0o755)
        self.top = folder
        self.etc, self.private = folder / "etc", folder / "private"
        self.user = folder / "user"
        for path in (self.etc, self.user, self.user / ".ssh", self.private):
            path.mkdir()
        super().__init__(self.user)
        self.prefix = f"herd{os.getpid()}c{next(NUMBERS)}"
        self.machines = {}
        self.write_system_files()
        self.write_user_files()
        if slurm:
            self.write_slurm_files()
        self.connect()
        for name in ["login", *NAMES]:
            self.boot(name)
        if slurm:
            until(lambda: self.tool("sinfo", "-h", "-pp", "-o%D%T", code=None) == "3idle")

    def write_system_files(self):
        lines = [f"10.77.0.{i + 1} {name}\n" for i, name in enumerate(["login", *NAMES])]
        (self.etc / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        entry = f"{'ada' if USER else 'root'}:*:{USER}:{USER}::{self.user}:/bin/bash\n"
        (self.etc / "passwd").write_text(entry + Path("/etc/passwd").read_text())
        (self.etc / "group").write_text(Path("/etc/group").read_text() + f"ada:x:{USER}:\n")
        for name in ("host", "id"):
            words = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.etc / name]
            subprocess.run(words, check=True)
        for name, text in (("boot", BOOT), ("sshd.conf", SSHD)):
            (self.etc / name).write_text(text.format(etc=self.etc))

    def write_user_files(self):
        self.use_fake_drivers()
        (self / "vendors/pocl.icd").unlink()
        self.login = {
            "FAKE_MACHINE": str(self.private / "machine.json"),
            **{name: self.env[name] for name in ("LD_LIBRARY_PATH", "OCL_ICD_VENDORS")},
            **{name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")},
            "GPUHERD_ARBITER": str(self.private / "arbiter"),
            "PATH": f"{self.programs}:{TOOLS}",
        }
        self.env = {**self.login, "HOME": str(self.user), "GPUHERD_HOME": str(self.home)}
        self.env["SLURM_CONF"] = str(self.etc / "slurm.conf")
        exports = "".join(f"export {name}={value}\n" for name, value in self.login.items())
        self.write(".profile", exports + "export FROM_LOGIN=yes\necho Welcome\n")
        self.write(".bashrc", "echo Some chatter\n")
        shutil.copy(self.etc / "id", self / ".ssh/id_ed25519")
        self.write(".ssh/known_hosts", f"n1,n2,n3,10.* {(self.etc / 'host.pub').read_text()}")
        self.write(".ssh/config", "ServerAliveInterval 1\nServerAliveCountMax 2\nConnectTimeout 2")
        self.give_cards("login", 0)
        for name in NAMES:
            self.give_cards(name, 2)

    def write_slurm_files(self):
        (self.etc / "slurm").mkdir()
        (self.etc / "slurm.conf").write_text(SLURM.format(etc=self.etc))
        (self.etc / "gres.conf").write_text(f"Name=gpu File={self.etc}/gpu[0-1]\n")
        (self.etc / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (self.etc / "munge.key").write_bytes(os.urandom(128))
        (self.etc / "munge.key").chmod(0o600)
        for number in range(2):
            os.mknod(self.etc / f"gpu{number}", 0o20666, os.makedev(1, 3))

    def own(self, name):
        """What that machine has at `private`."""
        return self.private if name == "login" else self.top / name

    def give_cards(self, name, count, **more):
        first = 0x10 * (["login", *NAMES].index(name) + 1)
        cards = [card(bus, uuid=first + bus, **more) for bus in range(1, count + 1)]
        (self.own(name) / "contexts").mkdir(exist_ok=True, parents=True)
        machine = {"cuda": {"cards": cards}, "nvml": {}, "opencl": {"devices": []}}
        (self.own(name) / "machine.json").write_text(json.dumps(machine))

    def connect(self):
        login = self.prefix + "login"
        for i, name in enumerate(["login", *NAMES]):
            space = self.prefix + name
            ip(f"netns add {space}")
            ip(f"-n {space} link set lo up")
            if i == 0:
                ip(f"-n {space} link add eth0 type bridge")
            else:
                ip(f"-n {login} link add {name} type veth peer name eth0 netns {space}")
                ip(f"-n {login} link set {name} master eth0 up")
            ip(f"-n {space} address add 10.77.0.{i + 1}/24 dev eth0")
            ip(f"-n {space} link set eth0 up")

    def boot(self, name):
        (self.etc / f"{name}.boot").write_text(f"{uuid.uuid4()}\n")
        words = ["ip", "netns", "exec", self.prefix + name, "unshare", "-umpf", "--mount-proc"]
        self.machines[name] = subprocess.Popen(
            [*words, "--kill-child", "bash", self.etc / "boot", name],
            env={"PATH": TOOLS, "SLURM_CONF": self.env["SLURM_CONF"]},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self.machines[name].stdout.readline() == b"up\n"

    def first_process(self, name):
        pid = self.machines[name].pid
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0]

    def cut_power(self, name):
        os.kill(int(self.first_process(name)), 9)
        machine = self.machines.pop(name)
        machine.wait()
        machine.stdout.close()

    def set_cable(self, name, is_in):
        ip(f"-n {self.prefix}login link set {name} {'up' if is_in else 'down'}")

    def start(self, *words, program=None, host="login", cwd=None, **options):
        folders = [self.user, self.private, *(self.top / name for name in NAMES)]
        # What the test has written since is the user's too.
        subprocess.run(["chown", "-hRf", "--from=0", f"{USER}:{USER}", *folders])
        enter = [
            "-t",
            self.first_process(host),
            "-n",
            "-u",
            "-m",
            "-p",
            f"-S{USER}",
            f"-G{USER}",
            "env",
        ]
        if host != "login":
            enter.append("--unset=GPUHERD_HOME")
        enter += [f"--chdir={cwd or self.folder}", program or self.programs / "gpuherd"]
        return super().start(*enter, *words, program="/usr/bin/nsenter", **options)

    def tool(self, program, *words, **options):
        return self.call(*words, program=program, **options).stdout.strip()

    def kill_dispatcher(self, host="login"):
        pid = self.json("status", host=host)["dispatcher"]["pid"]
        self.tool("bash", "-c", f"kill -9 {pid}", host=host)

    def wait(self, *jobs, code=0):
        """Without any, for all that there are, also if they have ended."""
        every = [f"1-{len(self.jobs('status'))}"]
        return super().wait(*(jobs or every), code=code)

    def hosts(self):
        return {host["name"]: host for host in self.json("hosts")["hosts"]}

    def await_host(self, name, state):
        until(lambda: self.hosts().get(name, {}).get("state") == state)

    def project(self, **files):
        """Makes a project that only the login node has, and works there from now on."""
        self.folder = self.private / "project"
        self.folder.mkdir()
        for name, text in files.items():
            self.write(name.replace("_", "."), text)

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()
        for name in list(self.machines):
            self.cut_power(name)
        for name in ["login", *NAMES]:
            subprocess.run(["ip", "netns", "delete", self.prefix + name], capture_output=True)


def add_piped_host(herd, name, **variables):
    """A host on this very machine, with a queue of its own. Needs no root."""
    folder = herd / "piped"
    folder.mkdir(exist_ok=True)
    shutil.copy(SOURCE / "tests/fakes/piped_ssh.py", folder / "ssh")
    own = {"GPUHERD_HOME": str(folder / name), "HOME": str(folder), "SHELL": "sh", **variables}
    (folder / f"{name}.json").write_text(json.dumps(own))
    herd.env["PATH"] = f"{folder}:{herd.env['PATH']}"
    until(lambda: herd.call("hosts", "add", name, code=None).returncode == 0)
    return own
