//! The applications that have run on one node, and have yet to be cleaned up there. A drain waits for them.

use model::records::ApplicationId;

/// A bit for each, since in time every long job has run on every node. The words are in order, and none is empty.
#[derive(Default)]
pub(super) struct NodeApplications(Vec<(ApplicationId, u64)>);

impl NodeApplications {
    /// Returns whether it is new.
    pub(super) fn insert(&mut self, id: ApplicationId) -> bool {
        let (word, bit) = place(id);
        let index = self.find(word).unwrap_or_else(|index| {
            self.0.insert(index, (word, 0));
            index
        });
        let bits = &mut self.0[index].1;
        let is_new = *bits & bit == 0;
        *bits |= bit;
        is_new
    }

    pub(super) fn remove(&mut self, id: ApplicationId) {
        let (word, bit) = place(id);
        if let Ok(index) = self.find(word) {
            self.0[index].1 &= !bit;
            if self.0[index].1 == 0 {
                self.0.remove(index);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    fn find(&self, word: ApplicationId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&word, |(word, _)| *word)
    }
}

fn place(id: ApplicationId) -> (ApplicationId, u64) {
    (ApplicationId { number: id.number.div_euclid(64), ..id }, 1 << id.number.rem_euclid(64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_is_new_until_it_is_inserted_and_again_once_it_is_removed() {
        let ids =
            [(1, 64), (1, 0), (1, 63), (2, 63), (1, -1)].map(|(at, number)| ApplicationId::new(at, number));
        let mut guests = NodeApplications::default();
        assert_eq!(ids.map(|id| guests.insert(id)), [true; 5]);
        guests.remove(ids[2]);
        assert_eq!(ids.map(|id| guests.insert(id)), [false, false, true, false, false]);
        ids.into_iter().for_each(|id| guests.remove(id));
        assert_eq!(guests.0, []);
    }
}
