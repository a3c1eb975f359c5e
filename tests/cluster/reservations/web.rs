use serde_json::{Value, json};

use super::*;
use crate::harness::assert_contains;
use crate::rest::Web;

#[test]
fn the_rest_routes_take_json_and_xml_at_a_follower() {
    let cluster = planned().managers(3).start();
    let web = Web::of(&cluster);
    let id = web.send("POST", "/reservation/new-reservation", "").json(200)["reservation-id"].take();
    let id = id.as_str().unwrap();
    let arrival = wall_clock();
    let deadline = arrival + 7_200_000;
    let submission = |interpreter: Value| {
        json!({ "queue": PLAN, "reservation-id": id, "reservation-definition": {
            "arrival": arrival, "deadline": deadline.to_string(), "reservation-name": "<a&b>",
            "reservation-requests": { "reservation-request-interpreter": interpreter, "reservation-request": [
                { "capability": { "memory": 1024, "vCores": 1 }, "num-containers": 4, "min-concurrency": 2, "duration": 3_000_000 },
                { "capability": { "memory": 2048, "vCores": 1 }, "num-containers": 1, "duration": 60_000 },
            ] },
        } })
    };
    assert_contains(
        web.send("POST", "/reservation/submit", submission(json!(4))).expect(400),
        &["R_ORDER_NO_GAP"],
    );
    assert_contains(
        web.send("POST", "/reservation/submit", json!({ "queue": PLAN })).expect(400),
        &["reservation-id"],
    );
    web.send("POST", "/reservation/submit", submission(json!(2))).expect(202);

    let list = "/reservation/list?queue=dedicated";
    let entry = &web.get(&format!("{list}&include-resource-allocations=true"))["reservations"][0];
    let requests = &entry["reservation-definition"]["reservation-requests"];
    assert_eq!(
        (&entry["reservation-id"], &requests["reservation-request-interpreter"]),
        (&json!(id), &json!(2))
    );
    assert_eq!([0, 1].map(|index| &entry["resource-allocations"][index]["resource"]["memory"]), [4096, 2048]);
    assert_contains(web.in_xml().fetch(list).expect(200), &["<reservationListInfo>", "&lt;a&amp;b"]);
    assert_eq!(web.get(&format!("{list}&end-time=5")), json!({}));

    let application = web.submit(&cluster.gate("never"), json!({ "queue": PLAN, "reservation-id": id }));
    web.wait_for(&format!("/apps/{application}"), "/app/runningContainers", 1);
    assert_eq!(cluster.queue_use(id).memory_mb, 256);

    let update = format!(
        "<reservation-update-context><reservation-id>{id}</reservation-id><reservation-definition>\
         <arrival>{arrival}</arrival><deadline>{deadline}</deadline><reservation-requests><reservation-request>\
         <capability><memory>1024</memory><vCores>1</vCores></capability><num-containers>6</num-containers>\
         <duration>3000000</duration></reservation-request></reservation-requests></reservation-definition>\
         </reservation-update-context>"
    );
    web.send("POST", "/reservation/update", update).expect(200);
    assert_eq!(guarantee(&cluster, id), Some(6144));
    web.send("POST", "/reservation/delete", json!({ "reservation-id": id })).expect(200);
    assert_contains(
        web.send("POST", "/reservation/delete", json!({ "reservation-id": id })).expect(400),
        &["is unknown"],
    );
}
