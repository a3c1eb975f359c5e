//! `heddle queue`: the tree of queues, and safe changes to it.

mod check;
mod draft;
mod outline;
mod size;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use protocol::records::Resources;

use crate::units;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Validate a queue file, and show the shares and limits that it gives
    #[command(
        after_help = "Example:\n  heddle queue check capacity-scheduler.xml --cluster-size memory=100g,vcores=100"
    )]
    Check(check::Arguments),
}

pub(crate) async fn run(command: Command, conf: Option<&Path>) -> Result<ExitCode> {
    match command {
        Command::Check(arguments) => check::run(arguments, conf).await,
    }
}

/// `12.5%`. A share that is not zero never reads as zero.
fn percent(fraction: f64) -> String {
    let decimals = if fraction > 0.0 && fraction < 0.01 {
        2 - (fraction * 100.0).log10().floor().max(-9.0) as i32
    } else {
        2
    };
    let digits = format!("{:.*}", decimals as usize, fraction * 100.0);
    format!("{}%", digits.trim_end_matches('0').trim_end_matches('.'))
}

/// Memory alone, unless the scheduler counts every resource.
fn amount(resources: &Resources, counts_all: bool) -> String {
    if counts_all { units::resources(resources) } else { units::size(resources.memory_mb) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_share_keeps_its_digits() {
        assert_eq!(
            [0.0, 1.0, 1.0 / 3.0, 0.00005, 0.1].map(percent),
            ["0%", "100%", "33.33%", "0.005%", "10%"]
        );
    }
}
