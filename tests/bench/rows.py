"""The table: for each row, its trials, its targets and its verdict."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from rig import Figures
from transfers import MANY_CONNECTIONS, PARTITION_SIZES
from trials import PLOTTED_NODES

# Tuned YARN 3.4.1 and Nomad 1.11.3, as README.md describes them.
YARN = {
    "grants-per-s": 8150,
    "simulated": 8390,
    "grant-ms": 11,
    "start-ms": 75,
    "tasks-per-s": 16,
    "failover-ms": 2800,
}
NOMAD = {"up_s": 1.8, "rm_mib": 93, "agent_mib": 92}
RAFT_COMMIT_MS = 1.8
ROUND_TRIP_MS = 0.5
# The least part of its rate that the RM may keep at ten times the size.
KEPT_AT_TEN_TIMES = 0.7
LEVEL_PERCENT = 10
PART_OF_NGINX = 0.8

# One bad run in three is a failure, so these take the worst run and not the median.
WORST = {"elections", "nodes_lost", "unenforced", "worst_ms"}


def summarise(runs: list[Figures]) -> Figures:
    names = [name for name in runs[0] if all(name in run for run in runs)]
    return {
        name: (max if name in WORST else statistics.median)([run[name] for run in runs])
        for name in names
    }


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass
class Reading:
    value: float
    unit: str
    must: float | None = None
    aim: float | None = None
    baseline: str = ""
    leader_cpu_us_per_grant: float | None = None
    note: str = ""
    # Conditions of the "must", besides the figure, that do not hold.
    faults: list[str] = field(default_factory=list)

    @property
    def is_rate(self) -> bool:
        return self.unit == "/s"

    def meets(self, target: float) -> bool:
        return self.value >= target if self.is_rate else self.value <= target

    def verdict(self) -> str:
        if self.faults or (self.must is not None and not self.meets(self.must)):
            return "MISSED"
        if self.must is None:
            return ""
        return "aim met" if self.aim is not None and self.meets(self.aim) else "met"


@dataclass
class Row:
    name: str
    group: str
    trials: list[str]
    # It is given the figures of each of the trials, in order.
    read: Callable[..., Reading]


def counted(figures: Figures, *names: str) -> list[str]:
    found = [name for name in names if figures[name]]
    return [f"{name.replace('_', ' ')}: {figures[name]:.0f}" for name in found]


def against_yarn(measure: str, must: float, aim: float | None) -> Row:
    """`must` and `aim` are multiples of YARN's figure."""

    def read(figures: Figures) -> Reading:
        yarn = figures.get("yarn", YARN[measure])
        source = "YARN in this run" if "yarn" in figures else "tuned YARN"
        worst = figures.get("worst_ms")
        return Reading(
            figures["value"],
            "ms" if measure.endswith("-ms") else "/s",
            must * yarn,
            aim * yarn if aim else RAFT_COMMIT_MS + ROUND_TRIP_MS,
            f"{number(yarn)}, {source}",
            figures.get("cpu_us"),
            f"the longest took {number(worst)} ms" if worst else "",
        )

    return Row(measure, "main", [measure], read)


def simulated(figures: Figures) -> Reading:
    note = f"{figures['full_percent']:.0f}% full, leader {figures['mib']:.0f} MiB"
    cpu = figures.get("cpu_us")
    return Reading(figures["value"], "/s", leader_cpu_us_per_grant=cpu, note=note)


def simulated_against_yarn(large: Figures) -> Reading:
    reading, yarn = simulated(large), YARN["simulated"]
    reading.must, reading.aim = 3 * yarn, 6 * yarn
    reading.baseline = f"{number(yarn)}, tuned YARN on 1,000 nodes"
    if large["full_percent"] < 89.5:
        reading.faults.append("less than 90% full")
    return reading


def at_ten_times(usual: Figures, large: Figures) -> Reading:
    return Reading(
        large["value"],
        "/s",
        KEPT_AT_TEN_TIMES * usual["value"],
        baseline=f"{number(usual['value'])}, Heddle at a tenth",
        leader_cpu_us_per_grant=large.get("cpu_us"),
        note=f"{number(usual.get('cpu_us', 0))} µs a grant at a tenth",
    )


def run(heddle: Figures, hyperqueue: Figures, bare: Figures) -> Reading:
    peer, floor = hyperqueue["value"], bare["value"]
    return Reading(
        heddle["value"],
        "/s",
        peer,
        0.8 * floor,
        f"{number(peer)}, HyperQueue in this run",
        heddle["cpu_us"],
        f"bare spawning {number(floor)} /s",
        ["no cgroup enforces limits"] if heddle["unenforced"] else [],
    )


def with_results(figures: Figures, short_tasks: Figures) -> Reading:
    rate = short_tasks["value"]
    return Reading(
        figures["value"],
        "/s",
        rate / 2,
        baseline=f"{number(rate)}, `/bin/true` tasks in this run",
        note=f"the same shell with no result {number(figures['without'])} /s",
    )


def large_failover(figures: Figures) -> Reading:
    yarn = YARN["failover-ms"]
    return Reading(
        figures["submit_ms"],
        "ms",
        yarn,
        yarn / 3,
        f"{number(yarn)}, tuned YARN when empty",
        note=f"all nodes back after {number(figures['nodes_back_ms'])} ms",
        faults=counted(figures, "nodes_lost"),
    )


def large_memory(figures: Figures) -> Reading:
    return Reading(figures["mib"], "MiB", 500, 250, note="the most of either leader")


