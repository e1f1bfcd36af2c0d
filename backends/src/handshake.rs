//! How the two ends of a connection prove a [`Secret`] to each other. No I/O happens here.
//!
//! | From   | Message     | Content                                                        |
//! |--------|-------------|----------------------------------------------------------------|
//! | caller | [`Hello`]   | a nonce, and a proof over that and the *claim*                 |
//! | callee | [`Welcome`] | another nonce, and a proof over both and the claim             |
//! | caller | [`Proof`]   | a third proof over the same, which shows that it is no replay  |
//!
//! The claim is whatever both ends must agree on, such as who calls whom. Proofs are HMAC-SHA-256.
//!
//! A hello can be replayed, so the callee knows who is there only from the third message. An end that cannot
//! wait for the other's proof may [`Seal`] what it sends meanwhile. The caller's sealed records can be replayed
//! along with its hello, so a callee that takes them must admit each claim only once.
//!
//! ```
//! use dunlin_backends::handshake::{Caller, Greeted, Secret};
//!
//! let secret = Secret::new([7; 32]);
//! let (caller, hello) = Caller::new(&secret, b"claim", [1; 16]);
//! let (callee, welcome) = Greeted::answer(&secret, b"claim", &hello, [2; 16])?;
//! callee.verify(&caller.read_welcome(&welcome)?.proof())?;
//! # Ok::<(), dunlin_backends::handshake::Unproven>(())
//! ```

mod keys;
mod seal;

use core::fmt;

use hmac_sha256::HMAC;

pub use self::keys::{KeyPair, PublicKey};
pub use self::seal::{Seal, Tag, Unseal};

/// Random bytes that are used once.
pub type Nonce = [u8; 16];
/// Shows that a secret is known, without giving it away.
pub type Proof = [u8; 32];
/// The caller's first message.
pub type Hello = [u8; size_of::<Nonce>() + size_of::<Proof>()];
/// The callee's answer.
pub type Welcome = Hello;

/// The other end does not know the secret, or its bytes were changed on the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unproven;

impl fmt::Display for Unproven {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the other end does not know the secret")
    }
}

impl core::error::Error for Unproven {}

