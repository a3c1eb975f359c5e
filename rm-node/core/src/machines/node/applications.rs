//! The applications that have run on one node and have not been cleaned up there. A drain waits for them.

use model::records::ApplicationId;

/// A bit set, because in time every long job has run on every node. Its words are sorted, and none is zero.
#[derive(Default)]
pub(super) struct NodeApplications(Vec<(ApplicationId, u64)>);

impl NodeApplications {
    /// Returns whether the application was not in the set before.
    pub(super) fn insert(&mut self, id: ApplicationId) -> bool {
        let (word, bit) = word_and_bit(id);
        let index = match self.find(word) {
            Ok(index) => index,
            Err(index) => {
                self.0.insert(index, (word, 0));
                index
            }
        };
        let bits = &mut self.0[index].1;
        let is_new = *bits & bit == 0;
        *bits |= bit;
        is_new
    }

    pub(super) fn remove(&mut self, id: ApplicationId) {
        let (word, bit) = word_and_bit(id);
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

fn word_and_bit(id: ApplicationId) -> (ApplicationId, u64) {
    (ApplicationId { number: id.number.div_euclid(64), ..id }, 1 << id.number.rem_euclid(64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_is_new_until_it_is_inserted_and_again_once_it_is_removed() {
        let ids =
            [(1, 64), (1, 0), (1, 63), (2, 63), (1, -1)].map(|(at, number)| ApplicationId::new(at, number));
        let mut set = NodeApplications::default();
        assert_eq!(ids.map(|id| set.insert(id)), [true; 5]);
        set.remove(ids[2]);
        assert_eq!(ids.map(|id| set.insert(id)), [false, false, true, false, false]);
        for id in ids {
            set.remove(id);
        }
        assert_eq!(set.0, []);
    }
}
