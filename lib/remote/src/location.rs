//! Finds the file system and the path that a URL stands for.

use std::fmt;

use model::records::ResourceUrl;
use model::text::shown;
use serde::{Deserialize, Serialize};
use url::Host;

use crate::error::{Error, Result};
use crate::settings::Settings;

pub const SCHEMES: [&str; 6] = ["hdfs", "viewfs", "webhdfs", "swebhdfs", "s3a", "s3"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Protocol {
    Hdfs,
    WebHdfs,
    SecureWebHdfs,
    S3,
}

impl Protocol {
    pub(crate) fn scheme(self) -> &'static str {
        match self {
            Self::Hdfs => "hdfs",
            Self::WebHdfs => "webhdfs",
            Self::SecureWebHdfs => "swebhdfs",
            Self::S3 => "s3a",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub(crate) protocol: Protocol,
    /// A host, a name service or a bucket.
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
    /// It is absolute, and has no part that is empty, `.` or `..`.
    pub path: String,
}

impl Location {
    pub fn is_on_s3(&self) -> bool {
        self.protocol == Protocol::S3
    }

    /// The URL without its path.
    pub fn server(&self) -> String {
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{}{port}", self.protocol.scheme(), self.host)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.server(), self.path)
    }
}

/// Reads a URL with one of the [`SCHEMES`], and gives `None` for any other text. As in Hadoop's `Path`, the path is
/// not percent-encoded.
pub fn parse_url(text: &str) -> Option<ResourceUrl> {
    let (scheme, rest) = text.split_once(':')?;
    let scheme = scheme.to_ascii_lowercase();
    if !SCHEMES.contains(&scheme.as_str()) || !rest.starts_with('/') {
        return None;
    }
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    let with_port = authority.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = with_port.map_or((authority, None), |(host, port)| (host, Some(port)));
    let host = (!host.is_empty()).then(|| host.to_owned());
    Some(ResourceUrl { scheme, host, port, path: path.to_owned() })
}

impl Settings {
    /// Fills in the scheme and the host that a URL lacks, if `fs.defaultFS` is a remote file system.
    pub fn qualify(&self, url: &ResourceUrl) -> ResourceUrl {
        let default = self.get("fs.defaultFS").and_then(parse_url);
        match default.filter(|it| url.scheme.is_empty() || url.scheme.eq_ignore_ascii_case(&it.scheme)) {
            Some(default) if url.host.is_none() => ResourceUrl { path: url.path.clone(), ..default },
            Some(default) => ResourceUrl { scheme: default.scheme, ..url.clone() },
            None => url.clone(),
        }
    }

    /// `None` if the URL's scheme is not one of the [`SCHEMES`].
    pub fn locate(&self, url: &ResourceUrl) -> Result<Option<Location>> {
        let url = self.qualify(url);
        if !SCHEMES.iter().any(|scheme| url.scheme.eq_ignore_ascii_case(scheme)) {
            return Ok(None);
        }
        self.check()?;
        let url = if url.scheme.eq_ignore_ascii_case("viewfs") { self.follow_mount(&url)? } else { url };
        let protocol = match url.scheme.to_ascii_lowercase().as_str() {
            "hdfs" => Protocol::Hdfs,
            "webhdfs" => Protocol::WebHdfs,
            "swebhdfs" => Protocol::SecureWebHdfs,
            "s3a" | "s3" => Protocol::S3,
            _ => return Err(Error::Permanent("its mount point leads to another mount table".to_owned())),
        };
        let Some(host) = url.host else {
            return Err(Error::Permanent(format!(
                "it names no host, and this node's fs.defaultFS is not a URL with the scheme `{}`",
                shown(&url.scheme)
            )));
        };
        // The host becomes part of other URLs, where it must not start a path or name a user.
        let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        if !is_name && !matches!(Host::parse(&host), Ok(Host::Ipv6(_))) {
            return Err(Error::Permanent("its host is not the name of a host or a bucket".to_owned()));
        }
        let path = format!("/{}", parts(&url.path)?.join("/"));
        Ok(Some(Location { protocol, host, port: url.port, path }))
    }

    fn follow_mount(&self, url: &ResourceUrl) -> Result<ResourceUrl> {
        let default = self.get("fs.viewfs.mounttable.default.name.key").unwrap_or("default");
        let table = format!("fs.viewfs.mounttable.{}", url.host.as_deref().unwrap_or(default));
        let path = parts(&url.path)?;
        let link_prefix = format!("{table}.link.");
        let whole = ["linkFallback", "linkMergeSlash"].map(|key| self.get(&format!("{table}.{key}")));
        // The target of the longest mount point so far, and how many parts of the path that mount point covers.
        let mut found = whole.into_iter().flatten().next().map(|target| (target, 0));
        for (key, target) in &self.keys {
            let Some(Ok(mount)) = key.strip_prefix(&link_prefix).map(parts) else { continue };
            if mount.len() > path.len() && mount.starts_with(&path) {
                return Err(Error::Permanent(format!(
                    "it holds the mount point {}; name a file or folder within one mount point",
                    shown(&mount.join("/"))
                )));
            }
            if path.starts_with(&mount) && found.is_none_or(|(_, covered)| covered <= mount.len()) {
                found = Some((target.as_str(), mount.len()));
            }
        }
        let table = shown(&table);
        let Some((target, covered)) = found else {
            return Err(Error::Permanent(format!("this node has no mount point for it ({table}.link.PATH)")));
        };
        let Some(target) = parse_url(target) else {
            return Err(Error::Permanent(format!("its mount point in {table} is on neither HDFS nor S3")));
        };
        Ok(ResourceUrl { path: format!("{}/{}", target.path, path[covered..].join("/")), ..target })
    }
}

fn parts(path: &str) -> Result<Vec<&str>> {
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    if !(path.is_empty() || path.starts_with('/')) || parts.iter().any(|part| matches!(*part, "." | "..")) {
        return Err(Error::Permanent("its path must be absolute, with no `.` or `..`".to_owned()));
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(settings: &Settings, text: &str) -> String {
        let url = parse_url(text).unwrap_or(ResourceUrl { path: text.to_owned(), ..ResourceUrl::default() });
        match settings.locate(&url) {
            Ok(location) => location.map_or("local".to_owned(), |location| location.to_string()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_url_gets_what_it_lacks_from_the_default_file_system() {
        let settings = Settings::of(&[("fs.defaultFS", "hdfs://main:9000/")]);
        for (url, expected) in [
            ("/a b/c%20", "hdfs://main:9000/a b/c%20"),
            ("hdfs:/a", "hdfs://main:9000/a"),
            ("HDFS:///a//b/", "hdfs://main:9000/a/b"),
            ("hdfs://other/a", "hdfs://other/a"),
            ("webhdfs://[::1]:50/a", "webhdfs://[::1]:50/a"),
            ("s3://bucket", "s3a://bucket/"),
        ] {
            assert_eq!(located(&settings, url), expected);
        }
        assert_eq!(located(&Settings::of(&[("fs.defaultFS", "file:///")]), "/a"), "local");
    }

    #[test]
    fn the_longest_mount_point_wins() {
        let settings = Settings::of(&[
            ("fs.defaultFS", "viewfs://site"),
            ("fs.viewfs.mounttable.site.link./data", "hdfs://one/d"),
            ("fs.viewfs.mounttable.site.link./data/old", "s3a://archive"),
            ("fs.viewfs.mounttable.site.linkFallback", "hdfs://two/rest"),
        ]);
        for (url, expected) in [
            ("/data/x", "hdfs://one/d/x"),
            ("viewfs:///data/old/x", "s3a://archive/x"),
            ("viewfs://site/data/old", "s3a://archive/"),
            ("viewfs://site/database", "hdfs://two/rest/database"),
        ] {
            assert_eq!(located(&settings, url), expected);
        }
    }

    #[test]
    fn a_url_that_leads_nowhere_is_refused_with_the_reason() {
        let settings = Settings::of(&[
            ("fs.viewfs.mounttable.default.link./a/local", "file:///tmp"),
            ("fs.viewfs.mounttable.default.link./loop", "viewfs://default/loop"),
        ]);
        for (url, expected) in [
            ("hdfs:///a", "names no host"),
            ("hdfs://nn/a/../b", "no `.` or `..`"),
            ("s3a://key:secret@bucket/a", "not the name of a host"),
            ("s3a://other.invalid?/a", "not the name of a host"),
            ("viewfs:///b", "fs.viewfs.mounttable.default.link.PATH"),
            ("viewfs:///a", "holds the mount point a/local"),
            ("viewfs:///a/local/x", "neither HDFS nor S3"),
            ("viewfs:///loop/x", "another mount table"),
        ] {
            let found = located(&settings, url);
            assert!(found.contains(expected), "{url}: {found}");
        }
    }
}
