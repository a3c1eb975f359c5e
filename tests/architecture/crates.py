"""Which of Heddle's crates may use which, and what the pure crates may not reach."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

# Each crate of lib/ may use only those before it.
LIB = [
    "schema",
    "durable",
    "model",
    "config",
    "gssapi",
    "hadoop",
    "job",
    "exec",
    "access",
    "remote",
    "aggregation",
    "daemon",
    "rest",
]

ALLOWED: dict[str, set[str]] = {
    **{name: set(LIB[:place]) for place, name in enumerate(LIB)},
    "scheduler": {"config", "model", "schema"},
    "rm-core": {"scheduler", "config", "model", "schema"},
    "console": {"model"},
    "history": {"rm-core", "scheduler", *LIB},
    "raft-store": {"daemon", "durable", "schema"},
    "rm-node": {"rm-core", "scheduler", "console", "history", "raft-store", *LIB},
    "nm-core": {"model", "schema"},
    "shuffle": {"nm-core", "hadoop", "config", "model"},
    "nm-agent": {"nm-core", "shuffle", *LIB},
    "am-client": {"daemon", "job", "hadoop", "config", "model", "schema"},
    "client": {"am-client", *LIB},
    "heddle-python": {"client", "am-client", "job", "model"},
    "simulator": {"nm-core", "am-client", *LIB},
    "base2histogram": set(),
    "support": {"schema"},
}
# The command may use any crate.
COMMAND = "heddle"

# These hold the decisions, so they have no runtime, no actors and no Raft.
PURE = ["rm-core", "nm-core", "scheduler", "model"]
RUNTIMES = ("tokio", "actix", "openraft")

Graph = Mapping[str, set[str]]


def problems(own: list[str], uses: Graph) -> Iterator[str]:
    """`own` names Heddle's crates. `uses` has every crate's direct dependencies, without those of its tests."""
    for name in sorted(set(own) - {COMMAND}):
        if name not in ALLOWED:
            yield f"the crate {name} is new; give it a row in tests/architecture/crates.py"
            continue
        for other in sorted(uses[name].intersection(own) - ALLOWED[name]):
            yield f"{name} may not depend on {other}"
    for name in PURE:
        if name not in own:
            yield f"the crate {name} is missing"
        elif chain := chain_to_runtime(name, uses):
            yield f"{name} may not reach {chain[-1]}: {' -> '.join(chain)}"


def chain_to_runtime(start: str, uses: Graph) -> list[str] | None:
    """The shortest chain of dependencies from `start` to one of RUNTIMES."""
    chains = [[start]]
    seen = {start}
    for chain in chains:
        if chain[-1].startswith(RUNTIMES):
            return chain
        for other in sorted(uses[chain[-1]] - seen):
            seen.add(other)
            chains.append([*chain, other])
    return None
