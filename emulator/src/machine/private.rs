//! A wave's scratch memory: a private segment for each lane, which holds spills and arrays.

use super::fault::{FaultKind, Step, require_written};
use super::registers::Registers;
use super::staging::Staging;
use crate::isa::Private;
use crate::isa::lanes::each_lane;

#[derive(Default)]
pub struct Segments {
    /// The bytes of one lane's.
    size: usize,
    values: Vec<u8>,
    shadows: Vec<u8>,
}

impl Segments {
    pub fn reset(&mut self, size: u32) {
        self.size = size as usize;
        self.shadows.clear();
    }

    #[inline(never)]
    pub fn execute(
        &mut self,
        registers: &mut Registers,
        staging: &mut Staging,
        access: &Private,
        strict: bool,
    ) -> Step {
        let (exec, scalar, file) =
            (registers.scalar.exec()?, &registers.scalar, &mut registers.vector);
        let (size, lanes) = (self.size, scalar.lanes.count_ones() as usize);
        self.values.resize(size * lanes, 0);
        self.shadows.resize(size * lanes, if strict { 0xff } else { 0 });
        let base = access.base.map_or(Ok(0), |at| scalar.get(at, 1).specified("an address"))?;
        require_written(access.address.map_or(0, |at| file.tainted(at)) & exec, "an address")?;
        let (transfer, len) = (access.transfer, usize::from(access.transfer.bytes));
        staging.begin(file, transfer, exec);
        for lane in each_lane(exec) {
            let own = access.address.map_or(0, |at| file.value(at)[lane]);
            let address = own.wrapping_add(base as u32).wrapping_add_signed(access.offset);
            if address as usize + len > size {
                return Err(FaultKind::ScratchOutOfBounds { address, len, size }.in_lane(lane));
            }
            let (start, staged) = (lane * size + address as usize, lane * len..(lane + 1) * len);
            let (values, shadows) =
                (&mut self.values[start..][..len], &mut self.shadows[start..][..len]);
            if transfer.store {
                values.copy_from_slice(&staging.values.0[staged.clone()]);
                shadows.copy_from_slice(if staging.is_tainted {
                    &staging.shadows.0[staged]
                } else {
                    &[0; 16][..len]
                });
            } else {
                staging.values.0[staged.clone()].copy_from_slice(values);
                if shadows.iter().any(|&bits| bits != 0) {
                    staging.taint(0..0, 0);
                    staging.shadows.0[staged].copy_from_slice(shadows);
                }
            }
        }
        staging.finish(file, transfer, exec);
        Ok(())
    }
}
