//! The book of allocations: who owns each, who may access it, and which were freed lately.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use crate::memory::{AddressSpace, Region};

const REMEMBERED_FREES: usize = 64;
const MAX_QUARANTINED_BYTES: usize = 1 << 20;

/// What memory holds before anything writes it: a NaN in the IEEE formats.
pub const POISON: u8 = 0xff;

pub enum Origin {
    /// A pool with these flags, of the agent with this index.
    Pool { owner: usize, flags: u32 },
    /// Ordinary host memory at this address. The region only lends it a device address.
    Locked { host: u64 },
}

pub struct Allocation {
    pub region: Arc<Region>,
    pub origin: Origin,
    /// The GPUs that may access it, by index.
    open_to: Vec<(usize, Arc<AddressSpace>)>,
}

impl Allocation {
    pub fn new(region: Arc<Region>, origin: Origin) -> Self {
        Self { region, origin, open_to: Vec::new() }
    }

    pub fn is_open_to(&self, gpu: usize) -> bool {
        self.open_to.iter().any(|(open, _)| *open == gpu)
    }

    /// Replaces the GPUs that may access it. One that stays never loses access in between.
    pub fn open_only_to(&mut self, gpus: Vec<(usize, Arc<AddressSpace>)>) {
        let before = std::mem::replace(&mut self.open_to, gpus);
        for (_, space) in before.iter().filter(|(gpu, _)| !self.is_open_to(*gpu)) {
            space.unmap(self.region.address());
        }
        if matches!(self.origin, Origin::Pool { .. }) {
            self.open_to.iter().for_each(|(_, space)| space.map(Arc::clone(&self.region)));
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.region.free();
        self.open_only_to(Vec::new());
    }
}

#[derive(Default)]
pub struct Allocations {
    live: BTreeMap<u64, Allocation>,
    used_by_owner: BTreeMap<usize, usize>,
    /// A freed host-visible region is kept while it is listed, or its address might be reused.
    freed: VecDeque<(Range<u64>, Option<Arc<Region>>)>,
}

impl Allocations {
    pub fn insert(&mut self, allocation: Allocation) {
        if let Origin::Pool { owner, .. } = allocation.origin {
            *self.used_by_owner.entry(owner).or_default() += allocation.region.size();
        }
        self.live.insert(allocation.region.address(), allocation);
    }

    /// Frees the allocation that starts at `address`, and returns its size.
    pub fn remove(&mut self, address: u64) -> Option<usize> {
        let allocation = self.live.remove(&address)?;
        let region = &allocation.region;
        if let Origin::Pool { owner, .. } = allocation.origin {
            *self.used_by_owner.entry(owner).or_default() -= region.size();
        }
        if !region.is_host_visible() || region.size() <= MAX_QUARANTINED_BYTES {
            self.freed.truncate(REMEMBERED_FREES - 1);
            let kept = region.is_host_visible().then(|| Arc::clone(region));
            self.freed.push_front((address..address + region.size() as u64, kept));
        }
        Some(region.size())
    }

    pub fn clear(&mut self) {
        self.live.clear();
        self.used_by_owner.clear();
    }

    /// The allocation that holds the byte at `address`.
    pub fn find(&self, address: u64) -> Option<&Allocation> {
        let (_, allocation) = self.live.range(..=address).next_back()?;
        allocation.region.contains(address, 1).then_some(allocation)
    }

    pub fn starting_at(&mut self, address: u64) -> Option<&mut Allocation> {
        self.live.get_mut(&address)
    }

    /// The device address of the range locked at `address`.
    pub fn locked_at(&self, address: u64) -> Option<u64> {
        let is_it =
            |a: &&Allocation| matches!(a.origin, Origin::Locked { host } if host == address);
        self.live.values().rfind(is_it).map(|allocation| allocation.region.address())
    }

    pub fn used(&self, owner: usize) -> usize {
        self.used_by_owner.get(&owner).copied().unwrap_or(0)
    }

    pub fn was_freed(&self, address: u64) -> bool {
        self.freed.iter().any(|(range, _)| range.contains(&address))
    }

    /// Whether an address in no allocation could be the host's own memory.
    pub fn may_be_ordinary(&self, address: u64) -> bool {
        // Device addresses start where an x86-64 process's end. Other hosts have no such line.
        let is_device = cfg!(target_arch = "x86_64") && address >= 1 << 47;
        address != 0 && !is_device && !self.was_freed(address)
    }

    /// Why a GPU cannot reach an address.
    pub fn why_unreachable(&self, address: u64) -> String {
        let reason = match self.find(address).map(|allocation| &allocation.origin) {
            Some(Origin::Pool { .. }) => "has not been opened to this GPU with allow_access",
            Some(Origin::Locked { .. }) => "is locked memory, which only the GPUs named may copy",
            None if self.was_freed(address) => "is in an allocation that was freed",
            None => "is in no allocation",
        };
        format!("{address:#x} {reason}")
    }
}
