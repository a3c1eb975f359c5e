"""`Cluster` and `Job`."""

from __future__ import annotations

import pickle
from datetime import datetime, timedelta, timezone
from typing import Any

from support import PATIENCE, ClusterTest, read_line, wait_for

import heddle


class Jobs(ClusterTest):
    def test_a_job_runs_and_its_logs_and_results_come_back(self) -> None:
        script = 'echo "$HEDDLE_TASK_INDEX $A"; printf "oops\\377" >&2; mkdir out; cp input out/copy'
        job = self.cluster.run(
            ["sh", "-c", script],
            tasks=3,
            memory="256m",
            env={"A": "é $x"},
            files=[self.write("input", "data")],
        )
        report = job.wait()
        self.assertIs(report.succeeded, True)
        self.assertEqual((report.check().id, report.state), (job.id, "FINISHED"))
        self.assertEqual(job.logs(task=1), "1 é $x\n")
        self.assertEqual(job.logs(), "0 é $x\n1 é $x\n2 é $x\n")
        self.assertEqual(job.logs(0, "stderr"), "oops\ufffd")
        with self.assertRaisesRegex(heddle.NotFound, "no task 3"):
            job.logs(task=3)
        self.assertEqual(job.results(self.folder / "one", tasks=[2]), {2: self.folder / "one" / "2"})
        results = pickle.loads(pickle.dumps(job)).results(self.folder / "all")
        self.assertEqual([(results[task] / "out" / "copy").read_text() for task in range(3)], ["data"] * 3)

    def test_a_failure_is_a_report_and_the_logs_are_the_last_runs(self) -> None:
        script = f"echo x >>{self.folder}/runs; wc -l <{self.folder}/runs; exit 7"
        job = self.cluster.run(["sh", "-c", script], retries=1)
        self.assertIs(job.wait().succeeded, False)
        self.assertEqual(job.logs(task=0), "2\n")
        with self.assertRaisesRegex(heddle.JobFailed, "exit code 7"):
            job.wait(timeout=0).check()

    def test_a_sweep_waits_for_another_job(self) -> None:
        first = self.cluster.run(["sh", "-c", self.gate("go")], time_limit=timedelta(hours=1))
        second = self.cluster.run(
            ["printenv", "HEDDLE_TASK_INPUT"],
            each_line=self.write("lines", "a\nb\nc\n"),
            indexes=[0, 2],
            max_parallel=1,
            after=first,
            start=datetime.now(timezone.utc),
        )
        self.assertIn(first.id, " ".join(second.why()))
        self.write("go")
        second.wait().check()
        self.assertEqual(second.logs(), "a\nc\n")

    def test_a_schedule_is_a_job_whose_runs_have_its_id_as_a_tag(self) -> None:
        schedule = self.cluster.run(["echo", "run"], every=timedelta(days=1))
        run = self.cluster.job(wait_for("a run", lambda: self.cluster.list(tag=schedule.id))[0].id)
        self.assertEqual((run.wait().succeeded, run.logs(), schedule.kill().state), (True, "run\n", "KILLED"))

    def test_a_timeout_leaves_the_job_to_be_listed_and_killed(self) -> None:
        name = f"listed {self.folder.name}"
        job = self.cluster.run(["sh", "-c", "echo started; sleep 600"], name=name)
        wait_for("the output of a running task", lambda: job.logs(task=0))
        with self.assertRaisesRegex(TimeoutError, f"{job.id} after 0.1 s.*RUNNING"):
            job.wait(timeout=0.1)
        listed = self.cluster.list(state="running", queue="default", name=name, since=timedelta(hours=1))
        self.assertEqual([it.id for it in listed], [job.id])
        self.assertEqual([it.id for it in self.cluster.list(limit=1)], [job.id])
        report = self.cluster.job(job.id).kill("enough")
        self.assertEqual((report.state, report.succeeded), ("KILLED", False))
        self.assertIn("enough", job.wait().diagnostics)
        self.assertEqual(self.cluster.list(state="running", name=name), [])
        self.assertEqual(self.cluster.kill(job.id).state, "KILLED")

    def test_errors_are_the_commands(self) -> None:
        cases: list[tuple[dict[str, Any], list[str], type[Exception]]] = [
            ({"memory": "lots"}, ["--memory=lots"], heddle.InvalidArgument),
            ({"tasks": 0}, ["--tasks=0"], heddle.InvalidArgument),
            ({"gang": True, "opportunistic": True}, ["--gang", "--opportunistic"], heddle.InvalidArgument),
            ({"files": "/no/such/file"}, ["--file=/no/such/file"], heddle.InvalidArgument),
            ({"memory": "1t"}, ["--memory=1t"], heddle.Refused),
        ]
        for options, flags, kind in cases:
            with self.subTest(flags), self.assertRaises(kind) as raised:
                self.cluster.run(["true"], **options)
            printed = self.local.command("run", "--detach", *flags, "--", "true").stderr
            self.assertEqual(f"error: {raised.exception}", printed.split("\n\n")[0].rstrip())
        with self.assertRaisesRegex(heddle.Refused, "absent"):
            self.cluster.run(["true"], queue="absent")
        with self.assertRaises(heddle.NotFound):
            self.cluster.job("application_1_0001")
        with self.assertRaises(ValueError):
            self.cluster.job("nonsense")

    def test_pythons_own_mistakes_are_named(self) -> None:
        cases: list[tuple[Any, dict[str, Any], type[Exception], str]] = [
            ("echo hello", {}, TypeError, "list of words"),
            ([], {}, heddle.InvalidArgument, "empty"),
            (["a\0b"], {}, heddle.InvalidArgument, "null"),
            (["true"], {"file": "x"}, TypeError, "did you mean 'files'"),
            (["true"], {"gang": "no"}, TypeError, "gang: expected True or False"),
            (["true"], {"tasks": [1]}, TypeError, "tasks: .*list"),
            (["true"], {"env": {"A=B": "c"}}, heddle.InvalidArgument, "name"),
        ]
        for command, options, kind, words in cases:
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                self.cluster.run(command, **options)

    def test_a_job_that_can_never_run_is_explained_while_it_is_waited_for(self) -> None:
        with (
            self.cluster.run(["true"], gang=True, tasks=100, memory="1g") as job,
            self.assertLogs("heddle") as logs,
        ):
            while not logs.output:
                self.assertRaises(heddle.WaitTimeout, job.wait, 2.5)
            self.assertIn(job.why()[0], logs.output[0])
            job.kill()


