//! `heddle cert`: the certificates of a secure cluster's nodes.

use anyhow::Result;
use client::Cluster;
use client::http::percent_encode;
use model::calls::{CertificateReport, CertificateState};
use model::records::NodeId;
use serde_json::json;

use crate::output::{self, Format, Table};
use crate::units;

const CERTIFICATES: &str = "/api/v1/certificates";
/// The table shows this many digits of a fingerprint, which is enough to tell keys apart. `--json` shows them all.
const SHOWN_DIGITS: usize = 16;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List each node's certificate
    #[command(after_help = "Example:\n  heddle cert list --json")]
    List(Format),

    /// Revoke a host's certificate at once. The host's containers are lost, and the host cannot join again
    #[command(after_help = "Example:\n  heddle cert revoke worker7.example.org --folder")]
    Revoke {
        /// The host as `heddle cert list` shows it, or HOST:PORT for one node on it
        host: String,
        /// Also revoke the key of the configuration folder that the host joined with. Nodes that have joined are not affected
        #[arg(long)]
        folder: bool,
        #[command(flatten)]
        format: Format,
    },

    /// Let a revoked host join again, with a new key
    #[command(after_help = "Example:\n  heddle cert allow worker7.example.org")]
    Allow {
        /// The host, or HOST:PORT for one node on it
        host: String,
    },
}

pub(crate) async fn run(command: Command, cluster: &Cluster) -> Result<()> {
    match command {
        Command::List(format) => list(&cluster.get::<Vec<_>>(CERTIFICATES).await?, format),
        Command::Revoke { host, folder, format } => {
            let path = format!("{CERTIFICATES}/{}?folder={folder}", percent_encode(&host));
            let nodes: Vec<NodeId> = cluster.request("DELETE", &path, None::<&()>).await?;
            report_revoked(&host, &nodes, folder, format)
        }
        Command::Allow { host } => {
            let path = format!("{CERTIFICATES}/{}/allow", percent_encode(&host));
            cluster.request::<Vec<NodeId>>("POST", &path, Some(&())).await?;
            output::print(format_args!("{host} may join again. Start its agent, which makes a new key."))
        }
    }
}

fn list(certificates: &[CertificateReport], format: Format) -> Result<()> {
    if certificates.iter().any(|certificate| certificate.state == CertificateState::Shared) {
        output::warn(
            "a shared certificate is that of the node's configuration folder. Nodes get their own once you have run \
             `heddle init` on the cluster's folder, copied each resource manager's folder again, and restarted them",
        );
    }
    let mut table = Table::new(["HOST", "NODE", "STATE", "ISSUED", "EXPIRES", "KEY"]);
    for CertificateReport { host, node, state, fingerprint, issued, expires } in certificates {
        let state = match state {
            CertificateState::Valid => "valid",
            CertificateState::Expired => "expired",
            CertificateState::Revoked => "revoked",
            CertificateState::Shared => "shared",
        };
        let [issued, expires] = [issued, expires].map(|time| time.map(units::date).unwrap_or_default());
        let key: String = fingerprint.iter().flat_map(|digits| digits.chars()).take(SHOWN_DIGITS).collect();
        table.row([host, node, &state, &issued, &expires, &key]);
    }
    format.print(certificates, table)
}

fn report_revoked(host: &str, nodes: &[NodeId], with_folder: bool, format: Format) -> Result<()> {
    let ids: Vec<_> = nodes.iter().map(NodeId::to_string).collect();
    let count = units::count(nodes.len(), "certificate");
    format.print(json!({ "revoked": nodes }), format_args!("Revoked {count}: {}", ids.join(", ")))?;
    if with_folder {
        output::note(
            "Its folder lets no host join any more. For later hosts, remove that folder from the one that \
             `heddle init` wrote, and run `heddle init --dir DIR` there again.",
        );
    } else {
        output::note(format_args!(
            "A copy of its configuration folder still lets other hosts join. If that may be stolen, run \
             `heddle cert revoke {} --folder`.",
            output::shell_word(host)
        ));
    }
    Ok(())
}
