"""What the daemon holds when it has no work, and whether that has grown."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bench.service import Service, children_of

from . import processes
from .daemon import AUDIT, POLICIES, Client
from .work import AMPLE, close, require, require_ending

Sample = dict[str, float]

CORE_FDS, HELPER_FDS = "fds of the launcher and supervisor", "fds of their helpers"
CORE_MIB, HELPER_MIB = "Resident memory of the launcher and supervisor, MiB", "Resident memory of their helpers, MiB"
MOUNTS, CGROUPS, PROCESSES, LOOPS = "Mounts", "Cgroups", "Processes", "Loop devices"
STATE_FILES, STATE_MIB = "State folder without the audit log, files", "State folder without the audit log, MiB"
AUDIT_MIB = "Audit log, MiB"
# How far a sample may be above the first; the rest may not be above it at all. The supervisor opens a few files of the
# sessions' cgroup only when it first needs them. Allocators keep some freed memory. A folder keeps its largest size.
SLACK = {CORE_FDS: 4, CORE_MIB: 8, HELPER_MIB: 8, STATE_MIB: 0.25}
# The log fills up to its bound, and is pruned by whole files.
AUDIT_CEILING_MIB = AUDIT["max_mib"] + AUDIT["file_mib"]

POOLS_SHRINK_S = 6  # extra waiting cells go after 5 idle seconds
STILL_S = 1.5
PATIENCE_S = 120


def come_to_rest(service: Service, client: Client) -> None:
    """Brings the daemon to the same state each time: no work, nothing stored, and every pool at its usual size."""
    for policy in POLICIES:
        job = {"policy": policy, "limits": AMPLE}
        program = {"code": ""} if policy == "judge" else {"argv": ["true"]}
        require_ending(client.call("job.run", job={**job, **program}), status="ok")
        close(client, client.call("session.open", job=job)["id"])
    time.sleep(POOLS_SHRINK_S - STILL_S)

    deadline = time.monotonic() + PATIENCE_S
    while True:
        before = set(service.processes())
        time.sleep(STILL_S)
        pools, jobs = client.call("daemon.stats")["pools"], client.call("job.list")["jobs"]
        are_full = all(pool["ready"] == pool["spares"] for pool in pools)
        if are_full and not jobs and set(service.processes()) == before:
            break
        if time.monotonic() > deadline:
            sizes = {pool["policy"]: (pool["ready"], pool["spares"]) for pool in pools}
            raise SystemExit(f"the daemon did not come to rest in {PATIENCE_S} s. Pools: {sizes}. Jobs: {jobs[:5]}")
    require("the snapshots that are left", client.call("snapshot.list")["snapshots"], [])
    for volume in client.call("volume.list")["volumes"]:
        client.call("volume.delete", policy=volume["policy"], volume=volume["volume"])


def count_fds(pids: Iterable[int]) -> int:
    return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)


def resident_mib(pids: Iterable[int]) -> float:
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def count_mounts(pids: Iterable[int]) -> int:
    """In all of their mount namespaces, of which the launcher's is the host's."""
    by_namespace = {os.readlink(f"/proc/{pid}/ns/mnt"): pid for pid in pids if processes.read_proc(pid, "cmdline")}
    return sum(len(processes.read_proc(pid, "mounts").splitlines()) for pid in by_namespace.values())


def count_cgroups(service: Service) -> int:
    """In every hierarchy. os.walk passes over those of other programs that go meanwhile."""
    return sum(f"/sandboxd-{service.launcher}-" in folder for folder, _, _ in os.walk("/sys/fs/cgroup"))


def count_loop_devices(state: Path) -> int:
    count = 0
    for device in Path("/sys/block").glob("loop*"):
        with suppress(OSError):  # it is not attached
            count += (device / "loop/backing_file").read_text().startswith(f"{state}/")
    return count


def disk_mib(paths: Iterable[Path]) -> float:
    return sum(path.lstat().st_blocks for path in paths) * 512 / 2**20


def take_sample(service: Service, state: Path) -> Sample:
    """The helpers are the launcher's other children, such as cell makers and mounters, and the templates."""
    family = list(service.processes())
    core = {service.launcher, service.supervisor}
    helpers = {*children_of(service.launcher), *processes.templates(service)} - core
    audit_files = set(state.glob("audit/*"))
    other_files = set(state.rglob("*")) - audit_files
    return {
        CORE_FDS: count_fds(core),
        HELPER_FDS: count_fds(helpers),
        CORE_MIB: resident_mib(core),
        HELPER_MIB: resident_mib(helpers),
        MOUNTS: count_mounts(family),
        CGROUPS: count_cgroups(service),
        PROCESSES: len(family),
        LOOPS: count_loop_devices(state),
        STATE_FILES: len(other_files),
        STATE_MIB: disk_mib(other_files),
        AUDIT_MIB: disk_mib(audit_files),
    }


def grown(samples: list[Sample]) -> list[str]:
    """Every sample counts, since a helper that is killed later takes what it has leaked with it."""
    ceilings = {name: first + SLACK.get(name, 0) for name, first in samples[0].items()}
    ceilings[AUDIT_MIB] = AUDIT_CEILING_MIB
    return [name for name, ceiling in ceilings.items() if any(sample[name] > ceiling for sample in samples)]
