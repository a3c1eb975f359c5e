//! The lists of blocks that one connection has opened, and is now fetching chunk by chunk.

use std::collections::BTreeMap;
use std::sync::Arc;

use nm_core::Executor;

use super::wire::{Block, ChunkId, MAX_BLOCKS};

const MAX_STREAMS: usize = 4096;

#[derive(Default)]
pub(super) struct Streams {
    open: BTreeMap<i64, (Arc<Executor>, Vec<Block>)>,
    /// The total length of the open lists.
    blocks: usize,
    last_id: i64,
}

impl Streams {
    pub(super) fn open(&mut self, executor: Arc<Executor>, blocks: Vec<Block>) -> Result<i64, String> {
        if self.open.len() == MAX_STREAMS || self.blocks + blocks.len() > MAX_BLOCKS {
            return Err(format!(
                "One connection may have {MAX_STREAMS} requests for {MAX_BLOCKS} blocks under way; lower \
                 spark.reducer.maxBlocksInFlightPerAddress"
            ));
        }
        self.last_id += 1;
        if !blocks.is_empty() {
            self.blocks += blocks.len();
            self.open.insert(self.last_id, (executor, blocks));
        }
        Ok(self.last_id)
    }

    /// Spark asks for a stream's chunks in order, so the last one closes it.
    pub(super) fn take(&mut self, id: ChunkId) -> Option<(Arc<Executor>, Block)> {
        let (executor, blocks) = self.open.get(&id.stream)?;
        let index = usize::try_from(id.index).ok()?;
        let chunk = (executor.clone(), *blocks.get(index)?);
        if index + 1 == blocks.len() {
            self.blocks -= blocks.len();
            self.open.remove(&id.stream);
        }
        Some(chunk)
    }
}
