"""A master that promotes, grows, shrinks and demotes a running container.

Start a cluster with `heddle up`, and then run: python master.py
"""

import heddle
from heddle import am

with heddle.Cluster().master("changes") as master:
    master.request(memory="256m", opportunistic=True)
    changes = [
        master.promote,
        lambda container: master.resize(container, memory="1g"),
        lambda container: master.resize(container, memory="512m"),
        master.demote,
    ]
    for event in master.events():
        if isinstance(event, am.Granted):
            master.start(event.container, ["sleep", "600"])
        if isinstance(event, (am.Granted, am.Updated)):
            container = event.container
            kind = "opportunistic" if container.opportunistic else "guaranteed"
            print(f"{kind}, {container.memory_mb} MiB")
            if changes:
                changes.pop(0)(container)
            else:
                master.finish("SUCCEEDED", "made every change")
        elif isinstance(event, am.UpdateRefused):
            master.finish("FAILED", f"a change was refused: {event.reason}")
        elif isinstance(event, am.Completed):
            master.finish("FAILED", f"the container ended early: {event.diagnostics}")