def against_nomad(
    key: str, unit: str, must: int, aim: int = 0
) -> Callable[..., Reading]:
    """`must` and `aim` divide Nomad's figure."""
    nomad = NOMAD[key]
    targets = nomad / must, nomad / aim if aim else None
    return lambda idle: Reading(idle[key], unit, *targets, f"{number(nomad)}, Nomad")


def idle_cpu(idle: Figures) -> Reading:
    return Reading(idle["cpu_percent"], "%", 3, 1, note="of a core, five processes")


def snapshot(figures: Figures) -> Reading:
    taken = figures["snapshots"]
    note = (
        f"{taken:.0f} snapshots of {number(figures['running_containers'])} containers"
    )
    faults = [] if taken else ["no snapshot was taken"]
    return Reading(figures["elections"], "elections", 0, note=note, faults=faults)


def overload(figures: Figures) -> Reading:
    is_light = figures["offered"] < 2 * figures["value"]
    return Reading(
        figures["elections"],
        "elections",
        0,
        leader_cpu_us_per_grant=figures.get("cpu_us"),
        note=f"served {number(figures['value'])} of {number(figures['offered'])} /s, "
        f"median wait {number(figures.get('wait_ms', 0))} ms",
        faults=counted(figures, "nodes_lost") + ["the load was too light"] * is_light,
    )


def soak(what: str) -> Row:
    def read(figures: Figures) -> Reading:
        return Reading(
            figures[f"{what}_growth"],
            "%",
            LEVEL_PERCENT,
            leader_cpu_us_per_grant=figures.get("cpu_us"),
            note=f"growth from the second quarter to {number(figures[f'{what}_mib'])} "
            f"MiB in the last, at {number(figures['value'])} /s",
            faults=counted(figures, "elections", "nodes_lost"),
        )

    return Row(f"soak-{what}", "soak", ["soak"], read)


def growth(what: str, usual: str = "usual", group: str = "growth") -> Row:
    return Row(f"growth-{what}", group, [usual, f"more-{what}"], at_ten_times)


def against_nginx(service: str, size: str) -> Row:
    def read(figures: Figures) -> Reading:
        names = [f"{server}_{size}" for server in (service, "nginx")]
        own, nginx = (figures[name] for name in names)
        own_cpu, nginx_cpu = (number(figures[f"{name}_cpu_us"]) for name in names)
        return Reading(
            own,
            "/s",
            PART_OF_NGINX * nginx,
            nginx,
            f"{number(nginx)}, nginx in this run",
            note=f"{own / nginx:.0%} of nginx; {own_cpu} against {nginx_cpu} µs of CPU each",
        )

    return Row(f"{service}-shuffle-{size}", "transfers", ["shuffle"], read)


def shuffle_memory(figures: Figures) -> Reading:
    note = f"the agent's peak, with {MANY_CONNECTIONS} connections"
    return Reading(figures["mib"], "MiB", 64, note=note)


def against_get(figures: Figures) -> Reading:
    get = figures["get_s"]
    return Reading(
        figures["value"],
        "s",
        get,
        baseline=f"{number(get)}, `hdfs dfs -get` in this run",
        note=f"{number(figures['cpu_s'])} against {number(figures['get_cpu_s'])} s of CPU",
    )


ROWS = [
    against_yarn("grants-per-s", 5, 10),
    Row("large-grants-per-s", "main", ["10000-nodes"], simulated_against_yarn),
    Row("large-against-tenth", "main", ["1000-nodes", "10000-nodes"], at_ten_times),
    against_yarn("grant-ms", 1 / 3, None),
    against_yarn("start-ms", 1 / 3, 1 / 5),
    Row("run-tasks-per-s", "main", ["run", "hyperqueue", "bare-spawn"], run),
    Row("run-results-per-s", "main", ["run-with-results", "run"], with_results),
    against_yarn("tasks-per-s", 6, 15),
    against_yarn("failover-ms", 1 / 5, 1 / 7),
    Row("large-failover-ms", "main", ["large-failover"], large_failover),
    Row("up-s", "main", ["idle"], against_nomad("up_s", "s", 2, 4)),
    Row("idle-rm-mib", "main", ["idle"], against_nomad("rm_mib", "MiB", 3)),
    Row("idle-agent-mib", "main", ["idle"], against_nomad("agent_mib", "MiB", 6)),
    Row("large-rm-mib", "main", ["large-failover"], large_memory),
    Row("idle-cpu", "main", ["idle"], idle_cpu),
    growth("nodes"),
    growth("applications"),
    growth("queues"),
    growth("waiting", "usual-waiting"),
    growth("tasks", "usual-tasks"),
    growth("run", "usual-run", group="growth-run"),
    Row("snapshot", "snapshot", ["snapshot"], snapshot),
    Row("overload", "overload", ["overload"], overload),
    soak("memory"),
    soak("disk"),
    Row("listing-cost", "listing", ["listing"], lambda it: Reading(it["value"], "%")),
    *(
        against_nginx(service, size)
        for service in ["mapreduce", "spark"]
        for size in PARTITION_SIZES
    ),
    Row("shuffle-agent-mib", "transfers", ["shuffle"], shuffle_memory),
    Row("localise-s", "transfers", ["hdfs"], against_get),
    *(Row(f"size-{n}", "sizes", [f"{n}-nodes"], simulated) for n in PLOTTED_NODES),
]
