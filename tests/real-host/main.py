"""Runs Heddle's Debian package in Debian guests with systemd and cgroup v2."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import limits
import services
from cluster import Cluster
from guest import Failure, Guest, Silence

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = ROOT / "target" / "real-host"
LAST_RELEASE = "165a9d9"

Case = Callable[[Cluster], None]
# These share one guest, in this order.
SHARED: list[Case] = [
    services.users,
    limits.memory,
    limits.cpu,
    limits.processes,
    limits.resize,
    limits.decrease,
    limits.pause,
    limits.elastic,
    services.failed_look_up,
    services.shell,
    services.restarts,
    services.boot,
    services.power_cut,
    services.removal,
]
CASES = {case.__name__: case for case in [*SHARED, services.upgrade]}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:15} {case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(
        prog="tests/real-host/run",
        description=__doc__,
        epilog=f"cases:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help="the cases to run [default: all]"
    )
    parser.add_argument(
        "--debian",
        default="bookworm,sid",
        help="the releases to boot [default: %(default)s]",
    )
    parser.add_argument(
        "--from",
        dest="programs",
        metavar="DIR",
        help="package these programs, and build none",
    )
    parser.add_argument(
        "--last-from", metavar="DIR", help="the same for the last release's programs"
    )
    arguments = parser.parse_args()
    for name in arguments.cases:
        if name not in CASES:
            parser.error(f"there is no case {name}; --help lists them")
    return arguments


def build_package(source: Path, programs: str | None, package: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        command = [str(source / "packaging" / "build"), "--level", "1", "--out", out]
        subprocess.run(
            command + (["--from", programs] if programs else []),
            check=True,
            stdout=subprocess.DEVNULL,
        )
        shutil.move(next(Path(out).glob("*.deb")), package)


def last_package(programs: str | None) -> Path:
    package = CACHE / f"{LAST_RELEASE}.deb"
    if not package.exists():
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.run(
                ["git", "-C", str(ROOT), "archive", LAST_RELEASE],
                check=True,
                capture_output=True,
            )
            subprocess.run(["tar", "-xC", source], input=archive.stdout, check=True)
            build_package(Path(source), programs, package)
    return package


def run_in_one_guest(guest: Guest, package: str, cases: list[Case]) -> bool:
    """Stops at the first failure, since that may leave the guest in any state."""
    cluster = Cluster(guest)

    def install(cluster: Cluster) -> None:
        guest.power_on()
        print(
            guest.run("systemctl --version | head -n 1; uname -sr").replace(
                "\n", " on "
            )
        )
        cluster.install(package)
        cluster.configure(limits.SETTINGS)

    try:
        for case in [install, *cases]:
            began = time.monotonic()
            try:
                case(cluster)
            except Failure as failure:
                print(f"FAILED  {case.__name__}: {failure}")
                if not isinstance(failure, Silence):
                    print(guest.attempt("journalctl -n 60 -u 'heddle*'")[1])
                return False
            print(f"ok      {case.__name__} ({time.monotonic() - began:.0f} s)")
        return True
    finally:
        guest.cut_power()


def main() -> int:
    arguments = parse_arguments()
    chosen = [
        case
        for name, case in CASES.items()
        if name in arguments.cases or not arguments.cases
    ]
    shared = [case for case in chosen if case in SHARED]
    CACHE.mkdir(parents=True, exist_ok=True)
    passes = []
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder)
        build_package(
            ROOT, arguments.programs, files / os.path.basename(services.PACKAGE)
        )
        plans = [(services.PACKAGE, shared)] if shared else []
        if services.upgrade in chosen:
            shutil.copy(
                last_package(arguments.last_from),
                files / os.path.basename(services.LAST_PACKAGE),
            )
            plans.append((services.LAST_PACKAGE, [services.upgrade]))
        for release in arguments.debian.split(","):
            image = CACHE / release
            subprocess.run([str(HERE / "build-image"), release, str(image)], check=True)
            for package, cases in plans:
                passes.append(
                    run_in_one_guest(
                        Guest(image, files, image / "last-run"), package, cases
                    )
                )
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
