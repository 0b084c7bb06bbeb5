"""Several hosts on this machine: network and UTS namespaces on a bridge. Needs root."""

import os
import subprocess
from pathlib import Path

# Stands in for ssh: runs a shell command on a host.
AGENT = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c \\
    "hostname $host; mount --bind %(folder)s/hosts /etc/hosts; $*"
"""
# Launchers pass their own environment on, so a rank sets its host's devices itself.
ON_HOST = """#!/bin/sh
if [ -n "${FAKE_MACHINE-}" ]; then FAKE_MACHINE=%(folder)s/$(hostname).json; fi
POCL_DEVICES=$(cat "%(folder)s/$(hostname).devices") exec "$@"
"""


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


class Hosts:
    def __init__(self, folder: Path, devices: list[int]) -> None:
        self.folder = folder
        self.names = [f"herd{os.getpid()}n{i}" for i in range(len(devices))]
        for name, count in zip(self.names, devices, strict=True):
            (folder / f"{name}.devices").write_text(" ".join(["basic"] * count))
        lines = [f"10.99.0.{i + 1} {name}\n" for i, name in enumerate(self.names)]
        (folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        for name, text in (("agent", AGENT), ("on-host", ON_HOST)):
            (folder / name).write_text(text % {"folder": folder})
            (folder / name).chmod(0o755)

    def create(self) -> None:
        first = self.names[0]
        for i, name in enumerate(self.names):
            ip(f"netns add {name}")
            ip(f"-n {name} link set lo up")
            if name == first:
                ip(f"-n {name} link add eth0 type bridge")
            else:
                ip(f"-n {first} link add port{i} type veth peer name eth0 netns {name}")
                ip(f"-n {first} link set port{i} master eth0 up")
            ip(f"-n {name} address add 10.99.0.{i + 1}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")

    def remove(self) -> None:
        for name in self.names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)

    def pids(self) -> list[int]:
        listings = (subprocess.check_output(["ip", "netns", "pids", name]) for name in self.names)
        return [int(pid) for listing in listings for pid in listing.split()]

    def launch(self, launcher: str, ranks_per_host: int, command: str) -> list[str]:
        """The words that run `command` under "openmpi" or "mpich", from the first host."""
        hosts = ",".join(f"{name}:{ranks_per_host}" for name in self.names)
        agent = self.folder / "agent"
        start = {
            "openmpi": f"mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent {agent}"
            " --mca plm_rsh_no_tree_spawn 1 --mca btl tcp,self --mca pml ob1 --bind-to none -H",
            "mpich": f"env UCX_TLS=tcp,self mpirun.mpich -launcher ssh"
            f" -launcher-exec {agent} -hosts",
        }[launcher]
        ranks = ranks_per_host * len(self.names)
        return [
            str(agent),
            self.names[0],
            f"{start} {hosts} -n {ranks} {self.folder}/on-host {command}",
        ]
