//! Memory as an emulated GPU sees it: regions, and the set of them that one GPU may access.

mod region;
mod shadow;

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

pub use region::{MemoryError, Region};

/// The regions that one GPU may access. It can change while a dispatch runs.
#[derive(Debug, Default)]
pub struct AddressSpace {
    regions: RwLock<BTreeMap<u64, Arc<Region>>>,
}

impl AddressSpace {
    /// Opens a region to the GPU.
    pub fn map(&self, region: Arc<Region>) {
        let mut regions = self.regions.write().unwrap_or_else(PoisonError::into_inner);
        regions.insert(region.address(), region);
    }

    /// Closes the region that starts at `address`, and returns it.
    pub fn unmap(&self, address: u64) -> Option<Arc<Region>> {
        self.regions.write().unwrap_or_else(PoisonError::into_inner).remove(&address)
    }

    /// The region that holds the byte at `address`.
    pub fn find(&self, address: u64) -> Option<Arc<Region>> {
        let regions = self.regions.read().unwrap_or_else(PoisonError::into_inner);
        let (_, region) = regions.range(..=address).next_back()?;
        region.contains(address, 1).then(|| Arc::clone(region))
    }
}