/// What both ends know, and nobody else. It is never sent or printed.
#[derive(Clone)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Takes bytes that nobody else can guess.
    pub const fn new(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    fn mac(&self, purpose: &str, context: &[u8]) -> HMAC {
        let mut mac = HMAC::new(self.0);
        [purpose.as_bytes(), b"\0", context].into_iter().for_each(|part| mac.update(part));
        mac
    }

    fn derive(&self, purpose: &str, context: &[u8]) -> Self {
        Self(self.mac(purpose, context).finalize())
    }

    fn prove(&self, purpose: &str) -> Proof {
        self.mac(purpose, &[]).finalize()
    }

    fn verify(&self, purpose: &str, proof: &Proof) -> Result<(), Unproven> {
        self.mac(purpose, &[]).finalize_verify(proof).then_some(()).ok_or(Unproven)
    }

    /// The secret that also depends on `nonce`, and the message that proves it.
    fn greet(&self, purpose: &str, nonce: Nonce) -> (Self, Hello) {
        let (next, mut message) = (self.derive("nonce", &nonce), [0; size_of::<Hello>()]);
        let (first, second) = message.split_at_mut(nonce.len());
        first.copy_from_slice(&nonce);
        second.copy_from_slice(&next.prove(purpose));
        (next, message)
    }

    /// The same secret, from the other end's message.
    fn read_greeting(&self, purpose: &str, message: &Hello) -> Result<Self, Unproven> {
        let (nonce, proof) = message.split_last_chunk().ok_or(Unproven)?;
        let next = self.derive("nonce", nonce);
        next.verify(purpose, proof).map(|()| next)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A caller that waits for its welcome.
#[derive(Debug)]
pub struct Caller(Secret);

impl Caller {
    /// Starts a call.
    pub fn new(secret: &Secret, claim: &[u8], nonce: Nonce) -> (Self, Hello) {
        let (secret, hello) = secret.derive("claim", claim).greet("hello", nonce);
        (Self(secret), hello)
    }

    /// For what the caller sends before its proof. Take it once.
    pub fn seal(&self) -> Seal {
        Seal::new(&self.0)
    }

    /// Checks the callee's answer.
    pub fn read_welcome(&self, welcome: &Welcome) -> Result<Greeted, Unproven> {
        let of_both = self.0.read_greeting("welcome", welcome)?;
        Ok(Greeted { of_hello: self.0.clone(), of_both, is_caller: true })
    }
}

/// Either end, once it has both nonces.
#[derive(Debug)]
pub struct Greeted {
    of_hello: Secret,
    of_both: Secret,
    is_caller: bool,
}

impl Greeted {
    /// The callee's side: checks a hello.
    pub fn answer(
        secret: &Secret,
        claim: &[u8],
        hello: &Hello,
        nonce: Nonce,
    ) -> Result<(Self, Welcome), Unproven> {
        let of_hello = secret.derive("claim", claim).read_greeting("hello", hello)?;
        let (of_both, welcome) = of_hello.greet("welcome", nonce);
        Ok((Self { of_hello, of_both, is_caller: false }, welcome))
    }

    /// For what the callee sends before it has the caller's proof. Take it once.
    ///
    /// # Panics
    ///
    /// On the caller, which has [its own](Caller::seal).
    pub fn seal(&self) -> Seal {
        assert!(!self.is_caller, "two seals must not share a key");
        Seal::new(&self.of_both)
    }

    /// For what the other end has sealed.
    pub fn unseal(&self) -> Unseal {
        Unseal::new(if self.is_caller { &self.of_both } else { &self.of_hello })
    }

    /// This end's proof over both nonces. The callee needs it only to mark the end of its sealed records.
    pub fn proof(&self) -> Proof {
        self.of_both.prove(if self.is_caller { "caller" } else { "callee" })
    }

    /// Checks the other end's [`proof`](Self::proof), in constant time.
    pub fn verify(&self, proof: &Proof) -> Result<(), Unproven> {
        self.of_both.verify(if self.is_caller { "callee" } else { "caller" }, proof)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Secret = Secret::new([7; 32]);

    #[test]
    fn no_message_serves_twice_or_for_another_purpose() {
        let (caller, hello) = Caller::new(&SECRET, b"claim", [1; 16]);
        assert!(Greeted::answer(&Secret::new([8; 32]), b"claim", &hello, [2; 16]).is_err());
        assert!(Greeted::answer(&SECRET, b"other", &hello, [2; 16]).is_err());
        assert!(caller.read_welcome(&hello).is_err());

        let (callee, welcome) = Greeted::answer(&SECRET, b"claim", &hello, [2; 16]).unwrap();
        let proof = caller.read_welcome(&welcome).unwrap().proof();
        assert_eq!([callee.verify(&proof), callee.verify(&callee.proof())], [Ok(()), Err(Unproven)]);
        let (later_callee, _) = Greeted::answer(&SECRET, b"claim", &hello, [3; 16]).unwrap();
        assert_eq!(later_callee.verify(&proof), Err(Unproven));
        assert!(Caller::new(&SECRET, b"claim", [4; 16]).0.read_welcome(&welcome).is_err());
    }

    #[test]
    fn sealed_records_open_only_in_order_and_at_the_other_end() {
        let (caller, hello) = Caller::new(&SECRET, b"claim", [1; 16]);
        let (callee, welcome) = Greeted::answer(&SECRET, b"claim", &hello, [2; 16]).unwrap();
        let (mut seal, mut records) = (caller.seal(), [*b"first", *b"later"]);
        let tags = records.each_mut().map(|record| seal.seal(record));
        assert_ne!(&records[0], b"first");
        assert!(callee.unseal().unseal(&mut records[1].clone(), &tags[1]).is_err());
        let mut reflected = caller.read_welcome(&welcome).unwrap().unseal();
        assert!(reflected.unseal(&mut records[0].clone(), &tags[0]).is_err());
        let mut unseal = callee.unseal();
        records.iter_mut().zip(&tags).for_each(|(record, tag)| unseal.unseal(record, tag).unwrap());
        assert_eq!(records, [*b"first", *b"later"]);
    }

    #[test]
    fn only_the_holders_of_two_keys_share_their_secret() {
        let [one, other, third] = [1, 2, 3].map(|seed| KeyPair::new([seed; 32]));
        let secret = |own: &KeyPair, far: &KeyPair| own.agree(far.public()).unwrap().0;
        assert_eq!(secret(&one, &other), secret(&other, &one));
        assert_ne!(secret(&one, &other), secret(&third, &other));
        assert!(one.agree(PublicKey([0; 32])).is_err());
    }
}
