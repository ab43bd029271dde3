"""The cores and the memory that this process may use: the least of what the machine has and what its job was given."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path
from typing import NamedTuple

import psutil

_MEBIBYTE = 2**20
_PROCESS = Path("/proc/self")
# Of SLURM, SGE, PBS Pro, Torque and LSF.
_CORE_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "SLURM_JOB_CPUS_PER_NODE",
    "NSLOTS",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
    "LSB_MAX_NUM_PROCESSORS",
)


class Limit(NamedTuple):
    amount: int
    source: str


def cores() -> Limit:
    return _least([*_cores_of_machine(), *_cores_of_cgroups(), *_cores_of_batch_job()])


def memory() -> Limit:
    """In bytes."""
    machine = Limit(psutil.virtual_memory().total, "the machine")
    cgroups = [limit for limit in _memory_of_cgroups() if limit.amount < machine.amount]
    return _least([machine, *(cgroups or _memory_of_lsf_job()), *_memory_of_slurm_job(), *_memory_of_process()])


def _least(limits: list[Limit]) -> Limit:
    """Zero and less stand for no limit."""
    return min((limit for limit in limits if limit.amount > 0), key=lambda limit: limit.amount)


def _variable(name: str) -> int:
    """0 if it holds no number. SLURM may list one per node, as in "8(x2),4"; the first is the batch script's."""
    match = re.fullmatch(r"(\d+)([(,].*)?", os.environ.get(name, "").strip())
    return int(match[1]) if match else 0


def _cores_of_machine() -> Iterator[Limit]:
    yield Limit(os.cpu_count() or 1, "the machine")
    if hasattr(psutil.Process, "cpu_affinity"):
        yield Limit(len(psutil.Process().cpu_affinity()), "the CPU affinity")


def _cores_of_batch_job() -> Iterator[Limit]:
    yield from (Limit(_variable(name), name) for name in _CORE_VARIABLES)
    # An LSF job may span several hosts: "first 4 second 8".
    for host, slots in re.findall(r"(\S+) +(\d+)(?!\S)", os.environ.get("LSB_MCPU_HOSTS", "")):
        if host.partition(".")[0] == socket.gethostname().partition(".")[0]:
            yield Limit(int(slots), "LSB_MCPU_HOSTS")


def _memory_of_slurm_job() -> Iterator[Limit]:
    job_cores = _variable("SLURM_CPUS_ON_NODE") or _variable("SLURM_CPUS_PER_TASK") or 1
    job_gpus = _variable("SLURM_GPUS_ON_NODE") or 1
    for name, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", job_cores), ("SLURM_MEM_PER_GPU", job_gpus)):
        yield Limit(_variable(name) * count * _MEBIBYTE, name)


def _memory_of_lsf_job() -> Iterator[Limit]:
    """Some sites count this per core, so a cgroup's own limit is believed first."""
    with suppress(KeyError, ValueError):
        yield Limit(int(os.environ["LSB_CG_MEMLIMIT"], 0), "LSB_CG_MEMLIMIT")


def _memory_of_process() -> Iterator[Limit]:
    """SGE, PBS and LSF pass a job's memory on in this way where they use no cgroups."""
    if hasattr(psutil, "RLIMIT_RSS"):
        yield Limit(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1], "ulimit -m")
        if _variable("NSLOTS"):
            yield Limit(psutil.Process().rlimit(psutil.RLIMIT_AS)[1], "ulimit -v")


def _cores_of_cgroups() -> Iterator[Limit]:
    for folder in _cgroups(_PROCESS, "cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():
            yield Limit(ceil(int(words[0]) / int(words[1])), "a cgroup")


def _memory_of_cgroups() -> Iterator[Limit]:
    for folder in _cgroups(_PROCESS, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes", "memory.soft_limit_in_bytes"):
            yield from (Limit(int(word), "a cgroup") for word in _words(folder / name) if word.isdecimal())


@cache
def _cgroups(process: Path, controller: str) -> list[Path]:
    """The folders of a process's groups, in either version of cgroups, and of all groups around them."""
    memberships = [line.split(":", 2) for line in _lines(process / "cgroup")]
    group_of = {name: Path(group) for _, names, group in memberships for name in names.split(",")}
    folders = []
    for fields in map(str.split, _lines(process / "mountinfo")):
        root, mount_point, kind, options = Path(fields[3]), Path(fields[4]), fields[-3], fields[-1].split(",")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options):
            group = group_of.get("" if kind == "cgroup2" else controller, root)
            # A container sees only its own part of the tree.
            inside = group.relative_to(root) if group.is_relative_to(root) else Path()
            folders += [mount_point / part for part in (inside, *inside.parents)]
    return folders


def _lines(file: Path) -> list[str]:
    try:
        return os.fsdecode(file.read_bytes()).splitlines()
    except OSError:
        return []


def _words(file: Path) -> list[str]:
    return " ".join(_lines(file)).split()
