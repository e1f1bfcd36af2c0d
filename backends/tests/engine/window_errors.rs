//! Windows with wrong calls, full pools, deaths and damaged frames.

use std::cell::Cell;

use dunlin_core::LockMode::{Exclusive, Shared};
use dunlin_core::raw::{Access, Effect, Flavor, Synchronize};
use dunlin_core::transport::Loss;
use dunlin_core::{Error, Rank, WindowError};
use fastrand::Rng;

use crate::array::Array;
use crate::job::{Node, Setup};
use crate::window::{
    self, ADD, FENCE, FLUSH, LAST_FENCE, Result, Site, Window, array_of, lock, unlock, words_of,
};
use crate::{for_seeds, mix, pick};

const LOCK_ALL: Synchronize = Synchronize::LockAll { is_checked: true };

#[test]
fn an_access_beyond_a_part_gives_the_numbers_and_touches_nothing() {
    for_seeds(120, |seed| {
        let site = Site::random(3, seed, 90);
        window::setup(3, seed).run(async |node| {
            let window = site.open(node).await;
            for round in 0..8 {
                let (target, count) = (node.below(3) as u32, [1, 3, 80][node.below(3)]);
                let len = site.words[target as usize] as i64;
                let (word, array) =
                    ([-1, len - count + 1][node.below(2)], array_of(0, &vec![9; count as usize]));
                let access =
                    window.plain((target, word), [Effect::Put, Effect::Get, ADD][node.below(3)], &array);
                let epoch =
                    if round % 2 == 0 { [FENCE; 2] } else { [lock(target, Shared, true), unlock(target)] };
                window.sync(epoch[0]).await.unwrap();
                let made = window.access(access).await;
                let error = made.and(window.sync(epoch[1]).await).unwrap_err();
                let part = (len as u64 * 8, if site.counts_words { 8 } else { 1 });
                let expected = WindowError::Range {
                    rank: Rank(target),
                    displacement: access.displacement,
                    span: (0, count as u64 * 8),
                    part: Some(part).filter(|_| site.flavor != Flavor::Dynamic),
                };
                assert_eq!((error, words_of(&array)), (expected, vec![9; count as usize]));
            }
            node.barrier().await.unwrap();
            assert!(window.peek(node.rank).iter().all(|&word| word == 0));
            window.free().await;
        });
    });
}

/// Waits until all ranks have come here so many times, with no message.
async fn meet(node: &Node<'_>, count: &Cell<u32>, times: u32) {
    count.update(|count| count + 1);
    node.until(|_| (count.get() >= times * node.size).then_some(())).await;
}

#[track_caller]
fn refused(result: Result<()>, words: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(words), "{text:?} does not say {words:?}");
}

#[test]
fn a_call_that_suits_no_epoch_is_refused() {
    for_seeds(12, |seed| {
        let site = Site::random(3, seed, 4);
        window::setup(3, seed).run(async |node| {
            let (window, word) = (site.open(node).await, array_of(0, &[1]));
            let put = |rank| window.plain((rank, 0), Effect::Put, &word);
            refused(window.access(put(1)).await, "rank 1 is accessed outside any epoch");
            refused(window.sync(unlock(1)).await, "rank 1 is not locked");
            refused(window.sync(Synchronize::UnlockAll).await, "not locked on all");
            refused(window.sync(Synchronize::Complete).await, "no access epoch");
            refused(window.sync(Synchronize::Wait).await, "no exposure epoch");
            refused(window.sync(FLUSH).await, "no epoch is open");

            window.sync(lock(1, Shared, true)).await.unwrap();
            refused(window.access(put(2)).await, "rank 2 is not among the locked");
            refused(window.sync(lock(1, Shared, true)).await, "rank 1 is locked already");
            refused(window.sync(FENCE).await, "unlock it first");
            refused(node.engine().close_window(window.id), "unlock it first");
            let (longer, beyond) = (array_of(0, &[1, 2]), Access { rank: Rank(3), ..put(1) });
            refused(
                window.access(Access { source: longer.source(), ..put(1) }).await,
                "16 bytes of data do not fit in 8",
            );
            assert_eq!(window.access(beyond).await, Err(Error::NoSuchRank { rank: Rank(3), size: 3 }.into()));
            window.sync(unlock(1)).await.unwrap();

            window.sync_with(Synchronize::Start, &[]).await.unwrap();
            refused(window.access(put(0)).await, "rank 0 is not in the group");
            window.sync(Synchronize::Complete).await.unwrap();
            window.sync(LAST_FENCE).await.unwrap();
            refused(window.access(put(0)).await, "outside any epoch");
            assert!(window.peek(node.rank).iter().all(|&word| word == 0));
            window.free().await;
            assert_eq!(window.sync(FENCE).await, Err(WindowError::Stale));
        });
    });
}

