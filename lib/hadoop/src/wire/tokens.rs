//! The messages of the delegation-token calls.

use model::calls::{CreateToken, IssuedToken};

use super::{Carries, Decoded, TokenProto, need, some};

messages! {
    struct CreateTokenProto {
        1 (string, required) renewer: String,
        1000 (string, optional) user: Option<String>,
        1001 (uint64, optional) lifetime_ms: Option<u64>,
        1002 (string, required) note: String,
    }

    struct IssuedTokenProto {
        1 (message, optional) token: Option<TokenProto>,
        1000 (int64, required) expires: i64,
    }
}

same_fields!(CreateTokenProto, CreateToken { renewer, user, lifetime_ms, note });

impl Carries<IssuedToken> for IssuedTokenProto {
    fn pack(issued: &IssuedToken) -> Self {
        Self { token: some(&issued.token), expires: issued.expires }
    }

    fn unpack(self) -> Decoded<IssuedToken> {
        Ok(IssuedToken { token: need(self.token, "the token")?, expires: self.expires })
    }
}
