//! How a resource names a part of the files that were uploaded with its application.

use crate::records::{LocalResource, LocalResourceKind, ResourceUrl, Visibility};

/// The URL scheme of a resource in its application's upload. The URL is `upload:/OFFSET/NAME`, and
/// the resource's size gives the length. The URL names no application, so a container cannot ask
/// for another application's upload.
pub const UPLOAD_SCHEME: &str = "upload";
/// The most that one request adds to an upload.
pub const UPLOAD_PIECE_BYTES: usize = 1 << 20;

impl LocalResource {
    /// The suffix of `name` decides how an archive is unpacked.
    pub fn uploaded(offset: usize, size: usize, name: &str, kind: LocalResourceKind) -> Self {
        let scheme = UPLOAD_SCHEME.to_owned();
        let path = format!("/{offset}/{name}");
        Self {
            url: ResourceUrl { scheme, path, ..ResourceUrl::default() },
            kind,
            visibility: Visibility::Application,
            size: size.try_into().unwrap_or(i64::MAX),
            modified: 0,
            pattern: None,
        }
    }

    /// The offset and length of an uploaded resource.
    pub fn place_in_upload(&self) -> Option<(u64, u64)> {
        let offset = self.url.path.split('/').nth(1)?.parse().ok()?;
        Some((offset, self.size.try_into().ok()?))
    }
}
