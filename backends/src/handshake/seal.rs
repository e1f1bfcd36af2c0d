//! Records that only the other end can read, and only in order: ChaCha20-Poly1305.

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit, Nonce};

use super::{Secret, Unproven};

/// Goes with a sealed record, and shows that it is whole.
pub type Tag = [u8; 16];

/// One direction's key, and how many records it has served for.
struct Cipher(ChaCha20Poly1305, u64);

impl Cipher {
    fn new(secret: &Secret) -> Self {
        Self(ChaCha20Poly1305::new(&secret.derive("seal", &[]).0.into()), 0)
    }

    fn next_nonce(&mut self) -> Nonce {
        self.1 += 1;
        let mut nonce = Nonce::default();
        nonce[..size_of::<u64>()].copy_from_slice(&self.1.to_le_bytes());
        nonce
    }
}

/// The sender's end.
pub struct Seal(Cipher);

impl Seal {
    pub(super) fn new(secret: &Secret) -> Self {
        Self(Cipher::new(secret))
    }

    /// Encrypts the next record in place.
    pub fn seal(&mut self, record: &mut [u8]) -> Tag {
        let nonce = self.0.next_nonce();
        self.0.0.encrypt_inout_detached(&nonce, &[], record.into()).expect("it is under 256 GiB").into()
    }
}

/// The receiver's end.
pub struct Unseal(Cipher);

impl Unseal {
    pub(super) fn new(secret: &Secret) -> Self {
        Self(Cipher::new(secret))
    }

    /// Decrypts the next record in place.
    pub fn unseal(&mut self, record: &mut [u8], tag: &Tag) -> Result<(), Unproven> {
        let nonce = self.0.next_nonce();
        self.0.0.decrypt_inout_detached(&nonce, &[], record.into(), tag.into()).map_err(|_| Unproven)
    }
}
