//! Fills a gap with another RM's rows.

use anyhow::Result;
use rusqlite::params;

use crate::handle::History;
use crate::rows::Page;
use crate::writer::Writer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyMode {
    /// The other store has no gap. Its totals replace this one's, and the gap is filled at the end.
    Fill,
    /// The other store has a gap too. Only its applications and containers are taken, because the two stores' totals
    /// may have counted the same work.
    Merge,
}

/// A copy that fills the gap.
pub(crate) struct Copying {
    /// The totals that have been copied have higher ids than this.
    last_own_total: i64,
}

impl History {
    /// Stores a page. Returns whether the copy is over. The last page ends a [`CopyMode::Fill`] only if the other store
    /// has come as far in the log as this one. If it is not over, [`abandon_copy`](Self::abandon_copy) or the next page
    /// must follow.
    pub async fn copy(&self, page: Page, mode: CopyMode) -> Result<bool> {
        self.on_writer(move |writer| writer.copy(page, mode)).await
    }

    pub async fn abandon_copy(&self) -> Result<()> {
        self.on_writer(|writer| {
            writer.copying = None;
            Ok(())
        })
        .await
    }

    /// Goes on without the missed entries, because no RM has them.
    pub async fn accept_gap(&self) -> Result<()> {
        self.on_writer(|writer| {
            if let Some(gap) = writer.progress.gap.take() {
                writer.note_loss(gap.remembered_since);
            }
            writer.begin()
        })
        .await
    }
}

impl Writer {
    fn copy(&mut self, page: Page, mode: CopyMode) -> Result<bool> {
        let Page { mut rows, is_last, progress: other, .. } = page;
        let Some(gap) = self.progress.gap else { return Ok(true) };
        if other.cleared_at > self.progress.cleared_at {
            self.clear(other.cleared_at, other.source)?;
        }
        rows.drop_before(self.progress.cleared_at);
        if mode == CopyMode::Merge {
            rows.totals.clear();
            self.import(&rows)?;
            return Ok(is_last);
        }
        let last_own_total = match &self.copying {
            Some(copying) => copying.last_own_total,
            None => {
                self.connection.query_row("SELECT coalesce(max(id), 0) FROM totals", [], |row| row.get(0))?
            }
        };
        self.copying = Some(Copying { last_own_total });
        self.import(&rows)?;
        if !is_last || other.position < self.progress.position {
            return Ok(false);
        }
        // What this store has counted since its gap is in the other's totals, perhaps under other keys.
        let stale = "DELETE FROM totals WHERE position > ? AND id <= ?";
        self.connection.execute(stale, params![gap.after, last_own_total])?;
        self.progress.position = other.position;
        self.progress.gap = None;
        self.copying = None;
        Ok(true)
    }
}
