//! The cards of this host, and their ports.

use std::net::Ipv6Addr;
use std::{fs, io, ptr, slice};

use ibverbs::GidEntry;
use ibverbs_sys as ffi;

use super::{Owned, checked, text};
use crate::address::{Fabric, Gid};

/// `IBV_QPF_GRH_REQUIRED`, which virtual ports have.
const NEEDS_GIDS: u8 = 1;

/// The vendor's OUI, and its PCI id.
const MELLANOX: [u32; 2] = [0x02c9, 0x15b3];

/// Soft-RoCE's vendor in older and newer kernels.
const SOFT_ROCE: [u32; 2] = [0, 0xff_ffff];

/// Until mid-2022 the mlx5 provider overran a send queue with a bind that wrapped round its end. The name of
/// its file, `libmlx5.so.1.ABI.RELEASE.PATCH`, tells the release of rdma-core.
fn mlx5_binds_safely(maps: &str) -> bool {
    let release = || maps.split_once("/libmlx5.so.1.")?.1.split(['.', '\n']).nth(1)?.parse::<u32>().ok();
    release().is_some_and(|release| release >= 44)
}

/// An open device.
pub(crate) struct Card {
    pub name: String,
    pub(super) context: Owned<ffi::ibv_context>,
    pub(super) limits: ffi::ibv_device_attr,
    has_windows: bool,
}

pub(crate) struct Port {
    /// Its state, unless that is active.
    pub down: Option<&'static str>,
    pub lid: u16,
    /// The LID of its subnet manager.
    pub manager: u16,
    pub needs_gids: bool,
    pub mtu: u16,
    pub longest_message: u32,
    /// In tenths of Gbit/s.
    pub rate: u32,
    pub gids: Vec<Gid>,
    /// Its table of partition keys.
    pub partitions: Vec<u16>,
}

