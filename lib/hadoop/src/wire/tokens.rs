//! The messages of the delegation-token calls.

use model::calls::{CreateToken, IssuedToken};

use super::{TokenProto, need};

mapped_messages! {
    struct CreateTokenProto for CreateToken {
        1 (string, required) renewer: String,
        1000 (string, optional) user: Option<String>,
        1001 (uint64, optional) lifetime_ms: Option<u64>,
        1002 (string, required) note: String,
    }

    struct IssuedTokenProto for IssuedToken {
        1 (message, optional) token: Option<TokenProto> => need("the token"),
        1000 (int64, required) expires: i64,
    }
}
