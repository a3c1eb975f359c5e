"""A secure cluster of three managers, through faults."""

from __future__ import annotations

import os
import pickle
import signal
from unittest import mock

from support import BARE_PYTHON, PATIENCE, ClusterTest, LocalCluster, wait_for

import heddle
from heddle import am


class Secure(ClusterTest):
    def start_cluster(self) -> LocalCluster:
        local = LocalCluster("--secure", "--rms=3", "--nodes=2")
        self.addCleanup(local.remove)
        variables = mock.patch.dict(os.environ, local.variables)
        variables.start()
        self.addCleanup(variables.stop)
        return local

    def test_jobs_calls_and_masters_outlive_the_leader_and_only_their_owners_see_them(self) -> None:
        job = self.cluster.run(["sh", "-c", f"echo before; {self.gate('go')}; echo after | tee result"])
        with (
            heddle.Executor(self.cluster, python=BARE_PYTHON) as executor,
            self.cluster.master("own") as master,
        ):
            gates = ["true", self.gate("go"), self.gate("go")]
            values = executor.map(lambda gate, n: os.system(gate) + n, gates, range(3), timeout=PATIENCE)
            self.assertEqual(next(values), 0)
            wait_for("the job's first line", job.logs)

            managers = self.local.json("status")["managers"]
            os.kill(next(it["pid"] for it in managers if it["role"] == "leader"), signal.SIGKILL)
            master.request()
            self.assertIsInstance(master.next_event(PATIENCE), am.Granted)
            self.write("go")
            self.assertEqual(list(values), [1, 2])
        job.wait(PATIENCE).check()
        self.assertEqual(job.logs(task=0), "before\nafter\n")
        self.assertEqual((job.results(self.folder)[0] / "result").read_text(), "after\n")

        token = str(self.folder / "eve.token")
        self.local.output("token", "create", "--user", "eve", "--out", token)
        with mock.patch.dict(os.environ, HADOOP_TOKEN_FILE_LOCATION=token):
            as_eve = pickle.loads(pickle.dumps(job))
        self.assertRaises(heddle.AccessDenied, as_eve.logs)
        self.assertRaises(heddle.AccessDenied, as_eve.results, self.folder / "taken")
        with mock.patch.dict(os.environ, HADOOP_TOKEN_FILE_LOCATION=""):
            self.assertRaises(heddle.AccessDenied, heddle.Cluster().run, ["true"])

        self.local.output("down", "--dir", str(self.local.dir))
        self.assertRaises(heddle.Unavailable, job.report)
        with self.assertLogs("heddle"), self.assertRaisesRegex(heddle.WaitTimeout, "manager"):
            job.wait(timeout=0.1)
