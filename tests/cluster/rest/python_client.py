"""Drives a cluster through yarn-api-client, and prints the id of the application that it killed.

usage: python_client.py MANAGER_URL
"""

import sys
import time

from yarn_api_client import NodeManager, ResourceManager
from yarn_api_client.errors import APIError


def expect(actual, expected):
    assert actual == expected, f"expected {expected!r}, got {actual!r}"


def wait_until(holds):
    """The test that runs this script has the deadline."""
    while not holds():
        time.sleep(0.05)


def listed(rm, **filters):
    apps = rm.cluster_applications(**filters).data["apps"]
    return [app["id"] for app in apps.get("app", [])]


def submit(rm):
    app_id = rm.cluster_new_application().data["application-id"]
    rm.cluster_submit_application(
        {
            "application-id": app_id,
            "application-name": "from Python",
            "application-tags": {"tag": ["python"]},
            "resource": {"memory": 512, "vCores": 1},
            "am-container-spec": {"commands": {"command": "sleep 600"}},
        }
    )
    return app_id


def check_scheduler(rm):
    queue = rm.cluster_scheduler_queue("etl")
    expect((queue["capacity"], queue["resourcesUsed"]["memory"]), (75, 512))
    partition = rm.cluster_queue_partition(queue, "")
    expect(rm.cluster_scheduler_queue_availability(partition, 10), False)
    expect(rm.cluster_metrics().data["clusterMetrics"]["allocatedMB"], 512)


def check_nodes(rm, app_id):
    (node,) = rm.cluster_nodes(states=["RUNNING"]).data["nodes"]["node"]
    expect(rm.cluster_node(node["id"]).data["node"]["usedMemoryMB"], 512)
    nm = NodeManager(node["nodeHTTPAddress"])
    expect(nm.node_information().data["nodeInfo"]["id"], node["id"])
    wait_until(lambda: nm.node_containers().data["containers"])
    (container_id,) = nm.node_application(app_id).data["app"]["containerids"]
    container = nm.node_container(container_id).data["container"]
    expect(container["totalMemoryNeededMB"], 512)


def main(url):
    # With no address, the client finds a manager through YARN_CONF_DIR.
    info = ResourceManager().cluster_information().data["clusterInfo"]
    expect(info["haState"], "ACTIVE")

    rm = ResourceManager([url])
    expect(listed(rm), [])
    app_id = submit(rm)
    wait_until(lambda: rm.cluster_application(app_id).data["app"]["allocatedMB"] > 0)
    expect(listed(rm, states=["ACCEPTED"], application_tags=["python"]), [app_id])
    expect(rm.cluster_change_application_priority(app_id, 5).data["priority"], 5)
    rm.cluster_change_application_queue(app_id, "etl")
    check_scheduler(rm)
    check_nodes(rm, app_id)

    rm.cluster_application_kill(app_id)
    wait_until(lambda: rm.cluster_application_state(app_id).data["state"] == "KILLED")
    expect(listed(rm, final_status="KILLED"), [app_id])
    try:
        rm.cluster_application("application_1_0001")
    except APIError as error:
        expect("NotFoundException" in str(error), True)
    else:
        sys.exit("an unknown application was found")
    print(app_id)


if __name__ == "__main__":
    main(*sys.argv[1:])
