"""A skein application of two containers. Each doubles the number in a shipped file, and stores the result."""

import sys
import time

import skein

TASK = f"""{sys.executable} -c "import os, skein
store = skein.ApplicationClient.from_current().kv
store[os.environ['SKEIN_CONTAINER_ID']] = b'%d' % (2 * int(open('number').read()))"
"""


def main(java_home: str) -> None:
    size = skein.Resources(memory=512, vcores=1)
    services = {
        "double": skein.Service(
            resources=size, instances=2, files={"number": "number"}, script=TASK
        ),
        # Without it the application would end, and take its store with it.
        "hold": skein.Service(resources=size, script="sleep 200"),
    }
    master = skein.Master(resources=size, env={"JAVA_HOME": java_home})
    with skein.Client() as client:
        app = client.submit_and_connect(
            skein.ApplicationSpec(master=master, services=services)
        )
        try:
            results = [app.kv.wait(f"double_{index}") for index in range(2)]
        finally:
            app.shutdown()
        while (report := client.application_report(app.id)).state == "RUNNING":
            time.sleep(0.2)
    if results != [b"42", b"42"] or report.final_status != "SUCCEEDED":
        sys.exit(f"FAIL: {results}, {report.final_status}")
    print("PASS: skein")


if __name__ == "__main__":
    main(sys.argv[1])
