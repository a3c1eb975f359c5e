//! What `fuzz/` runs. Any input may be refused, but none may cause a panic.

use model::records::Resources;

use crate::units;

/// Parses the input as a size and as a time. If the input is a number, it is also printed in each of those forms.
pub(crate) fn sizes(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Ok(mebibytes) = units::parse_size_mb(text) {
        assert!((1..=i32::MAX.into()).contains(&mebibytes));
        assert_eq!(units::parse_size_mb(&mebibytes.to_string()), Ok(mebibytes));
    }
    let _ = units::parse_time(text).map(units::time);
    if let Ok(number) = text.parse() {
        units::resources(&Resources::new(number, number));
        units::date(number);
        units::time_between(number, 0);
        units::time_between(0, number);
    }
}

#[test]
fn the_kept_inputs_pass() {
    support::replay("sizes", sizes);
}
