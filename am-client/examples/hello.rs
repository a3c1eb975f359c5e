// Runs `echo` in three containers. Start a cluster with `heddle up`, then:
//
//     eval "$(heddle env)"; cargo run -p am-client --example hello

use am_client::{Application, Cluster, Event, ExitStatus, FinalStatus, Launch, Request, Resources};
use anyhow::{Result, ensure};

const TASKS: u32 = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let cluster = Cluster::from_env()?;
    match std::env::args().nth(1).as_deref() {
        Some("master") => master(&cluster).await,
        _ => submit(&cluster).await,
    }
}

/// Sends this program to the cluster, to run there as the AM.
async fn submit(cluster: &Cluster) -> Result<()> {
    let launch = Launch::shell("./hello master").file("hello", std::env::current_exe()?)?;
    let id = cluster.submit(Application::new("hello", launch)).await?;
    let report = cluster.wait(id).await?;
    println!("{id} {}: {}", report.final_status, report.diagnostics);
    ensure!(report.final_status == FinalStatus::Succeeded, "the application did not succeed");
    Ok(())
}

async fn master(cluster: &Cluster) -> Result<()> {
    let mut master = cluster.master().register().await?;
    let request = Request::new(Resources::new(128, 1));
    for _ in 0..TASKS {
        master.request(&request)?;
    }
    let task = Launch::shell("echo hello from $CONTAINER_ID > <LOG_DIR>/stdout");
    let mut succeeded = 0;
    while succeeded < TASKS {
        match master.next_event().await? {
            Event::Granted(container) => match master.claim(&container) {
                Some(_) => master.nodes().start(&container, &task).await?,
                None => master.release(container.id()),
            },
            Event::Completed(end) if end.exit == ExitStatus::SUCCESS => succeeded += 1,
            // The container was preempted, or was lost with its node.
            Event::Completed(end) if end.exit.is_blameless() => _ = master.request(&request)?,
            Event::Completed(end) => return Ok(master.finish(FinalStatus::Failed, &end.diagnostics).await?),
            _ => {}
        }
        master.set_progress(succeeded as f32 / TASKS as f32);
    }
    Ok(master.finish(FinalStatus::Succeeded, "said hello three times").await?)
}
