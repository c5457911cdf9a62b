"""A single-node SLURM cluster. It has no authentication, so it listens only on loopback."""

import getpass
import os
import socket
import subprocess
from contextlib import suppress

import psutil

from tests.support.processes import find_free_ports, require_dependency, require_program, wait_until


class SlurmCluster:
    """A running slurmctld and slurmd. Subprocesses connect with `env`."""

    def __init__(self, processes):
        slurmctld = require_program("slurmctld")
        slurmd = require_program("slurmd")
        require_dependency(os.geteuid() == 0, "root, to run slurmd")
        directory = processes.directory
        host = socket.gethostname().split(".")[0]
        controller_port, node_port = find_free_ports(2)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": controller_port,
            "SlurmdPort": node_port,
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "AuthType": "auth/none",
            "CredType": "cred/none",
            "SlurmUser": getpass.getuser(),
            "StateSaveLocation": directory / "state",
            "SlurmdSpoolDir": directory / "spool",
            "SlurmctldPidFile": directory / "controller.pid",
            "SlurmdPidFile": directory / "node.pid",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "SlurmdParameters": "config_overrides",
            "ReturnToService": 2,
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000",
            "PartitionName": "main Nodes=ALL Default=YES State=UP",
        }
        config_path = directory / "slurm.conf"
        config_path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self.env = {"SLURM_CONF": str(config_path)}
        for name in ("state", "spool"):
            (directory / name).mkdir()
        processes.start("slurmctld", slurmctld, "-D", env=self.env)
        processes.start("slurmd", slurmd, "-D", env=self.env)
        wait_until(
            lambda: self.run_command("sinfo", "-h", "-o", "%t", check=False).strip() == "idle"
        )

    def run_command(self, *command, check=True):
        """Run a SLURM client command against this cluster, and return its stdout."""
        return subprocess.run(
            command, env=os.environ | self.env, capture_output=True, text=True, check=check
        ).stdout

    def list_job_ids(self):
        """Return the ids of the pending and running jobs."""
        return self.run_command("squeue", "-h", "-o", "%i").split()

    def read_job_script(self, job_id):
        return self.run_command("scontrol", "write", "batch_script", job_id, "-")

    def cancel_all_jobs(self):
        """Cancel all jobs: their processes are not children of slurmd, and would outlive it."""
        if job_ids := self.list_job_ids():
            self.run_command("scancel", *job_ids)
        wait_until(lambda: not self.list_job_ids())

    def kill_orphaned_processes(self):
        """Kill the remaining processes of this cluster's jobs.

        Without cgroups, SLURM can lose track of a job that is canceled during its start.
        """
        for process in psutil.process_iter(["environ"]):
            env = process.info["environ"] or {}
            if "SLURM_JOB_ID" in env and env.get("SLURM_CONF") == self.env["SLURM_CONF"]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
