//! Serde values as messages.

use std::collections::BTreeMap;
use std::fmt::Debug;

use dunlin_core::SerdeError;
use serde::{Deserialize, Serialize, Serializer, ser};

use crate::*;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Config {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<u64>,
    solvers: Vec<Solver>,
    #[serde(flatten)]
    weights: BTreeMap<String, f64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Solver {
    Direct,
    Iterative { tolerance: f64 },
}

fn config() -> Config {
    Config {
        name: "ocean".repeat(LARGE),
        limit: None,
        solvers: vec![Solver::Direct, Solver::Iterative { tolerance: 1e-9 }],
        weights: [("salt".into(), 0.1)].into(),
    }
}

#[derive(Debug, Deserialize)]
struct Secret;

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(ser::Error::custom("it stays here"))
    }
}

#[derive(Debug, Deserialize)]
struct Nest(#[allow(dead_code)] Vec<Nest>);

#[track_caller]
fn fails(result: Result<impl Debug, SerdeError>, words: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(words), "{text:?} does not say {words:?}");
}

#[test]
fn a_value_is_sent_and_broadcast() {
    job(3, |world| {
        let (next, previous) = ring(world);
        let sending = world.send_serde(&config(), next, TAG).unwrap().start()?;
        let (received, status) = world.receive_serde::<Config>(Rank::ANY, TAG).unwrap();
        assert_eq!((received, status.source), (config(), previous));
        sending.wait()?;

        let mut value = if world.rank() == Rank(2) { config() } else { Config::default() };
        world.broadcast_serde(&mut value, Rank(2)).unwrap();
        assert_eq!(value, config());
        Ok(())
    });
}

#[test]
fn a_root_that_cannot_serialize_fails_on_all_ranks() {
    job(3, |world| {
        let words = if world.rank() == Rank(1) { "it stays here" } else { "failed on rank 1" };
        fails(world.broadcast_serde(&mut Secret, Rank(1)), words);
        world.barrier().run()
    });
}

#[test]
fn a_root_that_gives_an_absurd_length_fails_the_broadcast() {
    job(2, |world| {
        match world.rank() {
            Rank(0) => {
                world.broadcast(&mut (u64::MAX / 2), Rank(0)).run()?;
                world.broadcast(&mut [0u8; 0], Rank(0)).run()?;
            }
            _ => fails(world.broadcast_serde(&mut 0, Rank(0)), "must fit in memory"),
        }
        Ok(())
    });
}

#[test]
fn a_message_that_is_no_such_value_says_why() {
    job(1, |me| {
        me.send_serde(&BTreeMap::from([("name", "sea")]), Rank(0), TAG).unwrap().run()?;
        fails(me.receive_serde::<Config>(Rank(0), TAG), "what rank 0 sent: missing field `solvers`");
        let endless_array = [0x9b_u8, 0x7f, 255, 255, 255, 255, 255, 255, 255];
        for (bytes, words) in [
            (&[][..], "ends before"),
            (&endless_array, "ends before"),
            (&[0x80, 0, 0], "goes on for 2 bytes"),
            (&[0x1c], "byte 0 is not CBOR"),
            (&[0x81; LARGE], "at most 128 deep"),
        ] {
            me.send(bytes, Rank(0), TAG).run()?;
            fails(me.receive_serde::<Nest>(Rank(0), TAG), words);
        }
        Ok(())
    });
}
