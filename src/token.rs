//! `heddle token`: the credentials that users hold on a secure cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use client::Cluster;
use client::http::percent_encode;
use config::Configuration;
use hadoop::rpc::{Client, ClientOptions, Identity};
use hadoop::token::{KEY_FILE, TokenText, UserToken, founding_token, read_key_file, service_of};
use hadoop::user::TOKEN_FILE_VARIABLE;
use hadoop::{security, user};
use model::calls::{CreateToken, GetClusterMetrics, GetSession, IssuedToken, RevokedTokens, TokenReport};
use model::claims::UserClaim;
use model::records::{Timestamp, Token};
use serde_json::json;

use crate::output::{self, Format, Table};
use crate::{connect, units};

const TOKENS: &str = "/api/v1/tokens";
const DEFAULT_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a token, and write it to a Hadoop token file that only you can read
    #[command(after_help = "Example:\n  heddle token create --user batch --lifetime 90d --out batch.token")]
    Create(Create),

    /// List the valid tokens. An admin sees every user's tokens, and other users see their own
    #[command(after_help = "Example:\n  heddle token list --user batch")]
    List {
        /// Only this user's tokens
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        #[command(flatten)]
        format: Format,
    },

    /// Revoke a token at once, and any token that its user created with it. Schedules that those tokens made are killed. Other applications are not affected
    #[command(after_help = "Examples:\n  heddle token revoke 7\n  heddle token revoke --user batch")]
    Revoke {
        /// The token's id, as `heddle token list` shows it
        #[arg(required_unless_present = "user")]
        id: Option<u32>,
        /// Revoke every token of this user
        #[arg(long, value_name = "NAME", conflicts_with = "id")]
        user: Option<String>,
        /// Go ahead even if no admin is left with a token
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        format: Format,
    },

    /// Print a token as the text that REST and the web console take. It is as secret as the file
    ///
    /// With a Kerberos ticket and no token, it prints a session, which the resource managers take for ten minutes.
    #[command(
        after_help = "Example:\n  curl -H \"Authorization: Bearer $(heddle token bearer)\" http://rm1:8088/ws/v1/cluster/apps"
    )]
    Bearer {
        /// A token file [default: $HADOOP_TOKEN_FILE_LOCATION]
        file: Option<PathBuf>,
    },

    /// Replace a lost or expired admin's token, on a host that has a resource manager's secrets
    #[command(
        after_help = "Example:\n  sudo heddle token recover --conf /etc/heddle --user ops --out admin.token"
    )]
    Recover {
        /// Who is to be the admin [default: you]
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// The token file to write
        #[arg(long, short, value_name = "FILE")]
        out: PathBuf,
    },
}

