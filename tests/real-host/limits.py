"""Cases on what the kernel enforces."""

from cluster import Cluster, check_contains, check_equal
from guest import MEMORY_MB, check, wait_until

MIB = 1 << 20
MAX_PROCESSES = 100
# The node offers more memory than the guest has, so that a job can use it all up.
SETTINGS: dict[str, object] = {
    "yarn.nodemanager.resource.memory-mb": 8192,
    "yarn.nodemanager.resource.cpu-vcores": 10,
    "yarn.nodemanager.opportunistic-containers-use-pause-for-preemption": "true",
    "heddle.nm.container.max-processes": MAX_PROCESSES,
}


def memory(cluster: Cluster) -> None:
    """A task is killed at its limit, and a kill by a node that has run out is not blamed on that limit."""
    cluster.start("--memory 128m", "a = touch(200)").fails("-104", "limit 128 MiB")

    cluster.guest.run(
        "systemctl set-property --runtime heddle-containers MemoryMax=200M"
    )
    in_full_unit = cluster.start("--memory 1g", "a = touch(300)").fails(
        "137", "its node ran out of memory"
    )
    cluster.guest.run(
        "systemctl set-property --runtime heddle-containers MemoryMax=infinity"
    )
    program = f"a = [touch(64) for _ in range({MEMORY_MB // 64})]"
    on_full_machine = cluster.start("--memory 4g", program).fails(
        "137", "its node ran out of memory"
    )
    check(
        "--memory" not in in_full_unit + on_full_machine,
        "the diagnostics advise a larger size",
    )


def cpu(cluster: Cluster) -> None:
    """Vcores are a weight, and in strict mode also a quota."""
    spin = (
        "gate('go')\nwhile not os.path.exists(sys.argv[1] + '/end'): sum(range(10000))"
    )
    light = cluster.start("--vcores 1", spin)
    heavy = cluster.start("--vcores 4", spin)
    cluster.guest.run(f"touch {light.folder}/go {heavy.folder}/go")
    files = " ".join(f"/sys/fs/cgroup{job.cgroup()}/cpu.stat" for job in [light, heavy])
    read = f"grep -h usage_usec {files} | cut -d ' ' -f 2"
    times = [
        int(word)
        for word in cluster.guest.run(f"sleep 2; {read}; sleep 10; {read}").split()
    ]
    ratio = (times[3] - times[1]) / (times[2] - times[0])
    check(3 < ratio < 5, f"four vcores got {ratio:.1f} times the CPU of one")
    heavy.finish()

    strict = "yarn.nodemanager.linux-container-executor.cgroups.strict-resource-usage"
    cluster.configure({strict: "true"})
    wait_until(
        "a quota of a tenth of a core",
        lambda: light.kernel("cpu.max") == "10000 100000",
    )
    wait_until(
        "the quota to bite", lambda: light.counter("cpu.stat", "nr_throttled") > 10
    )
    cluster.configure({strict: "false"})
    wait_until("the quota to go", lambda: light.kernel("cpu.max") == "max 100000")
    light.finish()


def processes(cluster: Cluster) -> None:
    """Forks fail at the limit, and each of many containers that start at once has all its limits."""
    program = """
count = 1
try:
    while count < 200:
        if os.fork() == 0: os.execvp('sleep', ['sleep', '600'])
        count += 1
except BlockingIOError: pass
note('count', count)
"""
    forker = cluster.start("--memory 512m", program)
    check_equal(int(forker.note("count")), MAX_PROCESSES)
    forker.succeeds()

    files = "pids.max cpu.weight memory.max memory.swap.max memory.oom.group"
    task = f"cd /sys/fs/cgroup$(cut -d : -f 3 /proc/self/cgroup); echo $(cat {files})"
    output = cluster.heddle(f"run -n 24 --memory 128m -- sh -c '{task}'")
    check_equal(output.count(f"] {MAX_PROCESSES} 100 {128 * MIB} 0 1"), 24)


def resize(cluster: Cluster) -> None:
    """A task gets more memory and vcores while it runs, and is demoted and promoted."""
    job = cluster.start(
        "--memory 128m", "gate('grow'); a = touch(200); note('grown'); gate('end')"
    )
    job.change("resize", "--memory 512m --vcores 3")
    check_equal(
        [job.kernel("memory.max"), job.kernel("cpu.weight")], [str(512 * MIB), "300"]
    )
    job.open("grow")
    job.note("grown")
    for verb, weight in [("demote", "1"), ("promote", "300")]:
        job.change(verb)
        check_equal(job.kernel("cpu.weight"), weight)
    job.finish()


def decrease(cluster: Cluster) -> None:
    """A task has the grace to fit a smaller size, even with large page tables, and is killed only after it."""
    # Reading one byte in every 2 MiB of 16 GiB takes 32 MiB of page tables, as a task that fills them would.
    program = """
a = touch(200)
sparse = mmap.mmap(-1, 16 << 30, mmap.MAP_PRIVATE, mmap.PROT_READ)
sparse.madvise(mmap.MADV_NOHUGEPAGE)
sum(sparse[at] for at in range(0, 16 << 30, 2 << 20))
note('full'); gate('more'); b = touch(9); note('taken'); gate('free'); del a; gate('end')
"""
    stubborn = cluster.start(
        "--memory 512m", "a = touch(200); note('full'); gate('never')"
    )
    obliging = cluster.start("--memory 512m", program)
    for job in [stubborn, obliging]:
        job.note("full")
    check(
        obliging.counter("memory.stat", "pagetables") >= 32 * MIB,
        "the task has few page tables",
    )
    for job in [stubborn, obliging]:
        _, answer = cluster.attempt(f"task resize {job.id} 0 --memory 128m")
        check_contains(answer, "its node keeps the limit at")
    check(stubborn.is_alive(), "the task got no grace")
    obliging.open("more")
    obliging.note("taken")
    obliging.open("free")
    wait_until("the new limit", lambda: obliging.kernel("memory.max") == str(128 * MIB))
    obliging.finish()
    stubborn.fails("-104", "limit 128 MiB")


def pause(cluster: Cluster) -> None:
    """An opportunistic task is frozen to make room, and goes on afterwards."""
    victim = cluster.start("--memory 4g", "gate('end')")
    victim.change("demote")
    large = cluster.start("--memory 6g", "gate('end')")
    wait_until(
        "the task to freeze", lambda: victim.counter("cgroup.events", "frozen") == 1
    )
    large.finish()
    wait_until(
        "the task to thaw", lambda: victim.counter("cgroup.events", "frozen") == 0
    )
    victim.finish()


def elastic(cluster: Cluster) -> None:
    """A task grows without a system call being cut short, also for the kernel's memory, and dies at its ceiling."""
    output = cluster.heddle(
        "run --memory 128m..1g -- dd if=/dev/zero of=/dev/null bs=600M count=1"
    )
    check_contains(output, f"{600 * MIB} bytes")

    program = """
sparse = mmap.mmap(-1, 100 << 30, mmap.MAP_PRIVATE, mmap.PROT_READ)
sparse.madvise(mmap.MADV_NOHUGEPAGE)
sum(sparse[at] for at in range(0, 100 << 30, 2 << 20))
note('mapped'); gate('end')
"""
    tables = cluster.start("--memory 128m..1g", program)
    tables.note("mapped")
    check(
        tables.counter("memory.stat", "pagetables") >= 200 * MIB,
        "the task has few page tables",
    )
    tables.finish()

    cluster.start("--memory 128m..256m", "a = touch(400)").fails(
        "-104", "limit 256 MiB"
    )