#[test]
fn a_dead_holder_is_an_error_for_those_who_wait() {
    for_seeds(200, |seed| {
        let (site, is_held, done) = (Site::random(4, seed, 1), Cell::new(false), Cell::new(0));
        Setup { is_tidy: false, ..window::setup(4, seed) }.run(async |node| {
            let (window, one) = (site.open(node).await, array_of(0, &[1]));
            node.barrier().await.unwrap();
            done.update(|count| count + 1);
            if node.rank == 1 {
                node.until(|_| (done.get() == 4).then_some(())).await;
                window.sync(lock(0, [Shared, Exclusive][node.below(2)], false)).await.unwrap();
                is_held.set(true);
                node.pause(node.below(40)).await;
                return node.die();
            }
            node.until(|_| is_held.get().then_some(())).await;
            // The target itself may have no reason to ask after anyone.
            if seed >> node.rank & 1 == 1 || node.rank == 2 && seed & 9 == 0 {
                let outcome = async {
                    window.sync(lock(0, Exclusive, node.below(2) == 0)).await?;
                    let made = window.access(window.plain((0, 0), ADD, &one)).await;
                    made.and(window.sync(unlock(0)).await)
                };
                assert_eq!(outcome.await, Err(WindowError::Broken { rank: Rank(0), holder: Rank(1) }));
                assert_eq!(window.peek(0)[0], 0);
            }
            done.update(|count| count + 1);
            node.until(|_| (done.get() == 7).then_some(())).await;
            window.close();
        });
    });
}

/// One epoch of each rank's own choice, or of a kind that all share. It is closed whatever fails.
async fn epoch(node: &Node<'_>, window: Window<'_, '_>, style: u64, arrays: &[Array; 3]) -> Result<()> {
    let (target, all) = (node.below(node.size as usize) as u32, Vec::from_iter(0..node.size));
    let (opened, closing) = match style % 4 {
        0 => (window.sync(FENCE).await, vec![LAST_FENCE]),
        1 => {
            let posted = window.sync_with(Synchronize::Post, &all).await;
            let started = window.sync_with(Synchronize::Start, &all).await;
            (posted.and(started), vec![Synchronize::Complete, Synchronize::Wait])
        }
        _ if node.below(3) == 0 => (Ok(window.sync(LOCK_ALL).await?), vec![Synchronize::UnlockAll]),
        _ => {
            window.sync(lock(target, [Shared, Exclusive][node.below(2)], node.below(2) == 0)).await?;
            (Ok(()), vec![unlock(target)])
        }
    };
    let mut outcome = opened;
    for _ in 0..if opened.is_ok() { 1 + node.below(4) } else { 0 } {
        let choice = node.below(4);
        let mut access =
            window.plain((target, 0), [Effect::Put, Effect::Get, ADD, ADD][choice], &arrays[choice % 2]);
        if choice == 3 {
            access.result = Some(arrays[2].target());
        }
        outcome = outcome.and(window.access(access).await);
    }
    for call in closing {
        outcome = outcome.and(window.sync(call).await);
    }
    outcome
}

fn arrays(node: &Node) -> [Array; 3] {
    let words = vec![1; [1, 40][node.below(2)]];
    [(); 3].map(|()| array_of(node.below(8).saturating_sub(3), &words))
}

#[test]
fn a_death_at_any_time_ends_every_epoch() {
    for_seeds(300, |seed| {
        let (ranks, random) = (2 + seed as u32 % 4, &mut Rng::with_seed(!seed));
        let (victim, round) = (random.u32(..ranks), random.u32(..pick(&mut random.clone(), &[150, 900])));
        let site = Site::random(ranks, seed, 40);
        Setup { death: Some((victim, round)), ..window::setup(ranks, seed) }.run(async |node| {
            let Ok(window) = site.try_open(node).await else { return node.leave().await };
            let (arrays, mut round) = (arrays(node), 0);
            let error = loop {
                match epoch(node, window, mix(&[seed, round / 3]), &arrays).await {
                    Ok(()) => round += 1,
                    Err(error) => break error,
                }
            };
            match error {
                WindowError::Lost { rank, loss } => assert_eq!(rank.0 == victim, loss == Loss::Died),
                WindowError::Engine(Error::PeerLost { .. }) | WindowError::Broken { .. } => {}
                // Others close their side, and a copy can find its target gone.
                WindowError::Abandoned(_) | WindowError::BadMemory(_) => {}
                _ => panic!("{error}"),
            }
            window.close();
            node.leave().await;
        });
    });
}

