//! Refusals as Java exceptions. The client instantiates the class that is named, so the names are a contract.

use model::exception::{exception_class, refusal_kind};
use model::records::Refusal;

use super::{Carries, Decoded};

messages! {
    /// The failure of one container in a call about several.
    struct ExceptionProto {
        1 (string, required) message: String,
        2 (string, required) trace: String,
        3 (string, required) class: String,
    }
}

pub(crate) fn refusal_from(class: &str, message: &str) -> Refusal {
    // Apache YARN appends its stack trace, which is of no use to the caller.
    let message = message.split_once("\n\tat ").map_or(message, |(before, _)| before);
    Refusal::new(refusal_kind(class), if message.is_empty() { class } else { message })
}

impl Carries<Refusal> for ExceptionProto {
    fn pack(refusal: &Refusal) -> Self {
        Self {
            message: refusal.message.clone(),
            trace: String::new(),
            class: exception_class(refusal.kind).into(),
        }
    }

    fn unpack(self) -> Decoded<Refusal> {
        Ok(refusal_from(&self.class, &self.message))
    }
}
