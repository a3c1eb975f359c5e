//! Walks a folder that will be copied to another host, where links that point outside it would dangle.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

const MAX_DEPTH: usize = 64;

/// One thing to create in the copy.
pub struct Item<'a> {
    /// Where to read it.
    pub source: &'a Path,
    /// Its path below the root. It is empty for the root.
    pub name: &'a Path,
    pub metadata: &'a Metadata,
    pub kind: Kind,
}

pub enum Kind {
    File,
    Folder,
    /// A symbolic link with this text.
    Link(PathBuf),
}

/// Visits `root` and everything in it, each folder before its contents.
///
/// A link to something inside `root` stays a link. A link to a file or folder outside would dangle in the copy, so it
/// is visited as what it leads to. An error names the path that it is about.
pub fn walk(root: &Path, visit: impl FnMut(Item) -> io::Result<()>) -> io::Result<()> {
    let real_root = root.canonicalize()?;
    let mut walk = Walk { real_root, open_folders: Vec::new(), visit };
    walk.enter(root, Path::new(""), &fs::metadata(root)?, 0)
}

struct Walk<V> {
    real_root: PathBuf,
    /// The device and inode of each folder from the root to the present one.
    open_folders: Vec<(u64, u64)>,
    visit: V,
}

impl<V: FnMut(Item) -> io::Result<()>> Walk<V> {
    /// `depth` counts the folders since the root, or since the last link that was followed.
    fn enter(&mut self, source: &Path, name: &Path, metadata: &Metadata, depth: usize) -> io::Result<()> {
        let about = |error: io::Error| {
            if name.as_os_str().is_empty() {
                return error;
            }
            io::Error::new(error.kind(), format!("{source:?}: {error}"))
        };
        if metadata.is_symlink() {
            let Some(text) = self.link_text(source, name, depth).map_err(about)? else {
                return self.enter(source, name, &fs::metadata(source).map_err(about)?, 0);
            };
            return (self.visit)(Item { source, name, metadata, kind: Kind::Link(text) }).map_err(about);
        }
        if metadata.is_file() {
            return (self.visit)(Item { source, name, metadata, kind: Kind::File }).map_err(about);
        }
        self.check_folder(metadata).map_err(about)?;
        (self.visit)(Item { source, name, metadata, kind: Kind::Folder }).map_err(about)?;
        self.open_folders.push((metadata.dev(), metadata.ino()));
        for child in fs::read_dir(source).map_err(about)? {
            let child = child.map_err(about)?;
            let found = child.metadata().map_err(about)?;
            self.enter(&child.path(), &name.join(child.file_name()), &found, depth + 1)?;
        }
        self.open_folders.pop();
        Ok(())
    }

    fn check_folder(&self, metadata: &Metadata) -> io::Result<()> {
        if !metadata.is_dir() {
            // Opening a pipe or a device could block for ever.
            return Err(io::Error::other("it is neither a file nor a folder"));
        }
        if self.open_folders.contains(&(metadata.dev(), metadata.ino())) {
            return Err(io::Error::other("a link on this path leads to a folder that contains the link"));
        }
        if self.open_folders.len() == MAX_DEPTH {
            return Err(io::Error::other(format!("it has folders nested more than {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    /// The target that the link gets in the copy. `None` if the link must be followed instead.
    fn link_text(&self, link: &Path, name: &Path, depth: usize) -> io::Result<Option<PathBuf>> {
        let text = fs::read_link(link)?;
        let steps_up = text.components().take_while(|part| *part == Component::ParentDir).count();
        let then_only_down = text
            .components()
            .skip(steps_up)
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if steps_up < depth && then_only_down {
            return Ok(Some(text));
        }
        // A link that dangles here may point to a path that only the nodes have, so it is kept.
        let Ok(target) = link.canonicalize() else { return Ok(Some(text)) };
        if let Ok(inside) = target.strip_prefix(&self.real_root) {
            let to_root: PathBuf = name.components().skip(1).map(|_| Component::ParentDir).collect();
            return Ok(Some(Path::new(".").join(to_root).join(inside)));
        }
        let can_be_copied = target.is_file() || target.is_dir();
        Ok(if can_be_copied { None } else { Some(target) })
    }
}
