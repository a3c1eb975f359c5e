//! An epoch: the time for which one leader's actors live.
//!
//! ```text
//! inbox, timers -> a wave through the actors -> journal -> Raft -> applied state
//!                                                  `-> outputs, once applied and under the lease
//! ```

mod actor;
mod actors;
mod agents;
mod board;
mod clock;
#[cfg(test)]
mod comparison;
mod journal;
mod leader;
#[cfg(test)]
mod node_change_tests;
mod switchboard;
#[cfg(test)]
mod tests;
mod timers;

use std::convert::Infallible;
use std::sync::Arc;

use actors::Actors;
use agents::ConnectedAgents;
use anyhow::Context;
pub(crate) use board::Board;
use clock::Clock;
use futures_util::future::join_all;
use journal::Journal;
pub(crate) use leader::{Leader, deposed};
use raft_store::{Deposed, Leadership, Replica};
use schema::Format;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::machine::{Message, Output};
use crate::settings::Settings;
#[cfg(test)]
use crate::simulation::witness::{self, Flaw};
use crate::state::{Applied, ClusterState, Decision, Entry, Recovery};
use crate::{roster, scheduling};

const INBOX_SIZE: usize = 4096;
/// Of calls and reports, and again of timers. A wave takes what waits, so only a busy leader has large ones.
/// They cost less for each input, since an application's share of the work is done in one go.
const INPUTS_PER_WAVE: usize = 4096;

/// Holds the leader's handle while this RM serves.
pub(crate) type Seat = watch::Receiver<Option<Arc<Leader>>>;

/// All that a set of inputs led to.
#[derive(Default)]
struct Wave {
    decisions: Vec<Decision>,
    outputs: Vec<Output>,
}

/// Runs an epoch whenever this RM is elected. Returns only if it cannot found the cluster.
pub(crate) async fn lead(
    replica: &Replica,
    applied: &Applied,
    settings: &Arc<Settings>,
    seat: &watch::Sender<Option<Arc<Leader>>>,
) -> anyhow::Result<Infallible> {
    loop {
        let leadership = replica.leadership().await;
        let recovery = replica.consent().await.as_ref().and_then(Recovery::from_consent);
        let Some(state) = begin(&leadership, applied, recovery).await else { continue };
        if let Some(recovered) = recovered(recovery, &state, settings) {
            tracing::warn!("recovering from a minority of the data folders, as the operator has asked");
            log_state(&leadership, &state, recovered).await?;
            continue;
        }
        let configure = configure(&state, settings)?;
        let elected =
            Message::Roster(roster::Event::Elected(settings.access_files.clone(), settings.read_at));

        let (inbox, inputs) = mpsc::channel(INBOX_SIZE);
        let (posts, board) = watch::channel(Board::default());
        let (number, end) = (state.position.epoch, CancellationToken::new());
        let leader = Leader {
            number,
            format: state.format,
            agents: ConnectedAgents::default(),
            end: end.clone(),
            replica: replica.clone(),
            settings: settings.clone(),
            inbox,
            leadership: leadership.clone(),
            applied: applied.clone(),
            board,
        };
        let mut clock = Clock::start(settings.outside.wall_clock);
        let (actors, resumptions) =
            Actors::rebuild(&state, &settings.policy, settings.outside.new_key, clock.read());
        let journal = Journal::new(leadership.clone(), state.format, state.position);
        let mut epoch = Epoch { actors, journal, clock, inputs, posts };
        drop(state);

        let serve = async {
            epoch.open([configure, elected].into_iter().chain(resumptions)).await?;
            tracing::info!(epoch = number, term = leadership.term(), format = leader.format.0, "leading");
            seat.send_replace(Some(Arc::new(leader)));
            epoch
                .serve(
                    #[cfg(test)]
                    applied,
                )
                .await
        };
        tokio::select! {
            Err(Deposed) = serve => {}
            () = leadership.lost() => {}
            () = end.cancelled() => {}
        }
        seat.send_replace(None);
        tracing::info!(epoch = number, "no longer leading");
    }
}

