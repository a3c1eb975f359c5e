"""The experiments. Each is run once in each run, and gives figures by name."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import transfers
from rig import Cluster, Failure, Figures, Rig, cpu_seconds, resident_mib, seconds_for

Trial = Callable[[Rig], Figures]

SLOTS = 64
TASKS = 2000
LARGE = 10_000
# Hadoop's client, and how many samples, seconds or tasks each measure takes.
STOCK = {"start-ms": 21, "grant-ms": 51, "grants-per-s": 10, "tasks-per-s": 500}


def idle(rig: Rig) -> Figures:
    with rig.cluster() as cluster:
        status, leader = cluster.status(), cluster.leader()
        pids = [daemon["pid"] for daemon in status["managers"] + status["nodes"]]
        time.sleep(2)
        before, began = sum(map(cpu_seconds, pids)), time.monotonic()
        time.sleep(rig.scaled(10))
        used = sum(map(cpu_seconds, pids)) - before
        return {
            "up_s": cluster.start_seconds,
            "cpu_percent": 100 * used / (time.monotonic() - began),
            "rm_mib": resident_mib(leader),
            "agent_mib": resident_mib(pids[-1]),
        }


def stock(rig: Rig, cluster: Cluster, measure: str) -> Figures:
    # The client's second half of a one-second run would be too short to count.
    amount, leader = max(2, rig.scaled(STOCK[measure])), cluster.leader()
    before = cpu_seconds(leader)
    value, grants = rig.stock(cluster.conf, measure, amount)
    figures = {"value": value}
    if measure.endswith("-per-s"):
        figures["cpu_us"] = (cpu_seconds(leader) - before) * 1e6 / max(1, grants)
    if rig.yarn:
        figures["yarn"] = rig.stock(rig.yarn, measure, amount)[0]
    return figures


def stock_on(measure: str, nodes: int = 2, slots: int = 0) -> Trial:
    def trial(rig: Rig) -> Figures:
        with rig.cluster(nodes=nodes, slots=slots) as cluster:
            return stock(rig, cluster, measure)

    return trial


def listing(rig: Rig) -> Figures:
    history = "yarn.resourcemanager.max-completed-applications=10000"
    with rig.cluster(history, slots=8192) as cluster:
        return {"value": rig.stock(cluster.conf, "listing-cost-pct", 10)[0]}


def failover(rig: Rig) -> Figures:
    times = []
    with rig.cluster() as cluster:
        for _ in range(rig.scaled(20)):
            times.append(rig.stock(cluster.conf, "failover-ms", cluster.leader())[0])
            cluster.restart_missing()
    return {"value": statistics.median(times), "worst_ms": max(times)}


def heddle_run(rig: Rig, tasks: int) -> Figures:
    # One more slot is the master's.
    with rig.cluster(nodes=1, slots=SLOTS + 1) as cluster:
        leader, node = cluster.leader(), cluster.status()["nodes"][0]
        before, began = cpu_seconds(leader), time.monotonic()
        rig.heddle("run", "--conf", cluster.conf, "-n", tasks, "--", "/bin/true")
        return {
            "value": tasks / (time.monotonic() - began),
            "cpu_us": (cpu_seconds(leader) - before) * 1e6 / tasks,
            "unenforced": float(not node["enforcement"].startswith("cgroup")),
        }


def run_with_results(rig: Rig) -> Figures:
    """Both jobs start a shell, so they differ only in the result."""
    tasks = rig.scaled(LARGE)
    with rig.cluster(nodes=1, slots=SLOTS + 1) as cluster:
        folder = cluster.folder.parent / "results"

        def rate(target: str) -> float:
            job = ["run", "--conf", cluster.conf, "-n", tasks, "--output-dir", folder]
            script = f"echo $HEDDLE_TASK_INDEX >{target}"
            began = time.monotonic()
            rig.heddle(*job, "--", "/bin/sh", "-c", script)
            return tasks / (time.monotonic() - began)

        figures = {"without": rate("/dev/null"), "value": rate("result")}
        for task in range(tasks):
            result = folder / str(task) / "result"
            if not result.is_file() or result.read_text() != f"{task}\n":
                raise Failure(f"the result of task {task} has not arrived")
        return figures


def spawning(rig: Rig) -> Figures:
    tasks = rig.scaled(TASKS)
    bare = seconds_for("xargs", "-P", SLOTS, "-n", 1, "/bin/true", input="x\n" * tasks)
    return {"value": tasks / bare}


def hyperqueue(rig: Rig) -> Figures:
    tasks = rig.scaled(TASKS)
    return {"value": tasks / rig.hyperqueue_seconds(tasks, SLOTS)}


def figures_of(outcome: Any) -> Figures:
    sampled = [sample["leader_memory_mib"] for sample in outcome["samples"]]
    figures = {
        "value": outcome["grants_per_s"],
        "cpu_us": outcome["leader_cpu_us_per_grant"],
        "full_percent": outcome["memory_percent"],
        "mib": max(filter(None, [*sampled, outcome["leader_peak_memory_mib"]])),
        "wait_ms": (outcome["wait"] or {}).get("p50_ms"),
    }
    for name in ["running_containers", "elections", "nodes_lost", "snapshots"]:
        figures[name] = outcome[name]
    return {name: value for name, value in figures.items() if value is not None}


def shape(rig: Rig, nodes: int) -> list[str]:
    """Ten nodes for each application, and ten applications for each queue."""
    counts = {"nodes": nodes, "applications": nodes // 10, "queues": nodes // 100}
    return [f"--{name}={rig.scaled(count)}" for name, count in counts.items()]


def duration(rig: Rig, seconds: int) -> str:
    return f"--duration={max(3, rig.scaled(seconds))}s"


def turnover(nodes: int) -> Trial:
    return lambda rig: figures_of(rig.simulate(*shape(rig, nodes), duration(rig, 10)))


def large_failover(rig: Rig) -> Figures:
    load = ["--containers=200", "--turnover=0", "--kill-leader-at=3s", "--duration=5s"]
    outcome = rig.simulate(*shape(rig, LARGE), *load)
    times = outcome["failover"]
    if times["running_containers"] < 200 * outcome["applications"]:
        raise Failure(f"only {times['running_containers']} containers were running")
    if None in times.values():
        raise Failure(f"the cluster did not recover: {times}")
    return {**figures_of(outcome), **times}


def snapshot(rig: Rig) -> Figures:
    often = "--set=heddle.rm.snapshot.after-entries=200"
    return figures_of(rig.simulate(*shape(rig, LARGE), often, duration(rig, 30)))


def overload(rig: Rig) -> Figures:
    """It lasts for longer than a silent node would take to be lost."""
    most = turnover(LARGE)(rig)
    # Under more load the RM works in larger batches, and so serves more.
    offered = 3 * max(1, most["value"])
    task_time = f"--task-time={most['running_containers'] / offered:.3f}s"
    outcome = rig.simulate(*shape(rig, LARGE), task_time, duration(rig, 75))
    return {**figures_of(outcome), "offered": offered}


def standing_load(nodes: int, applications: int, **keys: object) -> dict[str, Any]:
    """A workload that fills 70% of the memory."""
    containers = max(1, round(nodes * 64 * 0.7 / applications / 2.75))
    group = {"count": applications, "users": 5, "sizes": ["1g", "2g", "3g", "5g:2"]}
    return {
        "nodes": [{"count": nodes, "size": "64g:32"}],
        "applications": [{**group, "containers": containers, **keys}],
    }


def soak(rig: Rig) -> Figures:
    """Containers turn over at full rate, and short jobs come and go among them."""
    workload = standing_load(rig.scaled(LARGE), rig.scaled(1000), turnover=10)
    jobs = {"containers": 10, "tasks": 30, "task_time": "100ms", "repeat": True}
    workload["applications"].append({"count": rig.scaled(100), "users": 5, **jobs})
    flags = [f"--queues={rig.scaled(100)}", f"--duration={rig.soak_minutes}m"]
    outcome = rig.simulate(*flags, workload=workload)
    figures, samples = figures_of(outcome), outcome["samples"]
    quarter = len(samples) // 4
    if quarter == 0:
        raise Failure("the soak was too short to have quarters")
    for name, key in [("memory", "leader_memory_mib"), ("disk", "disk_mib")]:
        sizes = [sample[key] or 0 for sample in samples]
        second, last = max(sizes[quarter : 2 * quarter]), max(sizes[-quarter:])
        figures |= {f"{name}_mib": last, f"{name}_growth": 100 * (last / second - 1)}
    return figures


def grown(
    nodes: int = 1000, applications: int = 100, queues: int = 10, waiting: int = 0
) -> Trial:
    def trial(rig: Rig) -> Figures:
        leaves = [f"q{number}" for number in range(rig.scaled(queues))]
        counts = rig.scaled(nodes), rig.scaled(applications)
        workload = standing_load(*counts, queues=leaves)
        # A fixed number in flight would measure how long a node takes to report.
        group = workload["applications"][0]
        group["turnover"] = max(1, group["containers"] // 20)
        flags = [f"--queues={len(leaves)}", duration(rig, 8)]
        if waiting:
            # A queue that may have only 2% of the cluster keeps these waiting.
            asks = {"containers": rig.scaled(waiting // 10), "single_asks": True}
            count = {"count": 10, "queues": ["small"], "users": 5}
            workload["applications"].append({**count, **asks})
            for key in ["queues=p0,small", "small.capacity=0.1w"]:
                flags.append(f"--set=yarn.scheduler.capacity.root.{key}")
            flags.append("--set=yarn.scheduler.capacity.root.small.maximum-capacity=2")
        return figures_of(rig.simulate(*flags, workload=workload))

    return trial


def one_job(tasks: int) -> Trial:
    """It asks for all of its tasks at once, and has room for about 3,000."""

    def trial(rig: Rig) -> Figures:
        count = rig.scaled(tasks)
        job = [f"--tasks={count}", f"--containers={count}", "--task-time=0"]
        return figures_of(rig.simulate("--applications=1", "--sizes=1g", *job))

    return trial


PLOTTED_NODES = [100, 300, 1000, 3000, LARGE]

TRIALS: dict[str, Trial] = {
    "idle": idle,
    "start-ms": stock_on("start-ms"),
    "grant-ms": stock_on("grant-ms"),
    "grants-per-s": stock_on("grants-per-s", slots=8192),
    "tasks-per-s": stock_on("tasks-per-s", nodes=1, slots=SLOTS + 1),
    "listing": listing,
    "failover-ms": failover,
    "run": lambda rig: heddle_run(rig, rig.scaled(TASKS)),
    "run-with-results": run_with_results,
    "hyperqueue": hyperqueue,
    "bare-spawn": spawning,
    **{f"{nodes}-nodes": turnover(nodes) for nodes in PLOTTED_NODES},
    "large-failover": large_failover,
    "snapshot": snapshot,
    "overload": overload,
    "soak": soak,
    "usual": grown(),
    "more-nodes": grown(nodes=10_000),
    "more-applications": grown(applications=1000),
    "more-queues": grown(queues=100),
    "usual-waiting": grown(waiting=10_000),
    "more-waiting": grown(waiting=100_000),
    "usual-tasks": one_job(10_000),
    "more-tasks": one_job(100_000),
    "usual-run": lambda rig: heddle_run(rig, rig.scaled(10_000)),
    "more-run": lambda rig: heddle_run(rig, rig.scaled(100_000)),
    "shuffle": transfers.shuffle,
    "hdfs": transfers.HdfsFile(),
}
