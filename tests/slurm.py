"""A real single-node Slurm, in a network namespace that has only a loopback interface."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from support import need, wait_for

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
ReturnToService=2
KillWait=2
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
"""
# Slurm resolves no address unless the interface has one besides 127.0.0.1.
START = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && { slurmctld -D & slurmd -D & wait; }"


class Slurm:
    def __init__(self, holder, environment):
        self.holder, self.environment = holder, environment

    def start(self, *command):
        inside = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net", *map(str, command)]
        return subprocess.Popen(
            inside, env=self.environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def run(self, *command):
        process = self.start(*command)
        text = process.communicate(timeout=300)[0]
        return process.returncode, text


@contextmanager
def running(folder):
    environment = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    programs = ("slurmctld", "slurmd", "sbatch", "ip", "unshare", "nsenter")
    need(all(shutil.which(name, path=environment["PATH"]) for name in programs), "Slurm or iproute2 is not installed")
    need(subprocess.run(["unshare", "--net", "true"]).returncode == 0, "making a network namespace needs root")
    for name in ("state", "spool"):
        (folder / name).mkdir(parents=True)
    (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().partition(".")[0], folder=folder))
    with (folder / "log").open("w") as log:
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", START], env=environment, stdout=log, stderr=log, process_group=0
        )
    slurm = Slurm(holder, environment)
    try:
        # No client may start before the namespace is there, or it would talk to this host's own ports.
        wait_for(lambda: "slurmd" in (folder / "log").read_text(), 30)
        wait_for(lambda: "idle" in slurm.run("sinfo", "--noheader")[1], 60)
        yield slurm
    finally:
        slurm.run("scancel", "--me")
        os.killpg(holder.pid, 9)
        holder.wait()
