"""`Executor`."""

from __future__ import annotations

import concurrent.futures
import os
import signal
import sys
import threading
import traceback
from typing import Any

from support import BARE_PYTHON, PATIENCE, ClusterTest, read_line, wait_for

import heddle


class Executors(ClusterTest):
    def executor(self, **options: Any) -> heddle.Executor:
        options.setdefault("python", BARE_PYTHON)
        executor = heddle.Executor(self.cluster, **options)
        self.addCleanup(executor.shutdown, cancel_futures=True)
        return executor

    def test_a_map_is_one_job_whose_values_come_in_order_as_they_are_ready(self) -> None:
        gates = ["true", self.gate("go"), "true", "true"]
        with self.executor() as executor:
            values = executor.map(lambda gate, n: os.system(gate) + n * n, gates, range(9))
            self.assertEqual(next(values), 0)
            self.write("go")
            self.assertEqual(list(values), [1, 4, 9])
            tasks = executor.map(lambda _: os.environ["HEDDLE_TASK_INDEX"], range(5), chunksize=2)
            self.assertEqual("".join(tasks), "00112")
            self.assertEqual(list(executor.map(abs, [])), [])
        self.assertEqual([job.report().succeeded for job in executor.jobs], [True, True])
        with self.assertRaisesRegex(RuntimeError, "after shutdown"):
            executor.submit(abs, 1)

    def test_a_programs_own_functions_classes_and_modules_reach_nodes_without_heddle(self) -> None:
        self.write("helpers/deep/maths.py", "def double(x): return 2 * x")
        self.write("elsewhere/extra.py", "ONE = 1")
        text = f"""
            import dataclasses, importlib.util, os, shutil, sys
            sys.path.append("elsewhere")
            import extra, heddle
            from helpers.deep import maths

            UNIT = "m"

            @dataclasses.dataclass
            class Length:
                value: int
                def __str__(self): return f"{{self.value}}{{UNIT}}"

            class Odd(Exception): pass

            def work(length):
                assert importlib.util.find_spec("heddle") is None
                os.chdir("/")
                if length.value % 2: raise Odd(length)
                return Length(maths.double(length.value) + extra.ONE)

            with heddle.Executor(python={BARE_PYTHON!r}) as executor:
                even, odd = [executor.submit(work, length=Length(n)) for n in (4, 3)]
            UNIT = "km"
            print(even.result(), even.result() == Length(9), type(odd.exception()) is Odd)
        """
        self.assertEqual(self.output_of(text), "9km True True\n")

    def test_an_exception_follows_the_values_before_it_and_has_its_traceback(self) -> None:
        def invert(n: int) -> float:
            return 1 / n

        executor = self.executor()
        values = executor.map(invert, [1, 2, 4, 0, 5], chunksize=2)
        self.assertEqual([next(values) for _ in range(3)], [1, 0.5, 0.25])
        try:
            next(values)
        except ZeroDivisionError:
            self.assertRegex(
                traceback.format_exc(),
                r"in task 1 of application_(.|\n)*test_executor.py., line \d+, in invert\n +return 1 / n",
            )
        else:
            self.fail("no exception")
        self.assertIn("task 1 failed", executor.jobs[0].wait().diagnostics + executor.jobs[0].master_logs())

    def test_a_call_that_gives_no_value_says_why(self) -> None:
        class Awkward(Exception):
            def __init__(self, first: int, second: int) -> None:
                super().__init__("awkward")

        def raise_awkward() -> None:
            raise Awkward(1, 2)

        def hoard() -> None:
            kept = b"x" * (600 << 20)
            threading.Event().wait(len(kept))

        executor = self.executor()
        cases: list[tuple[concurrent.futures.Future[Any], type[BaseException], str]] = [
            (executor.submit(hoard), heddle.OutOfMemory, r"task \d of .* exceeded its memory limit \(256m\)"),
            (executor.submit(raise_awkward), heddle.TaskFailed, "cannot be pickled: .*Awkward: awkward"),
            (
                executor.submit(lambda: os.kill(os.getpid(), signal.SIGKILL)),
                heddle.TaskFailed,
                "137 .SIGKILL",
            ),
            (executor.submit(os._exit, 0), heddle.TaskFailed, "left no value"),
            (executor.submit(sys.exit, 3), SystemExit, "3"),
            (executor.submit(lambda: threading.Lock()), TypeError, "cannot pickle"),
            (self.executor(time_limit=0.2).submit(signal.pause), heddle.TaskFailed, "time limit"),
            (self.executor(queue="absent").submit(abs, 1), heddle.Refused, "absent"),
            (
                self.executor(memory="4g", vcores=8, label="absent").submit(abs, 1),
                heddle.HeddleError,
                "absent",
            ),
        ]
        for future, kind, words in cases:
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                future.result(PATIENCE)

    def test_another_python_on_the_node_is_named(self) -> None:
        # This is the real interpreter, which claims another version.
        self.write("old/sitecustomize.py", "import sys; sys.version_info = (3, 2, 0)")
        other = self.executor(env={"PYTHONPATH": self.folder / "old"}).submit(abs, 1)
        absent = self.executor(python="/no/python").submit(abs, 1)
        with self.assertRaisesRegex(heddle.PythonMismatch, r"needs Python 3\.\d+, .* is Python 3\.2\. "):
            other.result(PATIENCE)
        with self.assertRaisesRegex(heddle.PythonMismatch, "none of these programs: /no/python"):
            absent.result(PATIENCE)

    def test_retries_hide_an_exception_and_files_go_both_ways(self) -> None:
        def copy_at_second_try(marker: str) -> str:
            if not os.path.exists(marker):
                os.mkdir(marker)
                raise OSError("first try")
            os.system("cp input copy")
            return "done"

        with self.executor(retries=1, files=self.write("input", "data")) as executor:
            self.assertEqual(executor.submit(copy_at_second_try, str(self.folder / "tried")).result(), "done")
        self.assertEqual((executor.jobs[0].results(self.folder / "out")[0] / "copy").read_text(), "data")

    def test_cancelling_kills_a_task_and_spares_the_others(self) -> None:
        pid_file = self.folder / "pid"
        with self.executor() as executor:
            doomed = executor.submit(os.system, f"echo $$ >{pid_file}; sleep 600")
            spared = executor.submit(os.system, self.gate("go"))
            pid = wait_for("the task", lambda: pid_file.exists() and pid_file.read_text().strip())
            self.assertTrue(doomed.cancel())
            wait_for("the task's end", lambda: not os.path.exists(f"/proc/{pid}"))
            self.write("go")
            self.assertEqual(len(list(concurrent.futures.as_completed([doomed, spared], PATIENCE))), 2)
        self.assertEqual((doomed.cancelled(), spared.result()), (True, 0))

    def test_a_timeout_or_a_shutdown_kills_the_job(self) -> None:
        executor = self.executor()
        with self.assertRaises(concurrent.futures.TimeoutError):
            list(executor.map(os.system, ["sleep 600"] * 3, timeout=0.2))
        self.assertEqual(executor.jobs[0].wait(PATIENCE).state, "KILLED")
        future = executor.submit(os.system, "sleep 600")
        wait_for("the second job", lambda: executor.jobs[1:])
        executor.shutdown(cancel_futures=True)
        self.assertEqual((future.cancelled(), executor.jobs[1].report().state), (True, "KILLED"))

    def test_a_job_that_someone_kills_fails_its_futures(self) -> None:
        executor = self.executor()
        values = executor.map(os.system, ["true", "sleep 600"])
        self.assertEqual(next(values), 0)
        executor.jobs[0].kill("by an admin")
        with self.assertRaisesRegex(heddle.TaskFailed, "did not finish(.|\n)*by an admin"):
            next(values)

    def test_ctrl_c_kills_the_job_wherever_the_program_waits(self) -> None:
        for waiting in ["list(values)", "executor.shutdown()"]:
            text = f"""
                import heddle, os
                executor = heddle.Executor()
                values = executor.map(os.system, ["sleep 600"] * 2)
                print(executor.jobs[0].id)
                {waiting}
            """
            with self.subTest(waiting), self.script(text) as process:
                job = self.cluster.job(read_line(process))
                self.interrupt(process)
                self.assertEqual(job.report().state, "KILLED")

    def test_a_program_that_ends_waits_for_its_calls(self) -> None:
        text = """
            import heddle
            heddle.Executor().submit(abs, -5).add_done_callback(lambda future: print(future.result()))
        """
        self.assertEqual(self.output_of(text), "5\n")
