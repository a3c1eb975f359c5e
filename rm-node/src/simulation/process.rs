//! A container's process: an AM, or a task that runs for a random time.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use model::records::{ContainerClaim, ContainerId, ExitStatus};
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::cluster::{Cluster, JobKind};
use super::host::{FakeProcess, Host};
use super::master;

const KILLED: ExitStatus = ExitStatus(143);

pub(super) fn start(cluster: Rc<Cluster>, claim: ContainerClaim) {
    let id = claim.container.id;
    let host = cluster.host_of(&claim.container.node);
    let kill = Rc::new(Notify::new());
    let process = FakeProcess {
        agent_run: host.agent_runs.get(),
        version: claim.container.version,
        awaited_version: 0,
        kill: kill.clone(),
        exit: None,
    };
    assert!(host.processes.borrow_mut().insert(id, process).is_none(), "{id} was started twice");
    spawn_local(async move {
        let host = cluster.host_of(&claim.container.node);
        let work = async {
            if claim.is_master {
                master::run(&cluster, id.attempt).await
            } else {
                run_task(&cluster, host, id).await
            }
        };
        let death = async {
            kill.notified().await;
            sleep(cluster.draw_millis(..30)).await;
        };
        let exit = tokio::select! {
            biased;
            () = death => KILLED,
            exit = work => exit,
        };
        host.processes.borrow_mut().get_mut(&id).unwrap().exit = Some(exit);
        host.exits.notify_one();
    });
}

async fn run_task(cluster: &Cluster, host: &Host, id: ContainerId) -> ExitStatus {
    if cluster.job(id.application()).kind == JobKind::Borrower {
        return pending().await;
    }
    sleep(cluster.draw_millis(20..500)).await;
    let is_waiting = || {
        let process = &host.processes.borrow()[&id];
        process.version < process.awaited_version
    };
    while is_waiting() {
        sleep(Duration::from_millis(50)).await;
    }
    ExitStatus(cluster.one_in(5).into())
}