/// Fences off every earlier epoch, and returns the state that this one starts from.
async fn begin(
    leadership: &Leadership,
    applied: &Applied,
    recovery: Option<Recovery>,
) -> Option<Arc<ClusterState>> {
    let epoch = applied.borrow().position.epoch + 1;
    let format = match recovery {
        _ if epoch > 1 => applied.borrow().format,
        Some(recovery) => recovery.format,
        None => Format::NEWEST,
    };
    let verdict = leadership.propose(Entry::begin(format, epoch)).await;
    let state = applied.borrow().clone();
    (verdict == Ok(true) && state.position.epoch == epoch).then_some(state)
}

/// The state to go on from, if the operator has consented to a recovery that no leader has carried out.
fn recovered(recovery: Option<Recovery>, state: &ClusterState, settings: &Settings) -> Option<ClusterState> {
    state.recovered(recovery?, (settings.outside.wall_clock)(), settings.outside.new_key)
}

/// Replaces the state as the only batch of the epoch that has just begun. If that fails, the next leader does it.
async fn log_state(
    leadership: &Leadership,
    present: &ClusterState,
    next: ClusterState,
) -> anyhow::Result<()> {
    let mut position = present.position;
    let entries = Entry::batch(present.format, &mut position, &[Decision::Restored(Box::new(next))])?;
    join_all(entries.into_iter().map(|entry| leadership.propose(entry))).await;
    Ok(())
}

/// Each leader states the settings of its site files, unless a refresh has read them since. Only the
/// first has a say in the queues and, once the first format is left behind, in the keys for access.
fn configure(state: &ClusterState, settings: &Settings) -> anyhow::Result<Message> {
    let queues = match state.ledger.queue_source() {
        Some(replicated) if state.roster.site_read >= settings.read_at => replicated.clone(),
        Some(replicated) if state.format == Format::FIRST => {
            Arc::new(replicated.with_site_of(&settings.site))
        }
        Some(replicated) => Arc::new(replicated.with_site_of(&settings.site).with_access_of(replicated)),
        None => settings.read_queues().context("cannot found the cluster")?,
    };
    Ok(Message::Scheduler(scheduling::Event::Configure(queues)))
}

struct Epoch {
    actors: Actors,
    journal: Journal,
    clock: Clock,
    inputs: mpsc::Receiver<Message>,
    posts: watch::Sender<Board>,
}

impl Epoch {
    /// Commits the first wave, so that whoever is served afterwards finds keys and queues.
    async fn open(&mut self, inputs: impl Iterator<Item = Message>) -> Result<(), Deposed> {
        self.journal.add(self.actors.run_wave(self.clock.read(), inputs).await);
        while !self.journal.is_settled() {
            let outputs = self.journal.released().await?;
            self.release(outputs);
        }
        Ok(())
    }

    async fn serve(&mut self, #[cfg(test)] applied: &Applied) -> Result<Infallible, Deposed> {
        let mut inputs = Vec::new();
        loop {
            let has_room = self.journal.has_room();
            tokio::select! {
                biased;
                outputs = self.journal.released() => {
                    self.release(outputs?);
                    #[cfg(test)]
                    if self.journal.is_settled() && !witness::is_planted(Flaw::EarlyRelease) {
                        let state = applied.borrow().clone();
                        self.actors.assert_equal_to(state).await;
                    }
                    continue;
                }
                _ = self.inputs.recv_many(&mut inputs, INPUTS_PER_WAVE), if has_room => {}
                () = self.clock.wait(self.actors.next_wake()), if has_room => {}
            }
            let now = self.clock.read();
            inputs.extend(std::iter::from_fn(|| self.actors.take_due(now)).take(INPUTS_PER_WAVE));
            self.journal.add(self.actors.run_wave(now, inputs.drain(..)).await);
        }
    }

    fn release(&self, outputs: Vec<Output>) {
        for output in outputs {
            output.release(|bulletin| self.posts.send_modify(|board| board.post(bulletin)));
        }
    }
}
