"""A Debian guest under qemu's software emulation. It has no network device, and takes orders on a serial port."""

from __future__ import annotations

import base64
import os
import select
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

MEMORY_MB = 1536
# Software emulation on a busy machine is slow.
PATIENCE_SECONDS = 300


class Failure(Exception):
    pass


class Silence(Failure):
    """The guest has stopped taking orders."""


def check(holds: object, what: str) -> None:
    if not holds:
        raise Failure(what)


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        check(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(1)


class Guest:
    """`image` is a folder that build-image made, which stays as it is. The guest sees `files` in /mnt."""

    def __init__(self, image: Path, files: Path, work: Path) -> None:
        self.image = image
        self.work = work
        self.qemu: subprocess.Popen[bytes] | None = None
        self.received = b""
        work.mkdir(parents=True, exist_ok=True)
        overlay = [
            "qemu-img",
            "create",
            "-q",
            "-f",
            "qcow2",
            "-F",
            "raw",
            "-b",
            image / "disk.img",
            work / "disk",
        ]
        subprocess.run([str(word) for word in overlay], check=True)
        (work / "files").unlink(missing_ok=True)
        make_disk = ["mke2fs", "-q", "-t", "ext2", "-d", files, work / "files", "1G"]
        subprocess.run(
            [str(word) for word in make_disk], check=True, stdout=subprocess.DEVNULL
        )

    def power_on(self) -> None:
        options = {
            "-accel": "tcg",
            "-smp": "1",
            "-m": str(MEMORY_MB),
            "-nic": "none",
            "-display": "none",
            "-kernel": str(self.image / "kernel"),
            "-initrd": str(self.image / "initrd"),
            "-append": "root=/dev/vda rw console=ttyS0 quiet mitigations=off",
            "-device": "virtio-rng-pci",
        }
        command = ["qemu-system-x86_64", "-nodefaults", "-no-reboot"]
        for option, value in options.items():
            command += [option, value]
        command += [
            "-drive",
            f"file={self.work}/disk,format=qcow2,if=virtio,cache=unsafe",
        ]
        command += [
            "-drive",
            f"file={self.work}/files,format=raw,if=virtio,readonly=on",
        ]
        command += ["-serial", f"file:{self.work}/console.log", "-serial", "stdio"]
        # qemu dies with this process, however that ends.
        command = ["setpriv", "--pdeathsig", "KILL", *command]
        self.qemu = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.received = b""
        while not self.read_line().endswith("ready"):
            pass
        self.run("mount -o ro /dev/vdb /mnt")

    def cut_power(self) -> None:
        if self.qemu:
            self.qemu.kill()
            self.qemu.communicate()
            self.qemu = None

    def reboot(self) -> None:
        assert self.qemu
        self.run(
            "systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot"
        )
        self.qemu.communicate(timeout=PATIENCE_SECONDS)
        self.power_on()

    def read_line(self) -> str:
        assert self.qemu and self.qemu.stdout
        while b"\n" not in self.received:
            readable, _, _ = select.select([self.qemu.stdout], [], [], PATIENCE_SECONDS)
            more = os.read(self.qemu.stdout.fileno(), 65536) if readable else b""
            if not more:
                raise Silence(f"the guest does not answer; see {self.work}/console.log")
            self.received += more
        line, _, self.received = self.received.partition(b"\n")
        return line.decode(errors="replace").strip()

    def attempt(self, script: str) -> tuple[int, str]:
        """Runs a script as root in /root. Gives its exit status, and its standard output and error together."""
        assert self.qemu and self.qemu.stdin
        encoded = base64.b64encode(f"cd /root\n{script}".encode()).decode()
        order = f'bash -ec "$(base64 -d <<<{encoded})" </dev/null >/run/output 2>&1; '
        order += 'echo "answer:$?:$(base64 -w0 /run/output)"\n'
        self.qemu.stdin.write(order.encode())
        line = ""
        while not line.startswith("answer:"):
            line = self.read_line()
        _, status, output = line.split(":")
        return int(status), base64.b64decode(output).decode(errors="replace").strip()

    def run(self, script: str) -> str:
        status, output = self.attempt(script)
        check(status == 0, f"exit status {status} from: {script}\n{output}")
        return output

    def succeeds(self, script: str) -> bool:
        return self.attempt(script)[0] == 0