#[derive(clap::Args)]
pub(crate) struct Create {
    /// The token's user. Only an admin may name another user [default: you]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// How long the token is valid. Only an admin can create one that outlasts the token in use [default: 30d]
    #[arg(long, value_name = "TIME", value_parser = units::parse_time)]
    lifetime: Option<Duration>,
    /// The token file to write or replace [default: USER-ID.token]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A note on the token's purpose, which `heddle token list` shows
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(command: Command, conf: Option<&Path>) -> Result<()> {
    match command {
        Command::Create(arguments) => create(arguments, &connect::find(conf)?).await,
        Command::List { user, format } => {
            let mut tokens: Vec<TokenReport> = connect::find(conf)?.get(TOKENS).await?;
            tokens.retain(|token| user.as_ref().is_none_or(|user| *user == token.user));
            format.print(&tokens, table(&tokens))
        }
        Command::Revoke { id, user, force, format } => {
            let path = match id {
                Some(id) => format!("{TOKENS}/{id}?force={force}"),
                None => format!("{TOKENS}?force={force}&user={}", percent_encode(&user.unwrap_or_default())),
            };
            let cluster = connect::find(conf)?;
            // A leader of release 0.1.0 has no schedules, and the revocation may end the caller's own token.
            let before = cluster.schedules().await.unwrap_or_default();
            let reply: RevokedTokens = cluster.request("DELETE", &path, None::<&()>).await?;
            if !before.is_empty()
                && let Ok(after) = cluster.schedules().await
            {
                for ended in
                    before.iter().filter(|schedule| after.iter().all(|other| other.id != schedule.id))
                {
                    output::warn(format_args!("the schedule {} ({}) has ended too", ended.id, ended.name));
                }
            }
            report_revoked(&reply, format)
        }
        Command::Bearer { file } => output::print_as_is(bearer(file, conf).await?),
        Command::Recover { user, out } => recover(user.unwrap_or_else(user::name), &out, conf).await,
    }
}

async fn create(Create { user, lifetime, out, note, format }: Create, cluster: &Cluster) -> Result<()> {
    if let Some(out) = &out {
        check_destination(out)?;
    }
    let asked_ms = lifetime.unwrap_or(DEFAULT_LIFETIME).as_millis() as u64;
    let note = note.unwrap_or_default();
    let call = CreateToken { user, lifetime_ms: Some(asked_ms), note, renewer: String::new() };
    let IssuedToken { token, expires } = cluster.call(&call).await?;
    let token = Token { service: service_of(&cluster.managers), ..token };
    let UserClaim { id, user, issued, .. } = UserClaim::read(&token.identifier)?;

    let file =
        std::path::absolute(out.unwrap_or_else(|| format!("{}-{id}.token", percent_encode(&user)).into()))?;
    let unsaved = || format!("token {id} was made but not saved; end it with `heddle token revoke {id}`");
    token.write_file(&file).with_context(unsaved)?;
    if lifetime.is_some() && expires - issued < asked_ms as Timestamp {
        output::warn(
            "the new token is cut short to what your own token or ticket allows; an admin can make a longer one",
        );
    }
    let file = file.to_string_lossy();
    if format.json {
        let bearer = token.to_text();
        return output::print_json(
            &json!({ "id": id, "user": user, "expires": expires, "file": file, "bearer": bearer }),
        );
    }
    let expiry = units::date(expires);
    output::print(format_args!("Token {id} of {user} is in {file}, and expires at {expiry}."))?;
    output::note(format_args!("To use it: export {TOKEN_FILE_VARIABLE}={}", output::shell_word(&file)));
    Ok(())
}

/// The file is replaced by a rename, which must not take the place of a device or a folder.
fn check_destination(file: &Path) -> Result<()> {
    let is_plain = file.symlink_metadata().map_or(true, |found| found.is_file());
    ensure!(is_plain, "cannot write {}: it is not a plain file; name one", file.display());
    Ok(())
}

fn table(tokens: &[TokenReport]) -> Table<6> {
    let mut table = Table::new(["ID", "USER", "CREATED BY", "CREATED", "EXPIRES", "NOTE"]);
    for TokenReport { id, user, created_by, issued, expires, note, current, .. } in tokens {
        let note = if *current { format!("(in use) {note}") } else { note.clone() };
        table.row([id, user, created_by, &units::date(*issued), &units::date(*expires), &note]);
    }
    table
}

fn report_revoked(reply: &RevokedTokens, format: Format) -> Result<()> {
    let ids: Vec<_> = reply.revoked.iter().map(u32::to_string).collect();
    let text = match ids.len() {
        0 => "No such token is in force.".to_owned(),
        count => format!("Revoked {}: {}", units::count(count, "token"), ids.join(", ")),
    };
    format.print(reply, text)
}

async fn bearer(file: Option<PathBuf>, conf: Option<&Path>) -> Result<String> {
    if let Some(file) = file {
        return Ok(Token::read_file(&file)
            .with_context(|| format!("cannot use {}", file.display()))?
            .to_text());
    }
    if let Some(token) = user::tokens().map_err(|problem| anyhow!(problem))?.first() {
        return Ok(token.to_text());
    }
    let with_kerberos = connect::find(conf).ok().filter(Cluster::is_authenticated);
    let cluster = with_kerberos
        .with_context(|| format!("you hold no token; name its file here, or in {TOKEN_FILE_VARIABLE}"))?;
    cluster.call(&GetSession {}).await
}

/// This command needs no token. It ignores the token in the environment, because that one may be invalid.
async fn recover(admin: String, out: &Path, conf: Option<&Path>) -> Result<()> {
    check_destination(out)?;
    let dir = match config::named_folder(conf) {
        Some((_, dir)) => dir,
        None => client::location::default_folder()?.join("conf"),
    };
    let conf = Configuration::load_dir(&dir)?;
    ensure!(
        security::is_enabled(&conf)?,
        "the cluster of {} is not secure, and needs no token",
        dir.display()
    );
    let managers = config::managers(&conf)?;
    let secrets = security::secrets_root(&conf, &dir)?;
    let mut keys = managers.iter().map(|manager| secrets.join(&manager.id).join(KEY_FILE));
    let key = keys.find(|key| key.exists()).with_context(|| {
        let secrets = secrets.display();
        format!("cannot find {KEY_FILE} under {secrets}; run this on a resource manager's host, as its user or root")
    })?;
    let token = founding_token(&read_key_file(&key)?, &admin, &managers)?;
    token.write_file(out)?;
    output::print(format_args!("A token that makes {admin} an admin for a year is in {}.", out.display()))?;

    let addresses = managers.into_iter().map(|manager| manager.client).collect();
    let options = ClientOptions { patience: Duration::from_secs(3), ..ClientOptions::default() };
    match Client::new(addresses, Identity::Token(token), options).call(&GetClusterMetrics {}).await {
        Ok(_) => output::note("The cluster has taken it, and no longer takes the earlier founding token."),
        Err(error) => {
            output::warn(format_args!("the earlier founding token works until this one is used: {error}"))
        }
    }
    Ok(())
}
