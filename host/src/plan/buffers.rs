//! The buffers that a plan's tensors are views of.

use std::sync::Arc;

use super::{MAX_ROLES, Role};
use crate::runtime::allocation::{Access, Allocation};

/// It has no destructor, so a plan's borrows end at its last use.
#[derive(Default)]
pub(super) struct Buffers<'a> {
    /// Each role's memory, and whether it is written.
    roles: [Option<(&'a Arc<Allocation>, bool)>; MAX_ROLES],
    /// A role whose tensor is in no buffer.
    pub(super) foreign: Option<&'static str>,
}

impl<'a> Buffers<'a> {
    /// # Safety
    /// The tensors of `roles` borrow their buffers for `'a`.
    #[inline]
    pub(super) unsafe fn of(roles: &[Role<'_>]) -> Self {
        let mut buffers = Self::default();
        for (role, slot) in roles.iter().zip(&mut buffers.roles) {
            let Some(tensor) = role.tensor else { continue };
            match tensor.allocation().map(std::ptr::from_ref) {
                // SAFETY: it points into the buffer.
                Some(memory) => *slot = Some((unsafe { &*memory }, role.is_written)),
                None => buffers.foreign = buffers.foreign.or(Some(role.name)),
            }
        }
        buffers
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Arc<Allocation>, bool)> + Clone {
        self.roles.iter().flatten().copied()
    }

    /// What a run claims.
    pub(super) fn uses(&self) -> impl Iterator<Item = (&Allocation, Access)> + Clone {
        self.iter().map(|(memory, is_written)| {
            (&**memory, if is_written { Access::Write } else { Access::Read })
        })
    }
}
