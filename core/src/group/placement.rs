//! Where the members of a group run, and which parts of a reduction each host can work out alone.
//!
//! A *piece* is a subtree of the [`Pairing`] whose ranks are all on one host, and whose parent's are not.

use crate::memory::{Heap, Lease};
use crate::sort::sort_by_key;
use crate::tree::Pairing;

/// Combines the second slot into the first.
pub type Step = [u32; 2];

#[derive(Clone, Copy)]
pub struct Host {
    id: u32,
    /// How many ranks the hosts before it have.
    pub first_rank: u32,
    /// How many pieces the hosts before it have.
    pub first_piece: u32,
}

/// The same on every member, apart from what is said to be this host's.
#[derive(Default)]
pub struct Placement {
    /// Host by host, and rising within each.
    pub ranks: Lease<u32>,
    /// One more than there are, which holds the totals. Empty if there is nothing to gain from them.
    pub hosts: Lease<Host>,
    /// The steps that make this host's pieces, with a slot for each of its ranks.
    pub near_steps: Lease<Step>,
    /// The slots that then hold them.
    pub near_pieces: Lease<u32>,
    /// The steps that make the result, with a slot for each piece. The last one leaves it in its first.
    pub far_steps: Lease<Step>,
    /// The most slots that any host needs, for its ranks or for all pieces.
    pub most_slots: u32,
    /// Whether the pairing of the hosts, over that of each one's ranks, is the pairing of all.
    pub is_regular: bool,
}

/// Calls `visit` with the first ranks of the two halves of each subtree, children first, and with the host
/// that has all of the subtree, if one does. Returns the same for the `len` nodes from `node` on.
fn walk(
    pairing: Pairing,
    (node, len): (u32, u32),
    host_of: &impl Fn(u32) -> u32,
    visit: &mut impl FnMut(Step, Option<u32>),
) -> (u32, Option<u32>) {
    let [(left, left_host), (right, right_host)] = if len > 1 {
        [node, node + len / 2].map(|half| walk(pairing, (half, len / 2), host_of, visit))
    } else {
        let rank = pairing.holder(node);
        let Some(twin) = pairing.twin(rank) else { return (rank, Some(host_of(rank))) };
        [rank, twin].map(|rank| (rank, Some(host_of(rank))))
    };
    let host = left_host.filter(|_| left_host == right_host);
    visit([left, right], host);
    (left, host)
}

fn collect<I: Copy>(heap: &mut Heap, mut items: impl Iterator<Item = I> + Clone) -> Option<Lease<I>> {
    heap.lease(items.clone().count(), |_| items.next().expect("the items were counted"))
}

impl Placement {
    /// `None` if the heap is full.
    pub fn new(heap: &mut Heap, size: u32, me: u32, host_of: impl Fn(u32) -> u32) -> Option<Lease<Self>> {
        let mut this = heap.lease(1, |_| Self::default())?;
        if this[0].fill(heap, size, me, &host_of).is_none() {
            Self::restore(this, heap);
            return None;
        }
        Some(this)
    }

    pub fn restore(mut lease: Lease<Self>, heap: &mut Heap) {
        if let Some(this) = lease.first_mut().map(core::mem::take) {
            heap.restore(this.hosts);
            [this.ranks, this.near_pieces].into_iter().for_each(|table| heap.restore(table));
            [this.near_steps, this.far_steps].into_iter().for_each(|table| heap.restore(table));
        }
        heap.restore(lease);
    }

    fn fill(&mut self, heap: &mut Heap, size: u32, me: u32, host_of: &impl Fn(u32) -> u32) -> Option<()> {
        self.ranks = collect(heap, 0..size)?;
        sort_by_key(&mut self.ranks, &|rank| u64::from(host_of(rank)) << 32 | u64::from(rank));
        let id_at = |at: u32| self.ranks.get(at as usize).map(|&rank| host_of(rank));
        let starts = (0..=size).filter(|&at| at == 0 || id_at(at) != id_at(at - 1));
        let count = starts.clone().count() as u32 - 1;
        if count == 1 || count == size {
            heap.restore(core::mem::take(&mut self.ranks));
            return Some(());
        }
        let host = |at| Host { id: id_at(at).unwrap_or(u32::MAX), first_rank: at, first_piece: 0 };
        self.hosts = collect(heap, starts.map(host))?;
        let sizes = self.hosts.windows(2).map(|pair| pair[1].first_rank - pair[0].first_rank);
        self.most_slots = sizes.max().unwrap_or(0);
        self.is_regular = size.is_power_of_two() && self.most_slots * count == size && self.ranks.is_sorted();

        let mut pieces = heap.lease(size as usize, |_| Some(0))?;
        let planned = self.plan(heap, &mut pieces, host_of(me), host_of);
        heap.restore(pieces);
        planned
    }

    /// `pieces` comes to hold, for each rank that begins a piece, that piece's slot.
    fn plan(
        &mut self,
        heap: &mut Heap,
        pieces: &mut [Option<u32>],
        here: u32,
        host_of: &impl Fn(u32) -> u32,
    ) -> Option<()> {
        let pairing = Pairing::new(pieces.len() as u32, 0);
        walk(pairing, (0, pairing.nodes), host_of, &mut |[_, right], host| {
            pieces[right as usize].take_if(|_| host.is_some());
        });
        let mut total = 0;
        for host in 1..self.hosts.len() {
            for &rank in self.ranks_on(host as u32 - 1) {
                if let Some(slot) = &mut pieces[rank as usize] {
                    (*slot, total) = (total, total + 1);
                }
            }
            self.hosts[host].first_piece = total;
        }
        self.most_slots = self.most_slots.max(total);

        let host = self.host_with(here);
        let near = self.ranks_on(host);
        let (near_len, heads) =
            (near.len(), (0..).zip(near).filter(|&(_, &rank)| pieces[rank as usize].is_some()));
        self.near_pieces = collect(heap, heads.map(|(slot, _)| slot))?;
        self.near_steps = heap.lease(near_len - self.near_pieces.len(), |_| [0; 2])?;
        self.far_steps = heap.lease(total as usize - 1, |_| [0; 2])?;
        let (mut near, mut far) = (0, 0);
        walk(pairing, (0, pairing.nodes), host_of, &mut |ranks, whole_on| match whole_on {
            None => {
                self.far_steps[far] = ranks.map(|rank| pieces[rank as usize].unwrap_or(0));
                far += 1;
            }
            Some(id) if id == here => {
                self.near_steps[near] = ranks.map(|rank| self.index_on(host, rank));
                near += 1;
            }
            Some(_) => {}
        });
        Some(())
    }

    pub fn host_with(&self, id: u32) -> u32 {
        self.hosts.partition_point(|host| host.id < id) as u32
    }

    pub fn ranks_on(&self, host: u32) -> &[u32] {
        let [start, end] = [host, host + 1].map(|host| self.hosts[host as usize].first_rank as usize);
        &self.ranks[start..end]
    }

    pub fn index_on(&self, host: u32, rank: u32) -> u32 {
        self.ranks_on(host).partition_point(|&other| other < rank) as u32
    }
}