class Processes(ClusterTest):
    def test_ctrl_c_ends_a_wait_and_only_a_with_block_kills_the_job(self) -> None:
        text = """
            import heddle
            cluster = heddle.Cluster()
            left = cluster.run(["sleep", 600])
            with cluster.run(["sleep", 600]) as killed:
                print(left.id, killed.id)
                left.wait()
        """
        with self.script(text) as process:
            left, killed = map(self.cluster.job, read_line(process).split())
            self.interrupt(process)
        self.assertEqual((left.report().ended, killed.report().state), (False, "KILLED"))
        left.kill()

    def test_threads_and_signal_handlers_run_during_a_call_of_the_extension(self) -> None:
        # Only the other thread sends the signal, and only the handler's calls end the wait.
        text = """
            import heddle, os, signal, sys, threading, time
            cluster = heddle.Cluster()

            def signal_once_waiting():
                while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "next_event":
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGUSR1)

            with cluster.master("waits") as master:
                signal.signal(signal.SIGUSR1, lambda *_: (cluster.list(), master.request()))
                threading.Thread(target=signal_once_waiting).start()
                print(type(master.next_event()).__name__, master.application_id)
                master.next_event()
        """
        with self.script(text) as process:
            event, id = read_line(process).split()
            self.interrupt(process)
        self.assertEqual((event, self.cluster.job(id).wait().final_status), ("Granted", "KILLED"))

    def test_a_forked_child_gets_its_own_connections_and_leaves_its_parents_alone(self) -> None:
        text = f"""
            import heddle, os, sys
            cluster = heddle.Cluster()
            job = cluster.run(["true"])
            executor = heddle.Executor(cluster)
            future = executor.submit(os.system, {self.gate("go")!r})
            # The executor's thread is then waiting in the extension.
            executor.submit(abs, 0).result()
            with cluster.master("parent") as master:
                if os.fork() == 0:
                    try:
                        master.request()
                    except heddle.HeddleError as error:
                        print(job.wait().succeeded, executor.submit(abs, -1).result(), "forked" in str(error))
                    sys.exit()
                print(os.wait()[1])
                master.request()
                print(type(master.next_event({PATIENCE})).__name__)
            open("go", "w").close()
            print(future.result(), job.wait().succeeded)
        """
        self.assertEqual(self.output_of(text), "True 1 True\n0\nGranted\n0 True\n")
