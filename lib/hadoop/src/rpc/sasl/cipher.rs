//! The ciphers for `privacy`. Both are obsolete, but DIGEST-MD5 has no better ones, and Hadoop's
//! clients offer no other encryption.

use cbc::cipher::inout::InOutBuf;
use cbc::cipher::{BlockDecryptMut, BlockEncryptMut, KeyIvInit};
use des::TdesEde2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CipherKind {
    TripleDes,
    Rc4,
}

impl CipherKind {
    /// Every cipher, in order of preference.
    pub(super) const ALL: [Self; 2] = [Self::TripleDes, Self::Rc4];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::TripleDes => "3des",
            Self::Rc4 => "rc4",
        }
    }
}

/// The cipher for one direction of a connection. Its chain or key stream continues from one message
/// to the next.
pub(super) enum Cipher {
    TripleDesEncrypting(Box<cbc::Encryptor<TdesEde2>>),
    TripleDesDecrypting(Box<cbc::Decryptor<TdesEde2>>),
    Rc4(Box<Rc4>),
}

impl Cipher {
    pub(super) fn new(kind: CipherKind, key: &[u8; 16], encrypting: bool) -> Self {
        let des_key = des_keys(key).into();
        let iv = key[8..].into();
        match kind {
            CipherKind::TripleDes if encrypting => {
                Self::TripleDesEncrypting(Box::new(KeyIvInit::new(&des_key, iv)))
            }
            CipherKind::TripleDes => Self::TripleDesDecrypting(Box::new(KeyIvInit::new(&des_key, iv))),
            CipherKind::Rc4 => Self::Rc4(Box::new(Rc4::new(key))),
        }
    }

    /// The block size, if messages are padded to one.
    pub(super) fn block_bytes(&self) -> Option<usize> {
        (!matches!(self, Self::Rc4(_))).then_some(8)
    }

    /// Encrypts or decrypts whole blocks in place.
    pub(super) fn apply(&mut self, data: &mut [u8]) {
        match self {
            Self::TripleDesEncrypting(cbc) => {
                cbc.encrypt_blocks_inout_mut(InOutBuf::from(data).into_chunks().0)
            }
            Self::TripleDesDecrypting(cbc) => {
                cbc.decrypt_blocks_inout_mut(InOutBuf::from(data).into_chunks().0)
            }
            Self::Rc4(stream) => {
                for byte in data {
                    *byte ^= stream.next_byte();
                }
            }
        }
    }
}

/// Makes two DES keys from the first 112 bits. Each byte gets seven bits, and its parity bit is left zero.
fn des_keys(key: &[u8; 16]) -> [u8; 16] {
    let bits = u128::from_be_bytes(*key);
    std::array::from_fn(|index| (bits << (7 * index) >> 120) as u8 & 0xfe)
}

pub(super) struct Rc4 {
    table: [u8; 256],
    i: u8,
    j: u8,
}

impl Rc4 {
    fn new(key: &[u8; 16]) -> Self {
        let mut table: [u8; 256] = std::array::from_fn(|index| index as u8);
        let mut j = 0u8;
        for (i, key_byte) in (0..256).zip(key.iter().cycle()) {
            j = j.wrapping_add(table[i]).wrapping_add(*key_byte);
            table.swap(i, j.into());
        }
        Self { table, i: 0, j: 0 }
    }

    fn next_byte(&mut self) -> u8 {
        self.i = self.i.wrapping_add(1);
        self.j = self.j.wrapping_add(self.table[usize::from(self.i)]);
        let i = usize::from(self.i);
        let j = usize::from(self.j);
        self.table.swap(i, j);
        self.table[usize::from(self.table[i].wrapping_add(self.table[j]))]
    }
}
