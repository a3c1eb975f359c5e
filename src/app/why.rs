//! `heddle app why`: the limits that hold an application's asks back.

use anyhow::{Context, Result};
use client::Cluster;
use model::api::Explanation;
use model::records::{ApplicationId, ApplicationState};
use serde_json::Value;

use crate::output::{self, Format};

pub(super) async fn run(cluster: &Cluster, id: ApplicationId, format: Format) -> Result<()> {
    let reply: Value = cluster.get(&format!("/api/v1/apps/{id}/why")).await?;
    // `--json` passes the reply on as it is, with any field that a later release has added.
    if format.json {
        return output::print_json(&reply);
    }
    output::print(in_words(&serde_json::from_value(reply).context("the reply is not what Heddle sends")?))
}

fn in_words(Explanation { id, state, waits }: &Explanation) -> String {
    if !waits.is_empty() {
        let reasons: String = waits.iter().map(|wait| format!("\n  - {}", wait.text)).collect();
        return format!("{id} is {state} and waits:{reasons}");
    }
    match state {
        ApplicationState::Accepted => {
            format!("{id} is {state}. No limit holds it back: it waits for its master to start and register.")
        }
        _ if state.has_ended() => format!("{id} has ended as {state}; `heddle app show {id}` says how."),
        _ => format!("{id} is {state}, and has everything that it has asked for."),
    }
}

#[cfg(test)]
mod tests {
    use model::records::Resources;
    use model::wait::Limit;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_limit_of_a_later_release_still_shows_its_text() {
        let read = |limit| {
            let wait = json!({
                "text": "One.", "limit": limit, "size": Resources::new(1024, 1), "count": 1, "is_master": false,
                "queue": "root.a", "partition": "", "holders": [],
            });
            let reply = json!({"id": "application_1_0001", "state": "RUNNING", "waits": [wait]});
            serde_json::from_value::<Explanation>(reply).unwrap()
        };
        assert_eq!(read("no_room").waits[0].wait().unwrap().limit, Limit::NoRoom);
        let later = read("not_invented_yet");
        assert!(later.waits[0].wait().is_none() && in_words(&later).ends_with("- One."));
    }

    #[test]
    fn each_state_has_an_answer() {
        for (state, waits, words) in [
            (
                "ACCEPTED",
                json!([{"text": "One.", "key": "k"}, {"text": "Two."}]),
                "waits:\n  - One.\n  - Two.",
            ),
            ("ACCEPTED", json!([]), "waits for its master"),
            ("RUNNING", json!([]), "has everything"),
            ("KILLED", json!([]), "has ended as KILLED"),
        ] {
            let reply = json!({"id": "application_1_0001", "state": state, "waits": waits});
            let answer = in_words(&serde_json::from_value(reply).unwrap());
            assert!(answer.contains(words), "{answer}");
        }
    }
}
