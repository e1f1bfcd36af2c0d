//! How two processes come by a secret when all that passes between them can be read: X25519.

use core::fmt;

use ed25519_compact::x25519;
use hmac_sha256::Hash;

use super::{Secret, Unproven};

/// Anybody may read it, but it must come by a way that no stranger can write to. Its text is 64 hexadecimal
/// digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (high, low) = text.split_at_checked(32).filter(|_| text.len() == 64)?;
        let [high, low] = [high, low].map(|half| u128::from_str_radix(half, 16).ok().map(u128::to_be_bytes));
        [high?, low?].as_flattened().try_into().ok().map(Self)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// A public key, with the private one that never leaves this process.
pub struct KeyPair {
    private: x25519::SecretKey,
    public: PublicKey,
}

impl KeyPair {
    /// Takes random bytes.
    pub fn new(seed: [u8; 32]) -> Self {
        let private = x25519::SecretKey::new(seed);
        let public = private.recover_public_key().expect("no clamped scalar is a multiple of the order");
        Self { private, public: PublicKey(*public) }
    }

    /// What others need to agree on a secret with this process.
    pub fn public(&self) -> PublicKey {
        self.public
    }

    /// The secret that the holder of `theirs` gets from our public key. It fails for a key that nobody can hold.
    pub fn agree(&self, theirs: PublicKey) -> Result<Secret, Unproven> {
        let point = x25519::PublicKey::new(theirs.0).dh(&self.private).map_err(|_| Unproven)?;
        let keys = [self.public.0.min(theirs.0), self.public.0.max(theirs.0)];
        Ok(Secret(Hash::hash([*point, keys[0], keys[1]].as_flattened())))
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPair").field("public", &self.public).finish_non_exhaustive()
    }
}