#[test]
fn a_target_that_closes_its_window_answers_those_in_its_queue() {
    for_seeds(20, |seed| {
        let (site, stage) = (Site::new(Flavor::Created, &[0, 1, 2], 1), Cell::new(0));
        let reach =
            async |node: &Node<'_>, wanted| node.until(|_| (stage.get() >= wanted).then_some(())).await;
        window::setup(3, seed).run(async |node| {
            let window = site.open(node).await;
            reach(node, [1, 0, 1][node.rank as usize]).await;
            match node.rank {
                0 => node.pause(node.below(200)).await,
                1 => {
                    window.sync(lock(0, Exclusive, false)).await.unwrap();
                    stage.set(1);
                    reach(node, 2).await;
                    assert_eq!(window.sync(unlock(0)).await, Err(WindowError::Abandoned(Rank(0))));
                }
                _ => {
                    assert_eq!(
                        window.sync(lock(0, Shared, false)).await,
                        Err(WindowError::Abandoned(Rank(0)))
                    );
                    stage.set(2);
                }
            }
            window.close();
            node.barrier().await.unwrap();
        });
    });
}

#[test]
fn a_death_spoils_no_lane_for_the_next_target() {
    for_seeds(4, |seed| {
        let (site, mut setup) = (Site::new(Flavor::Created, &[0; 10], 1), Setup { seed, ..Setup::calm(10) });
        (setup.fabric.can_copy, setup.is_tidy) = (true, false);
        let (opened, stage) = (Cell::new(0), Cell::new(0));
        setup.run(async |node| {
            let (window, word) = (site.open(node).await, array_of(0, &[5]));
            opened.update(|count| count + 1);
            if node.rank == 1 {
                node.away(node.until(|_| (stage.get() == 1).then_some(()))).await;
                return node.die();
            } else if node.rank == 0 {
                node.until(|_| (opened.get() == 10).then_some(())).await;
                window.sync(LOCK_ALL).await.unwrap();
                window.access(window.plain((1, 0), Effect::Put, &word)).await.unwrap();
                stage.set(1);
                assert_eq!(
                    window.sync(FLUSH).await,
                    Err(WindowError::Lost { rank: Rank(1), loss: Loss::Died })
                );
                window.access(window.plain((9, 0), Effect::Put, &word)).await.unwrap();
                window.sync(Synchronize::UnlockAll).await.unwrap();
                assert_eq!(window.peek(9), [5]);
                stage.set(2);
            }
            node.until(|_| (stage.get() == 2).then_some(())).await;
            window.close();
        });
    });
}

#[test]
fn locks_that_find_no_room_fail_and_leave_none_behind() {
    let refusals = Cell::new(0);
    for_seeds(40, |seed| {
        let (site, mut setup) = (Site::new(Flavor::Created, &[0, 1, 2, 3, 4], 1), Setup::random(5, seed));
        (setup.segment, setup.limits.heap) = (256, 20 << 10);
        setup.run(async |node| {
            let windows = [site.open(node).await, site.open(node).await, site.open(node).await];
            let (one, mut added) = (array_of(0, &[1]), 0);
            for _ in 0..4 {
                let mut outcomes = Vec::new();
                for window in windows {
                    window.sync(LOCK_ALL).await.unwrap();
                }
                for window in windows {
                    outcomes.push(window.access(window.plain((0, 0), ADD, &one)).await);
                }
                node.dawdle().await;
                for (window, made) in windows.into_iter().zip(outcomes) {
                    let flushed = window.sync(FLUSH).await;
                    match made.and(flushed).and(window.sync(Synchronize::UnlockAll).await) {
                        Ok(()) => added += 1,
                        Err(error) => {
                            assert_eq!(error, WindowError::Refused(Rank(0)));
                            refusals.update(|count| count + 1);
                        }
                    }
                }
            }
            let added = node.sum(added).await;
            assert!(windows.iter().map(|window| window.peek(0)[0]).sum::<u64>() >= added);
            for window in windows {
                window.sync(lock(0, Exclusive, false)).await.unwrap();
                window.sync(unlock(0)).await.unwrap();
                window.free().await;
            }
        });
    });
    assert!(refusals.get() > 0);
}

#[test]
fn damaged_frames_of_windows_never_cause_a_panic() {
    let garbled = Cell::new(0);
    for_seeds(500, |seed| {
        let ranks = 2 + seed as u32 % 3;
        let (site, met) = (Site::random(ranks, seed, 40), Cell::new(0));
        Setup { is_noisy: true, is_tidy: false, lingers: true, ..window::setup(ranks, seed) }.run(
            async |node| {
                let noise = node.engine().transport().noise.take();
                meet(node, &met, 1).await;
                let (window, arrays) = (site.open(node).await, arrays(node));
                meet(node, &met, 2).await;
                node.engine().transport().noise = noise;
                for _ in 0..12 {
                    let outcome = epoch(node, window, 2, &arrays).await;
                    garbled.update(|count| {
                        count
                            + u32::from(matches!(outcome, Err(WindowError::Lost { loss: Loss::Garbled, .. })))
                    });
                }
                arrays.into_iter().for_each(|array| node.keep(array));
            },
        );
    });
    assert!(garbled.get() > 0);
}
