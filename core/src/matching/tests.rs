//! Both queues against a plain list.

use core::mem::MaybeUninit;
use std::vec;
use std::vec::Vec;

use fastrand::Rng;

use super::*;
use crate::memory::{Arena, Id, Linked, Links, Pool};

struct Entry {
    key: Key,
    turn: u64,
    links: Links<Self>,
    hooks: [Hook<Self>; 4],
}

impl Linked for Entry {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
    fn links_mut(&mut self) -> &mut Links<Self> {
        &mut self.links
    }
}

impl Receive for Entry {
    fn pattern(&self) -> Key {
        self.key
    }
    fn turn(&self) -> u64 {
        self.turn
    }
    fn set_turn(&mut self, turn: u64) {
        self.turn = turn;
    }
    fn hook(&self) -> &Hook<Self> {
        &self.hooks[0]
    }
    fn hook_mut(&mut self) -> &mut Hook<Self> {
        &mut self.hooks[0]
    }
}

impl Arrival for Entry {
    fn key(&self) -> Key {
        self.key
    }
    fn is_indexed(&self) -> bool {
        self.turn != 0
    }
    fn set_indexed(&mut self, indexed: bool) {
        self.turn = indexed.into();
    }
    fn hooks(&self) -> &[Hook<Self>; 4] {
        &self.hooks
    }
    fn hooks_mut(&mut self) -> &mut [Hook<Self>; 4] {
        &mut self.hooks
    }
}

fn matches(pattern: Key, message: Key) -> bool {
    pattern.context == message.context
        && [Rank::ANY, message.source].contains(&pattern.source)
        && [Tag::ANY, message.tag].contains(&pattern.tag)
}

fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let capacity = [3, 20, 600][random.usize(..3)];
    let (contexts, sources, tags) = (random.u64(1..4), random.u32(1..6), 1 << random.u32(..8));
    let wildcards = random.u32(..4);
    let mut memory = vec![MaybeUninit::uninit(); 1 << 17];
    let arena = &mut Arena::new(&mut memory);
    let mut pool = Pool::new(arena, capacity).unwrap();
    let mut posted = Posted::new(arena, capacity).unwrap();
    let mut unexpected = Unexpected::new(arena, capacity).unwrap();
    let (mut receives, mut messages) = (Vec::<(Id<Entry>, Key)>::new(), Vec::<(Id<Entry>, Key)>::new());
    let entry = |key| Entry { key, turn: 0, links: Links::NONE, hooks: [Hook::NONE; 4] };

    let mut arrivals_in_ten = 5;
    for step in 0..4000 {
        if step % 400 == 0 {
            arrivals_in_ten = random.u32(..=10);
        }
        let mut key = Key {
            context: Context(random.u64(..contexts) * Context::STEP),
            source: Rank(random.u32(..sources)),
            tag: Tag(random.u32(..tags)),
        };
        if random.u32(..20) == 0 {
            if !receives.is_empty() {
                let (id, _) = receives.remove(random.usize(..receives.len()));
                posted.remove(&mut pool, id);
                pool.remove(id);
            }
            if !messages.is_empty() {
                let (id, _) = messages.remove(random.usize(..messages.len()));
                unexpected.remove(&mut pool, id);
                pool.remove(id);
            }
        } else if random.u32(..10) < arrivals_in_ten {
            let expected = receives.iter().position(|&(_, pattern)| matches(pattern, key));
            let found = posted.take(&mut pool, key);
            assert_eq!(found, expected.map(|at| receives.remove(at).0), "seed {seed}, step {step}");
            if let Some(id) = found {
                pool.remove(id);
            } else if let Some(id) = pool.insert(entry(key)) {
                unexpected.push(&mut pool, id);
                messages.push((id, key));
            }
        } else {
            if random.u32(..8) < wildcards {
                key = key.widened(Kind(random.usize(1..4)));
            }
            let expected = messages.iter().position(|&(_, message)| matches(key, message));
            assert_eq!(unexpected.take(&mut pool, key, |_| false), expected.map(|at| Err(messages[at].0)));
            let found = unexpected.take(&mut pool, key, |_| true).map(Result::unwrap);
            assert_eq!(found, expected.map(|at| messages.remove(at).0), "seed {seed}, step {step}");
            if let Some(id) = found {
                pool.remove(id);
            } else if let Some(id) = pool.insert(entry(key)) {
                posted.push(&mut pool, id);
                receives.push((id, key));
            }
        }
        assert_eq!((posted.is_empty(), unexpected.is_empty()), (receives.is_empty(), messages.is_empty()));
    }
    let in_order = core::iter::successors(unexpected.iter(&pool).next(), |&id| unexpected.after(&pool, id));
    assert!(in_order.eq(messages.iter().map(|&(id, _)| id)), "seed {seed}");
}

#[test]
fn matching_agrees_with_a_plain_list() {
    (0..300).for_each(run);
}
