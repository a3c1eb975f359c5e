//! The files of `--shared-file`, which each node fetches by itself.

use std::path::{Path, PathBuf};

use am_client::Launch;
use am_client::job::Spec;
use anyhow::{Context, Result, ensure};
use client::upload::name_of;
use hadoop::token::Credentials;
use hadoop::user::TOKEN_FILE_VARIABLE;
use model::records::{LocalResource, LocalResourceKind, Visibility};

/// A job whose tasks get these files, each of which is a path or a URL.
pub(super) fn job_with(mut launch: Launch, files: &[PathBuf]) -> Result<Spec> {
    let mut urls = Vec::new();
    for file in files {
        match file.to_str().and_then(remote::parse_url) {
            Some(url) => urls.push((file, url)),
            None => launch = launch.file(name_of(file)?, file)?,
        }
    }
    let mut spec = Spec::new(launch);
    if !urls.is_empty() {
        spec.set_tokens(&file_system_tokens()?);
    }
    for (file, url) in urls {
        ensure!(
            Path::new(&url.path).file_name().is_some(),
            "{file:?} must end in the name of a file or folder"
        );
        // It has no timestamp, because this host may lack the nodes' keys or their route to the file system.
        let resource = LocalResource {
            url,
            kind: LocalResourceKind::File,
            visibility: Visibility::Application,
            size: 0,
            modified: 0,
            pattern: None,
        };
        spec.add_resource(name_of(file)?, resource)?;
    }
    Ok(spec)
}

/// The user's tokens for HDFS. The token for the RMs, which is in the same file, stays here.
fn file_system_tokens() -> Result<Credentials> {
    let mut chosen = Credentials::default();
    let Some(path) = std::env::var_os(TOKEN_FILE_VARIABLE).filter(|path| !path.is_empty()) else {
        return Ok(chosen);
    };
    let all = Credentials::read_file(path.as_ref())
        .with_context(|| format!("cannot read {} ({TOKEN_FILE_VARIABLE})", path.display()))?;
    for token in all.tokens().filter(|token| remote::TOKEN_KINDS.contains(&token.kind.as_str())) {
        chosen.add(format!("{} {}", token.kind, token.service), token.clone());
    }
    Ok(chosen)
}
