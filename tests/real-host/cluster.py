"""A cluster of one manager and one node in a guest, set up as the manual says."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from guest import Guest, check, wait_until

HOST = "guest.test"
# `heddle init` takes a loopback address for a trial on one machine, so the loopback device gets another one too.
PREPARE_HOST = f"""
printf '127.0.0.1 localhost\\n192.0.2.1 {HOST} guest\\n' >/etc/hosts
cat >/etc/systemd/system/address.service <<END
[Unit]
Before=network-online.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip address add 192.0.2.1/32 dev lo
[Install]
WantedBy=network-online.target
END
systemctl enable --now address.service
mkdir -p .ssh
ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
cp .ssh/id_ed25519.pub .ssh/authorized_keys
echo "{HOST} $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >.ssh/known_hosts
groupadd analysts
useradd --create-home --groups analysts batch
"""
# What a task's Python program can use. Its one argument is a folder for it and the test.
PRELUDE = """
import mmap, os, sys, time
def touch(mb): return bytearray(b'x') * (mb << 20)
def note(name, text=''):
    with open(f'{sys.argv[1]}/new', 'w') as file: file.write(str(text))
    os.rename(f'{sys.argv[1]}/new', f'{sys.argv[1]}/{name}')
def gate(name):
    while not os.path.exists(f'{sys.argv[1]}/{name}'): time.sleep(0.5)
note('pid', os.getpid())
"""


class Cluster:
    def __init__(self, guest: Guest) -> None:
        self.guest = guest

    def install(self, package: str) -> None:
        """Runs the commands under "Install" in the package's own docs/operations.md, with this host for all others."""
        self.guest.run(PREPARE_HOST)
        self.guest.run(f"dpkg --install {package}")
        manual = self.guest.run("cat /usr/share/doc/heddle/docs/operations.md")
        section = manual.split("\n## Install\n")[1].split("\n## ")[0]
        commands = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
        exports = ""
        for line in re.sub(r"(,?\w+\.example\.org)+", HOST, commands).splitlines():
            if line.startswith("export "):
                exports += line + "\n"
                continue
            if line.startswith("heddle status"):
                self.wait_for_node()
            self.guest.run(exports + line)
            if line.startswith("rsync "):
                self.guest.run(line.replace("/rm1/", "/node/"))

    def configure(self, settings: dict[str, object]) -> None:
        """Follows "A rolling restart" in docs/operations.md."""
        options = " ".join(f"--set {key}={value}" for key, value in settings.items())
        self.guest.run(f"heddle init --dir cluster {options}")
        for folder in ["rm1", "node"]:
            self.guest.run(f"rsync -rp cluster/{folder}/ root@{HOST}:/etc/heddle/")
        self.guest.run("systemctl restart heddle-rm@rm1 heddle-nm")
        self.wait_for_node()

    def attempt(self, arguments: str, token: str = "batch.token") -> tuple[int, str]:
        variables = f"HADOOP_CONF_DIR=/root/cluster/conf HADOOP_TOKEN_FILE_LOCATION=/root/{token}"
        return self.guest.attempt(f"{variables} heddle {arguments}")

    def heddle(self, arguments: str) -> str:
        """Runs a command as the user `batch`."""
        status, output = self.attempt(arguments)
        check(status == 0, f"exit status {status} from: heddle {arguments}\n{output}")
        return output

    def nodes(self) -> list[dict[str, Any]]:
        status, output = self.attempt(
            "status --json 2>/dev/null", token="cluster/admin.token"
        )
        return json.loads(output)["nodes"] if status == 0 else []

    def agent_pid(self) -> int:
        """0 if no agent runs."""
        _, pid = self.guest.attempt("pgrep --oldest --full '^/usr/bin/heddle nm '")
        return int(pid or 0)

    def wait_for_node(self) -> None:
        """Waits until the manager has heard from the agent that runs now."""

        def is_there() -> bool:
            return any(
                node["state"] == "RUNNING" and node["pid"] == self.agent_pid()
                for node in self.nodes()
            )

        wait_until("the agent to register", is_there)

    def enforcement(self) -> str:
        return str(
            json.loads(self.heddle(f"node show {self.nodes()[0]['id']} --json"))[
                "enforcement"
            ]
        )

    def start(self, options: str, program: str) -> Job:
        """Submits a Python program as a job of one task, and waits until it runs."""
        folder = self.guest.run(
            "folder=$(mktemp -d -p /var/tmp); chown batch $folder; echo $folder"
        )
        command = f"python3 -SIc {shlex.quote(PRELUDE + program)} {folder}"
        job = Job(
            self,
            self.heddle(f"run --detach {options} -- {command} 2>/dev/null"),
            folder,
        )
        job.note("pid")
        return job


@dataclass
class Job:
    cluster: Cluster
    id: str
    folder: str

    def note(self, name: str) -> str:
        """Waits for the task's `note(name, text)`, and gives the text."""
        guest = self.cluster.guest
        wait_until(
            f"the task's note {name}",
            lambda: guest.succeeds(f"test -e {self.folder}/{name}"),
        )
        return guest.run(f"cat {self.folder}/{name}")

    def open(self, gate: str) -> None:
        self.cluster.guest.run(f"touch {self.folder}/{gate}")

    def is_alive(self) -> bool:
        return self.cluster.guest.succeeds(f"kill -0 $(<{self.folder}/pid)")

    def cgroup(self) -> str:
        return self.cluster.guest.run(
            f"sed -n s/^0:://p /proc/$(<{self.folder}/pid)/cgroup"
        )

    def kernel(self, file: str) -> str:
        """Reads a file of the task's cgroup."""
        return self.cluster.guest.run(f"cat /sys/fs/cgroup{self.cgroup()}/{file}")

    def counter(self, file: str, name: str) -> int:
        return int(dict(line.split() for line in self.kernel(file).splitlines())[name])

    def change(self, verb: str, options: str = "") -> None:
        self.cluster.heddle(f"task {verb} {self.id} 0 --timeout 5m {options}")

    def end(self) -> tuple[bool, str]:
        """Waits for the end. Says whether the job succeeded, and gives its diagnostics."""
        self.cluster.attempt(f"app wait {self.id}")
        report = json.loads(self.cluster.heddle(f"app show {self.id} --json"))
        return report["final_status"] == "SUCCEEDED", report["diagnostics"]

    def succeeds(self) -> None:
        has_succeeded, diagnostics = self.end()
        check(has_succeeded, f"the job failed: {diagnostics}")

    def fails(self, *phrases: str) -> str:
        has_succeeded, diagnostics = self.end()
        check(not has_succeeded, "the job succeeded")
        check_contains(diagnostics, *phrases)
        return diagnostics

    def finish(self) -> None:
        """Opens the gate `end`, and expects the process that runs now to end the job well."""
        pid = self.note("pid")
        check(self.is_alive(), "the task has died")
        self.open("end")
        self.succeeds()
        check(self.note("pid") == pid, "the task was run again")


def check_contains(text: str, *phrases: str) -> None:
    for phrase in phrases:
        check(phrase in text, f"{phrase!r} is missing from:\n{text}")


def check_equal(found: object, expected: object) -> None:
    check(found == expected, f"found {found!r}, and expected {expected!r}")
