//! Makes an application's HTML work in the sandbox. Security depends only on the response headers, not on this.

const STORAGE_SHIM: &str = concat!("<script>", include_str!("storage-shim.js"), "</script>");
/// How far into a page its head may start.
const PROLOGUE_BYTES: usize = 1024;

/// Moves the page's links from the root `from` to `to`. `None` if that takes it past `limit` bytes.
pub(super) fn adapt(html: &[u8], from: &str, to: &str, limit: usize) -> Option<Vec<u8>> {
    let prologue = html[..html.len().min(PROLOGUE_BYTES)].to_ascii_lowercase();
    let end_of = |tag: &str| {
        let start = prologue.windows(tag.len()).position(|part| part == tag.as_bytes())?;
        Some(start + prologue[start..].iter().position(|byte| *byte == b'>')? + 1)
    };
    let start = ["<head>", "<html", "<!doctype"].into_iter().find_map(end_of);
    // HTML with none of those tags is a fragment that a script has fetched, and needs no shim.
    let (head, shim) = start.map_or((0, ""), |start| (start, STORAGE_SHIM));
    let mut adapted = [&html[..head], shim.as_bytes()].concat();
    for chunk in html[head..].utf8_chunks() {
        for (index, part) in chunk.valid().split(from).enumerate() {
            adapted.extend(if index == 0 { "" } else { to }.as_bytes());
            adapted.extend(part.as_bytes());
            if adapted.len() > limit {
                return None;
            }
        }
        adapted.extend(chunk.invalid());
    }
    Some(adapted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_move_and_the_shim_comes_before_any_script() {
        let adapted = adapt(b"<!DOCTYPE html><HEAD><script src=/p/a>\xff<a href=/p/>", "/p", "/t/p", 9999);
        let expected =
            [b"<!DOCTYPE html><HEAD>", STORAGE_SHIM.as_bytes(), b"<script src=/t/p/a>\xff<a href=/t/p/>"];
        assert_eq!(adapted.unwrap(), expected.concat());
        assert_eq!(adapt(b"<b>/p</b>", "/p", "/t/p", 99).unwrap(), b"<b>/t/p</b>");
        assert_eq!(adapt(b"/p/p/p", "/p", "/t/p", 10), None);
    }
}
