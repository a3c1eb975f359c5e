"""`heddle.am`."""

from __future__ import annotations

import sys
from pathlib import Path

from support import PATIENCE, ClusterTest, wait_for

import heddle
from heddle import am

EXAMPLE = Path(__file__).parent.parent / "examples" / "master.py"


class Masters(ClusterTest):
    def test_the_example_promotes_resizes_and_demotes_in_40_lines(self) -> None:
        text = EXAMPLE.read_text()
        self.assertLessEqual(len(text.splitlines()), 40)
        sizes = [
            "opportunistic, 256",
            "guaranteed, 256",
            "guaranteed, 1024",
            "guaranteed, 512",
            "opportunistic, 512",
        ]
        self.assertEqual(self.output_of(text), "".join(f"{size} MiB\n" for size in sizes))
        self.assertEqual(self.cluster.list(name="changes")[-1].final_status, "SUCCEEDED")

    def test_an_update_reaches_the_node_and_mistakes_are_refused(self) -> None:
        with (
            self.assertRaises(KeyError),
            self.cluster.master("own", files=self.write("input", "data")) as master,
        ):
            too_large = master.request(memory="1t")
            self.assertRaises(heddle.Refused, master.next_event, PATIENCE)
            master.withdraw(too_large)
            ticket = master.request(memory=256, vcores=2, request_id=7)
            granted = master.next_event(PATIENCE)
            assert isinstance(granted, am.Granted)
            container = granted.container
            self.assertEqual((granted.ticket, container.request_id), (ticket, 7))
            master.start(container, ["sh", "-c", "echo $A $(cat input); sleep 600"], env={"A": 1})
            job = self.cluster.job(master.application_id)
            self.assertEqual(wait_for("its output", job.logs), "1 data\n")

            for memory_mb in [768, 384]:
                master.resize(container, memory=memory_mb)
                self.assertIsInstance(master.next_event(PATIENCE), am.Updated)
                self.assertEqual(master.status(container).limit_mb, memory_mb)
            master.resize(container, memory="1t")
            refusal = am.UpdateRefused(container.id, "RESOURCE_OUTSIDE_ALLOWED_RANGE")
            self.assertEqual(master.next_event(PATIENCE), refusal)
            self.assertRaisesRegex(ValueError, "already GUARANTEED", master.promote, container)
            self.assertRaisesRegex(ValueError, "one resize", master.resize, container, memory="1g", vcores=1)
            self.assertRaises(heddle.WaitTimeout, master.next_event, 0)

            master.stop(container)
            completed = master.next_event(PATIENCE)
            assert isinstance(completed, am.Completed)
            self.assertEqual((completed.exit_code, master.containers), (-105, {}))
            raise KeyError("a bug in the master")
        self.assertRegex(job.wait().diagnostics, "KeyError: 'a bug in the master'")
        self.assertRaisesRegex(heddle.HeddleError, "has finished", master.request)

    def test_a_master_in_a_container_finds_its_containers_after_a_crash(self) -> None:
        text = """
            import os
            from heddle import am
            with am.Master.register() as master:
                if not master.containers:
                    master.request()
                    master.start(master.next_event().container, ["sh", "work.sh"])
                    os._exit(1)
                print(len(master.containers), "survived")
                open(os.environ["GO"], "w").close()
                print(master.next_event().exit_code)
        """
        files = [self.write("master.py", text), self.write("work.sh", f"{self.gate('go')}; exit 9")]
        job = self.cluster.submit(
            [sys.executable, "-u", "master.py"],
            name="managed",
            files=files,
            env={"GO": self.folder / "go"},
            max_attempts=2,
            keep_containers=True,
        )
        job.wait(PATIENCE).check()
        self.assertEqual(job.master_logs(), "1 survived\n9\n")
