//! The fuzz targets that `fuzz/` runs. Any input may be refused, but none may cause a panic. What is accepted must be
//! within the limits, and must not name a path outside one folder.

use std::path::{Component, Path};

use crate::map_output::request::{Action, MAX_PARTITIONS, Request};
use crate::settings::Kind;
use crate::spark::wire::{Block, Call, ChunkId, Frame, MAX_BLOCKS, Message};

fn assert_one_name(name: &str) {
    let components: Vec<_> = Path::new(name).components().collect();
    assert_eq!(components, [Component::Normal(name.as_ref())]);
}

/// Parses the bytes as a request of MapReduce's, and as one of Tez's.
pub fn map_output(bytes: &[u8]) {
    for kind in [Kind::MapReduce, Kind::Tez] {
        let Ok(Some((request, length))) = Request::parse(bytes, kind) else { continue };
        assert!(matches!(Request::parse(&bytes[..length - 1], kind), Ok(None)));
        if let Action::Fetch(fetch) = request.action {
            fetch.maps.iter().for_each(|map| assert_one_name(map));
            assert!((1..=MAX_PARTITIONS).contains(&((fetch.maps.len() * fetch.reducers.count()) as u64)));
        }
    }
}

/// Parses the bytes as one of Spark's frames, without its length.
pub fn spark_frames(bytes: &[u8]) {
    match Frame::parse(bytes) {
        Ok(Frame::Stream(name)) => _ = ChunkId::named(name),
        Ok(Frame::Rpc { message: Ok(Message { call, .. }), .. }) => match call {
            Call::Open { blocks, .. } => {
                assert!(blocks.len() <= MAX_BLOCKS);
                assert!(!blocks.iter().any(|block| matches!(block, Block::Map(it) if it.first >= it.end)));
            }
            Call::Register { folders, subfolders, .. } => assert!(!folders.is_empty() && subfolders > 0),
            Call::Remove { names, .. } => names.into_iter().for_each(assert_one_name),
            Call::Diagnose { algorithm, .. } => assert_one_name(algorithm),
            Call::Sasl(_) | Call::Encrypt | Call::Folders { .. } => {}
        },
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kept_inputs_pass() {
        support::replay("map_output", map_output);
        support::replay("spark_frames", spark_frames);
    }
}