/// Each InfiniBand or RoCE device by name, opened if it is `wanted`.
pub(crate) fn cards(wanted: impl Fn(&str) -> bool) -> io::Result<Vec<(String, Option<io::Result<Card>>)>> {
    let mut count = 0;
    // SAFETY: it writes only `count`.
    let list = unsafe { ffi::ibv_get_device_list(&mut count) };
    if list.is_null() {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the list holds `count` devices until it is freed.
    let devices = unsafe { slice::from_raw_parts(list, count as usize) };
    // SAFETY: as above. iWARP needs a connection manager, and the rest have no reliable connections.
    let usable =
        devices.iter().filter(|&&device| unsafe { (*device).transport_type } == ffi::IBV_TRANSPORT_IB);
    let mut cards = Vec::from_iter(usable.map(|device| {
        let name = ibverbs::Device::from(device).name().unwrap_or_default().to_string_lossy().into_owned();
        // SAFETY: as above.
        let card = wanted(&name).then(|| unsafe { Card::open(*device, name.clone()) });
        (name, card)
    }));
    // SAFETY: it is not used again, and devices that were opened stay valid.
    unsafe { ffi::ibv_free_device_list(list) };
    cards.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(cards)
}

/// Returns whether the kernel gives a forked child its own copy of registered pages, as Linux has since 5.12.
/// Otherwise libibverbs is told to leave such pages out of the child.
pub(crate) fn protect_forks() -> bool {
    // SAFETY: neither has preconditions. The second fails if the program has registered memory already,
    // and has thereby made its own choice.
    unsafe {
        let is_copied = ffi::ibv_is_fork_initialized() == ffi::IBV_FORK_UNNEEDED;
        if !is_copied {
            ffi::ibv_fork_init();
        }
        is_copied
    }
}

impl Card {
    /// # Safety
    ///
    /// `device` is in a list that has not been freed.
    unsafe fn open(device: *mut ffi::ibv_device, name: String) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        let context = unsafe { Owned::new(ffi::ibv_open_device(device), ffi::ibv_close_device) }?;
        let mut limits = ffi::ibv_device_attr::default();
        // SAFETY: the context is open, and only `limits` is written.
        checked(unsafe { ffi::ibv_query_device(context.raw(), &mut limits) })?;
        let is_registered =
            limits.device_cap_flags & ffi::IBV_DEVICE_MEM_WINDOW_TYPE_2B != 0 && limits.max_mw > 0;
        let binds_safely =
            || fs::read_to_string("/proc/self/maps").is_ok_and(|maps| mlx5_binds_safely(&maps));
        let has_windows = is_registered && (!MELLANOX.contains(&limits.vendor_id) || binds_safely());
        Ok(Self { name, context, limits, has_windows })
    }

    pub fn ports(&self) -> u8 {
        self.limits.phys_port_cnt
    }

    pub fn is_soft_roce(&self) -> bool {
        SOFT_ROCE.contains(&self.limits.vendor_id)
    }

    /// How many reads a queue pair can have in flight, in both directions.
    pub fn reads(&self) -> u32 {
        self.limits.max_qp_rd_atom.min(self.limits.max_qp_init_rd_atom).max(0) as u32
    }

    /// Whether it has windows that only the peer of one queue pair can use.
    pub fn has_windows(&self) -> bool {
        self.has_windows
    }

    /// The most entries in a send queue, a shared receive queue and a completion queue.
    pub fn depths(&self) -> [u32; 3] {
        let limits = &self.limits;
        let receives = if limits.max_srq > 0 { limits.max_srq_wr } else { 0 };
        [limits.max_qp_wr, receives, limits.max_cqe].map(|depth| depth.max(0) as u32)
    }

    pub fn port(&self, number: u8) -> io::Result<Port> {
        let mut port = ffi::ibv_port_attr::default();
        // SAFETY: the exported function writes an older structure, with which this one begins.
        checked(unsafe { ffi::ibv_query_port(self.context.raw(), number, ptr::from_mut(&mut port).cast()) })?;
        let is_active = port.state == ffi::ibv_port_state::IBV_PORT_ACTIVE;
        let is_ethernet = u32::from(port.link_layer) == ffi::IBV_LINK_LAYER_ETHERNET;
        // Each is one bit.
        let lanes = [1, 4, 8, 12, 2].get(port.active_width.trailing_zeros() as usize);
        let speed = [25, 50, 100, 100, 140, 250, 500, 1000].get(port.active_speed.trailing_zeros() as usize);
        Ok(Port {
            // SAFETY: it returns a constant for any state.
            down: (!is_active).then(|| unsafe { text(ffi::ibv_port_state_str(port.state)) }),
            lid: port.lid,
            manager: port.sm_lid,
            // Ethernet has only the default partition, and not every driver lists it.
            partitions: if is_ethernet { vec![u16::MAX] } else { self.partitions(number, port.pkey_tbl_len) },
            needs_gids: is_ethernet || port.flags & NEEDS_GIDS != 0,
            mtu: 128 << port.active_mtu.clamp(1, ffi::IBV_MTU_4096),
            longest_message: port.max_msg_sz,
            rate: lanes.unwrap_or(&1) * speed.unwrap_or(&0),
            gids: if is_active { self.gids(number, port.gid_tbl_len.max(1) as usize)? } else { Vec::new() },
        })
    }

    /// An entry that cannot be read counts as empty.
    fn partitions(&self, port: u8, len: u16) -> Vec<u16> {
        let query = |index: u16| {
            let mut key = 0;
            // SAFETY: the context is open, and only `key` is written.
            unsafe { ffi::ibv_query_pkey(self.context.raw(), port, index.into(), &mut key) };
            u16::from_be(key)
        };
        (0..len).map(query).collect()
    }

    fn gids(&self, port: u8, per_port: usize) -> io::Result<Vec<Gid>> {
        let mut table = vec![ffi::ibv_gid_entry::default(); per_port * usize::from(self.ports())];
        let (context, entry_size) = (self.context.raw(), size_of::<ffi::ibv_gid_entry>());
        // SAFETY: it writes at most as many entries, of this size, as the table has.
        let count =
            unsafe { ffi::_ibv_query_gid_table(context, table.as_mut_ptr(), table.len(), 0, entry_size) };
        table.truncate(usize::try_from(count).map_err(|_| io::Error::from_raw_os_error(-count as i32))?);
        let entries = table.into_iter().map(GidEntry::from).filter(|entry| entry.port_num == port.into());
        let gids = entries.filter_map(|GidEntry { gid, gid_index, gid_type, .. }| {
            let fabric = match gid_type {
                ffi::IBV_GID_TYPE_IB => Fabric::InfiniBand,
                ffi::IBV_GID_TYPE_ROCE_V1 => Fabric::RoceV1,
                ffi::IBV_GID_TYPE_ROCE_V2 => Fabric::RoceV2,
                _ => return None,
            };
            let value =
                Ipv6Addr::from(u128::from(gid.subnet_prefix()) << 64 | u128::from(gid.interface_id()));
            Some(Gid { index: gid_index.try_into().ok()?, fabric, value })
        });
        Ok(gids.collect())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_known_and_recent_mlx5_provider_binds_windows() {
        let safe = |file| super::mlx5_binds_safely(&format!("7f00-7f10 r--p 0 08:01 12 /usr/lib/{file}\n"));
        assert!(safe("libmlx5.so.1.24.44.0") && !safe("libmlx5.so.1.22.39.0") && !safe("libmlx5.so.1"));
    }
}
