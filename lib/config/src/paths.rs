//! Paths as Hadoop's files and variables spell them.

use std::env;
use std::path::{Path, PathBuf};

/// The configuration folder that the user has named, and the flag or variable that names it.
pub fn named_folder(conf: Option<&Path>) -> Option<(&'static str, PathBuf)> {
    let from_variable = |name| Some((name, env::var_os(name).filter(|dir| !dir.is_empty())?.into()));
    conf.map(|dir| ("--conf", dir.to_owned()))
        .or_else(|| from_variable("YARN_CONF_DIR"))
        .or_else(|| from_variable("HADOOP_CONF_DIR"))
}

/// Reads a plain path, or a URI such as `file:/data` or `file:///data`. Gives `None` for another file system's
/// URI, and for a path that still holds a variable.
pub fn local_path(text: &str) -> Option<PathBuf> {
    if text.contains("${") {
        return None;
    }
    let path = match text.split_once(":/").filter(|(scheme, _)| !scheme.contains('/')) {
        None => text,
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("file") => without_host(&text[scheme.len() + 1..])?,
        Some(_) => return None,
    };
    // Collecting the components drops doubled and trailing slashes.
    Some(Path::new(path).components().collect())
}

/// Hadoop ignores the host in `file://HOST/PATH`.
fn without_host(text: &str) -> Option<&str> {
    match text.strip_prefix("//") {
        Some(rest) => Some(&rest[rest.find('/')?..]),
        None => Some(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_local_path_means_the_same() {
        for text in ["/a/b c", "/a//b c/", "file:/a/b c", "file:///a/b c", "FILE://localhost/a/b c"] {
            assert_eq!(local_path(text).unwrap().to_str(), Some("/a/b c"), "{text}");
        }
        assert_eq!(local_path("a/b:/c"), Some("a/b:/c".into()));
        for text in ["hdfs://nn/a", "hdfs:/a", "file://a", "${yarn.log.dir}/userlogs"] {
            assert_eq!(local_path(text), None, "{text}");
        }
    }
}
