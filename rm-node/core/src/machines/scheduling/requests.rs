//! Answers the service layer's queries, and executes its commands.

use std::sync::Arc;

use model::records::Refusal;
use scheduler::queues::{QueueEdit, QueueSource};
use scheduler::{Problem, Scheduler, queues};

use crate::events::{
    AllocationLimits, Message, NodeRegistryEvent, QueueOverview, Responder, SchedulerCommand, SchedulerQuery,
    Step, Totals,
};
use crate::records::NodeRegistryChange;

pub(super) fn answer(query: SchedulerQuery, scheduler: &Scheduler, step: &mut Step) {
    match query {
        SchedulerQuery::Explain(id, reply) => step.reply(reply, Ok(scheduler.explain(id))),
        SchedulerQuery::Totals(reply) => {
            let root = scheduler.queue_info("root", false, false);
            let totals = Totals {
                sizes: scheduler.cluster_size(),
                shares: root.map(|root| root.partitions).unwrap_or_default(),
                pending_containers: scheduler.pending_containers(),
                reserved_containers: scheduler.reserved_containers(),
                ..Totals::default()
            };
            step.reply(reply, Ok(totals));
        }
        SchedulerQuery::Queues(reply) => {
            let overview = QueueOverview {
                sizes: scheduler.cluster_size(),
                queues: scheduler.queue_reports(),
                pending_containers: scheduler.pending_containers(),
            };
            step.reply(reply, Ok(overview));
        }
        SchedulerQuery::QueueInfo { queue, with_children, recursive, reply } => {
            step.reply(reply, Ok(scheduler.queue_info(&queue, with_children, recursive)));
        }
        SchedulerQuery::QueueApplications(paths, reply) => {
            let applications = paths.iter().flat_map(|path| scheduler.queue_applications(path));
            step.reply(reply, Ok(applications.collect()));
        }
        SchedulerQuery::QueueRights(user, reply) => step.reply(reply, Ok(scheduler.queue_rights(&user))),
        SchedulerQuery::AdministeredQueues(mut paths, user, reply) => {
            paths.retain(|path| scheduler.may_administer(path, &user));
            step.reply(reply, Ok(paths));
        }
        SchedulerQuery::AllocationLimits(queue, reply) => {
            let maximum_allocation = scheduler.maximum_allocation(queue.as_deref());
            let counts_vcores = scheduler.counts_vcores();
            step.reply(reply, Ok(AllocationLimits { maximum_allocation, counts_vcores }));
        }
        SchedulerQuery::MaximumLifetime(queue, reply) => {
            step.reply(reply, Ok(scheduler.maximum_lifetime(&queue)))
        }
        SchedulerQuery::PreviewQueues(source, reply) => {
            step.reply(reply, scheduler.preview(&source).map_err(refusal))
        }
        SchedulerQuery::PreviewQueueEdit(edit, reply) => step.reply(reply, preview_edit(&edit, scheduler)),
        SchedulerQuery::Reservations(call, user, reply) => {
            step.reply(reply, scheduler.reservations(&call, &user))
        }
        SchedulerQuery::ShortReservations(without, user, reply) => {
            step.reply(reply, Ok(scheduler.short_reservations(&without, &user)));
        }
    }
}

pub(super) fn execute(command: SchedulerCommand, scheduler: &mut Scheduler, step: &mut Step) {
    match command {
        SchedulerCommand::ApplyQueues(source, reply) => {
            step.reply(reply, scheduler.configure(source).map_err(refusal))
        }
        SchedulerCommand::EditQueues(edit, reply) => step.reply(reply, apply_edit(&edit, scheduler)),
        SchedulerCommand::RollBackQueues { from, reply } => step.reply(reply, roll_back(from, scheduler)),
        SchedulerCommand::RefreshQueues(source, reply) => refresh(source, reply, scheduler, step),
        SchedulerCommand::RefreshSiteKeys(site, reply) => {
            let source = Arc::new(present_source(scheduler).with_site_of(&site));
            refresh(source, reply, scheduler, step);
        }
        SchedulerCommand::AddLabels(labels, reply) => step.reply(reply, scheduler.add_labels(&labels)),
        SchedulerCommand::RemoveLabels(names, reply) => step.reply(reply, scheduler.remove_labels(&names)),
        SchedulerCommand::ReplaceLabels(call, reply) => step.reply(reply, scheduler.replace_labels(&call)),
        SchedulerCommand::NewReservation { cluster_timestamp, user, reply } => {
            step.reply(reply, scheduler.new_reservation(cluster_timestamp, &user));
        }
        SchedulerCommand::SubmitReservation(call, user, reply) => {
            step.reply(reply, scheduler.submit_reservation(&call, &user));
        }
        SchedulerCommand::UpdateReservation(call, user, reply) => {
            step.reply(reply, scheduler.update_reservation(&call, &user));
        }
        SchedulerCommand::DeleteReservation(id, user, reply) => {
            step.reply(reply, scheduler.delete_reservation(id, &user));
        }
    }
}

pub(super) fn log_warnings(warnings: &[Problem]) {
    for warning in warnings {
        tracing::warn!("{warning}");
    }
}

fn refusal(problems: Vec<Problem>) -> Refusal {
    Refusal::general(queues::describe(&problems))
}

fn present_source(scheduler: &Scheduler) -> Arc<QueueSource> {
    scheduler.state().queue_source().cloned().unwrap_or_default()
}

fn edited_source(edit: &QueueEdit, scheduler: &Scheduler) -> Result<QueueSource, Refusal> {
    edit.apply_to(&present_source(scheduler)).map_err(|problem| refusal(vec![problem]))
}

fn preview_edit(edit: &QueueEdit, scheduler: &Scheduler) -> Result<QueueSource, Refusal> {
    let source = edited_source(edit, scheduler)?;
    scheduler.preview(&source).map_err(refusal)?;
    Ok(source)
}

fn apply_edit(edit: &QueueEdit, scheduler: &mut Scheduler) -> Result<Vec<Problem>, Refusal> {
    let source = edited_source(edit, scheduler)?;
    scheduler.configure(Arc::new(source)).map_err(refusal)
}

fn roll_back(from: Option<u64>, scheduler: &mut Scheduler) -> Result<(), Refusal> {
    let version = scheduler.state().queue_version();
    match from {
        Some(from) if from != version => Err(Refusal::general(format!(
            "the queues have gone from version {from} to {version} meanwhile; \
             see `heddle queue export` before rolling back again"
        ))),
        _ => scheduler.roll_back().map_err(refusal),
    }
}

/// Applies a source whose site keys have just been read. The node registry logs the time, and then replies.
fn refresh(source: Arc<QueueSource>, reply: Responder<()>, scheduler: &mut Scheduler, step: &mut Step) {
    match scheduler.configure(source) {
        Ok(warnings) => {
            log_warnings(&warnings);
            let change = NodeRegistryChange::SiteRead(step.now.wall);
            step.send(Message::NodeRegistry(NodeRegistryEvent::Refreshed(change, reply)));
        }
        Err(problems) => step.reply(reply, Err(refusal(problems))),
    }
}
