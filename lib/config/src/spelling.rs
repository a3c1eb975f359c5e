//! Suggests the intended word for a misspelt one.

/// The most edits that still count as a misspelling.
pub const MAX_EDIT_DISTANCE: usize = 3;
const MAX_WORD_BYTES: usize = 512;

/// Returns the candidate that is closest to `word`, if any is close enough. Letter case is ignored.
pub fn nearest<T: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    if word.len() > MAX_WORD_BYTES {
        return None;
    }
    let allowed = (word.len() / 4).clamp(1, MAX_EDIT_DISTANCE);
    let word = word.to_lowercase();
    let letters = Letters::of(&word);
    let distance = |candidate: &str| {
        if candidate.len().abs_diff(word.len()) > allowed {
            return None;
        }
        let candidate = candidate.to_lowercase();
        // The edit distance takes quadratic time. Comparing the letter counts first rules out
        // nearly every candidate.
        if letters.count_missing(&candidate) > allowed {
            return None;
        }
        Some(strsim::osa_distance(&word, &candidate)).filter(|edits| *edits <= allowed)
    };
    let near =
        candidates.into_iter().filter_map(|candidate| Some((distance(candidate.as_ref())?, candidate)));
    near.min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
}

/// How often each character occurs in a word. Characters beyond ASCII share the counts of ASCII ones.
#[derive(Clone, Copy)]
struct Letters([u16; 128]);

impl Letters {
    fn of(word: &str) -> Self {
        let mut counts = [0; 128];
        for c in word.chars() {
            counts[c as usize % 128] += 1;
        }
        Self(counts)
    }

    /// How many characters of `other` the word lacks. This is a lower bound on the edit distance.
    fn count_missing(mut self, other: &str) -> usize {
        let mut missing = 0;
        for c in other.chars() {
            match &mut self.0[c as usize % 128] {
                0 => missing += 1,
                count => *count -= 1,
            }
        }
        missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelling_is_at_most_three_edits_of_any_kind() {
        let keys = ["maximum-capacity", "maximum-applications", "user-limit-factor"];
        for word in ["MAXIMUM-CAPACITY", "mxaimum-capactiy", "maximum-capac", "max_mum_capacit\u{e9}"] {
            assert_eq!(nearest(word, keys), Some("maximum-capacity"), "{word}");
        }
        for word in ["maximum-capa", "yticapac-mumixam", "m_x_m_m_capacity"] {
            assert_eq!(nearest(word, keys), None, "{word}");
        }
    }
}
