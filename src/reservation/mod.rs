//! `heddle reservation`: capacity that is booked ahead.

mod definition;
mod view;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use client::Cluster;
use config::Configuration;
use model::calls::{
    DeleteReservation, GetNewReservation, GetQueueInfo, SubmitReservation, UpdateReservation,
};
use model::records::{NodeId, QueueInfo, Reservation, ReservationId, wall_clock};
use serde_json::Value;

use self::definition::DefinitionFlags;
use crate::output::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the reservations that are active or still to come
    #[command(after_help = "Example:\n  heddle reservation list --queue batch --all")]
    List {
        /// Only this reservation, with its allotments
        id: Option<ReservationId>,
        /// Only those in this queue
        #[arg(long)]
        queue: Option<String>,
        /// Include those that have ended
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },

    /// Reserve containers, and print the reservation's id
    #[command(after_help = "Examples:\n  \
        heddle reservation create -n 8 --memory 4g --duration 1h\n  \
        heddle reservation create -n 8 --duration 1h --start 02:00 --deadline 06:00 --every 1d\n  \
        heddle reservation create --stages order --stage n=20,duration=10m --stage n=2,memory=8g,duration=1h")]
    #[command(group(clap::ArgGroup::new("length").args(["duration", "stage"]).required(true)))]
    Create {
        /// A reservable queue [default: the cluster's only one]
        #[arg(long)]
        queue: Option<String>,
        #[command(flatten)]
        flags: DefinitionFlags,
    },

    /// Change the given parts of a reservation. If the new reservation does not fit, the old one stays
    #[command(after_help = "Example:\n  heddle reservation update reservation_1700000000000_0001 -n 12")]
    Update {
        /// The reservation
        id: ReservationId,
        #[command(flatten)]
        flags: DefinitionFlags,
    },

    /// Delete a reservation
    #[command(after_help = "Example:\n  heddle reservation delete reservation_1700000000000_0001")]
    Delete {
        /// The reservation
        id: ReservationId,
    },
}

pub(crate) async fn run(command: Command, cluster: &Cluster) -> Result<()> {
    match command {
        Command::List { id, queue, all, format } => {
            let mut found = cluster.reservations(queue, id).await?;
            let now = wall_clock();
            found.retain(|reservation| all || id.is_some() || reservation.occurrence(now).is_some());
            let mut short = BTreeSet::new();
            if !found.is_empty() {
                short = short_of_room(cluster, BTreeSet::new()).await;
            }
            let is_short = |reservation: &Reservation| short.contains(&reservation.id);
            match (id, &found[..]) {
                _ if format.json => output::print_json(&Value::from_iter(
                    found.iter().map(|reservation| view::json(reservation, is_short(reservation), now)),
                ))?,
                (Some(_), [reservation]) => {
                    output::print(view::details(reservation, is_short(reservation), now))?
                }
                (Some(id), _) => bail!(Cluster::unknown_reservation(id)),
                (None, _) => output::print(view::table(&found, &short, now))?,
            }
        }
        Command::Create { queue, flags } => {
            let id = cluster.call(&GetNewReservation {}).await?;
            let queue = match queue {
                Some(queue) => queue,
                None => only_reservable_queue(cluster).await?,
            };
            let definition = flags.definition(None, wall_clock(), step_ms(cluster)?)?;
            cluster.call(&SubmitReservation { id, queue, definition }).await?;
            output::print(id)?;
            print_placement(cluster, id).await;
        }
        Command::Update { id, flags } => {
            let old = cluster.reservation(id).await?.definition;
            let definition = flags.definition(Some(old), wall_clock(), step_ms(cluster)?)?;
            cluster.call(&UpdateReservation { id, definition }).await?;
            print_placement(cluster, id).await;
        }
        Command::Delete { id } => {
            cluster.call(&DeleteReservation { id }).await?;
            output::print(format_args!("Deleted {id}."))?;
        }
    }
    Ok(())
}

/// The reservations that are short of room, or would be without these nodes. The answer only adds to a command's
/// output, so a failure to get it is a warning and not an error.
async fn short_of_room(cluster: &Cluster, without: BTreeSet<NodeId>) -> BTreeSet<ReservationId> {
    cluster.short_reservations(without).await.unwrap_or_else(|error| {
        output::warn(format_args!("cannot tell which reservations are short of room: {error:#}"));
        BTreeSet::new()
    })
}

/// Prints a sentence for each reservation that is short of room without these nodes.
pub(crate) async fn print_shortages(cluster: &Cluster, without: BTreeSet<NodeId>) -> Result<()> {
    let short = short_of_room(cluster, without).await;
    let all = if short.is_empty() { Vec::new() } else { cluster.reservations(None, None).await? };
    for reservation in all.iter().filter(|reservation| short.contains(&reservation.id)) {
        output::print(view::shortage(reservation, wall_clock()))?;
    }
    Ok(())
}

/// Prints when the planner has placed the reservation. The change has already been made, so a failure to read it
/// back is only a warning.
async fn print_placement(cluster: &Cluster, id: ReservationId) {
    match cluster.reservation(id).await {
        Ok(reservation) => output::note(view::summary(&reservation, wall_clock())),
        Err(error) => output::warn(format_args!("{id} was accepted, but cannot be read back: {error:#}")),
    }
}

fn step_ms(cluster: &Cluster) -> Result<i64> {
    let key = "yarn.resourcemanager.reservation-system.planfollower.time-step";
    Ok(Configuration::load_dir(&cluster.dir)?.number::<i64>(key, 1000)?.max(1))
}

async fn only_reservable_queue(cluster: &Cluster) -> Result<String> {
    let call =
        GetQueueInfo { queue: "root".into(), with_applications: false, with_children: true, recursive: true };
    let mut unseen = Vec::from_iter(cluster.call(&call).await?);
    let mut reservable = Vec::new();
    while let Some(QueueInfo { name, path, children, .. }) = unseen.pop() {
        // Hadoop's queue report does not say whether a queue is reservable, but only such a queue has this leaf.
        if children.iter().any(|child| child.path == format!("{path}.{name}-default")) {
            reservable.push(path);
        }
        unseen.extend(children);
    }
    match &reservable[..] {
        [only] => Ok(only.clone()),
        [] => bail!(
            "no queue takes reservations: set yarn.scheduler.capacity.QUEUE.reservable to true for a leaf in \
             capacity-scheduler.xml, then run `heddle queue apply`"
        ),
        several => bail!("several queues take reservations; choose with --queue from {}", several.join(", ")),
    }
}
