//! Numbers as Hadoop's files spell them.

/// A type that a configuration value can be read as.
pub trait Number: Sized {
    /// Reads trimmed text. `None` if it is malformed or out of range.
    fn read(text: &str) -> Option<Self>;
    /// Describes the valid values. The text follows the word "expected" in an error.
    fn expected() -> String;
}

fn integer(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok().map(|value| sign * i128::from(value)),
        None => text.parse().ok(),
    }
}

macro_rules! integers {
    ($($name:ty),*) => {$(
        impl Number for $name {
            fn read(text: &str) -> Option<Self> {
                integer(text)?.try_into().ok()
            }

            fn expected() -> String {
                match (Self::BITS, Self::MIN) {
                    (64, 0) => "a whole number, 0 or more, with no unit or separators".to_owned(),
                    (64, _) => "a whole number, with no unit or separators".to_owned(),
                    _ => format!("a whole number from {} to {}, with no unit or separators", Self::MIN, Self::MAX),
                }
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, usize, i16, i32, i64);

impl Number for f64 {
    fn read(text: &str) -> Option<Self> {
        let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
        digits.parse().ok().filter(|value: &f64| value.is_finite())
    }

    fn expected() -> String {
        "a plain number such as 2 or 0.5, with a point for decimals and no unit".to_owned()
    }
}
