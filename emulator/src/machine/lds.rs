//! A workgroup's local data share, and the permutes that use its crossbar.

use super::fault::{FaultKind, Step, require_written};
use super::registers::{Registers, VectorFile};
use super::staging::Staging;
use crate::isa::lanes::{LANES, Lanes, each_lane};
use crate::isa::{Lds, Transfer};

const BANKS: usize = 32;

/// One byte, and the waves that have touched it since the last barrier.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// The interval of the last access.
    interval: u64,
    readers: u16,
    writers: u16,
    value: u8,
    shadow: u8,
}

pub struct LocalShare {
    cells: Vec<Cell>,
    strict: bool,
    /// Counts barriers and workgroups, so that neither needs to clear the cells.
    interval: u64,
    first_interval: u64,
    pub bank_conflicts: u64,
}

impl LocalShare {
    pub fn new(size: u32, strict: bool) -> Self {
        let cells = vec![Cell::default(); size as usize];
        Self { cells, strict, interval: 0, first_interval: 0, bank_conflicts: 0 }
    }

    pub fn start_workgroup(&mut self) {
        self.interval += 1;
        self.first_interval = self.interval;
    }

    pub fn pass_barrier(&mut self) {
        self.interval += 1;
    }

    #[inline(always)]
    pub fn execute(
        &mut self,
        registers: &mut Registers,
        staging: &mut Staging,
        wave: usize,
        instruction: &Lds,
    ) -> Step {
        let (exec, file) = (registers.scalar.exec()?, &mut registers.vector);
        let addresses = |register: u16| {
            require_written(file.tainted(register) & exec, "an LDS address")
                .map(|()| *file.value(register))
        };
        let (addresses, parts) = match *instruction {
            Lds::One { transfer, address, offset } => {
                (addresses(address)?, [Some((transfer, offset)), None])
            }
            Lds::Two { transfers, address, offsets, stride } => (
                addresses(address)?,
                [0, 1].map(|part| Some((transfers[part], offsets[part] * stride))),
            ),
            Lds::Permute { backward, dst, address, data, offset } => {
                let (mut other, unknown) = (*file.value(address), file.tainted(address) & exec);
                other.update(|address| address.wrapping_add(offset) / 4 % 64);
                if !backward {
                    require_written(unknown, "a lane number")?;
                    other = invert(&other, exec);
                }
                gather(file, dst, data, &other, exec);
                file.taint(dst, unknown);
                return Ok(());
            }
            Lds::Swizzle { dst, data, pattern } => {
                gather(
                    file,
                    dst,
                    data,
                    &Lanes::from_fn(|lane| swizzle(lane as u32, pattern.into())),
                    exec,
                );
                return Ok(());
            }
        };
        for (transfer, offset) in parts.into_iter().flatten() {
            let addresses = Lanes::from_fn(|lane| addresses[lane].wrapping_add(offset));
            staging.begin(file, transfer, exec);
            self.transfer(staging, transfer, &addresses, exec, wave)?;
            staging.finish(file, transfer, exec);
        }
        Ok(())
    }

    #[inline(always)]
    fn transfer(
        &mut self,
        staging: &mut Staging,
        transfer: Transfer,
        addresses: &Lanes,
        exec: u64,
        wave: usize,
    ) -> Step {
        let len = usize::from(transfer.bytes);
        let first = addresses[exec.trailing_zeros() as usize % LANES];
        let is_uniform = Lanes::from_fn(|lane| addresses[lane] ^ first).to_mask() & exec == 0;
        if is_uniform && exec != 0 && !transfer.store {
            let lane = exec.trailing_zeros() as usize;
            self.access(staging, first, lane * len, len, false, wave)
                .map_err(|kind| kind.in_lane(lane))?;
            staging.broadcast(lane, len);
            return Ok(());
        }
        self.bank_conflicts += bank_conflicts(addresses, exec, len);
        each_lane(exec).try_for_each(|lane| {
            let result =
                self.access(staging, addresses[lane], lane * len, len, transfer.store, wave);
            result.map_err(|kind| kind.in_lane(lane))
        })
    }

    /// Moves `len` bytes between `address` and `start` in the staging block.
    fn access(
        &mut self,
        staging: &mut Staging,
        address: u32,
        start: usize,
        len: usize,
        write: bool,
        wave: usize,
    ) -> Result<(), FaultKind> {
        let size = self.cells.len();
        let Some(cells) = self.cells.get_mut(address as usize..address as usize + len) else {
            // The chip drops such a write, and reads zero.
            staging.values.0[start..start + len].fill(0);
            return if self.strict {
                Err(FaultKind::LdsOutOfBounds { address, len, size })
            } else {
                Ok(())
            };
        };
        for ((cell, at), address) in cells.iter_mut().zip(start..).zip(address..) {
            if cell.interval != self.interval {
                let shadow = if cell.interval < self.first_interval { 0xff } else { cell.shadow };
                *cell = Cell { interval: self.interval, readers: 0, writers: 0, shadow, ..*cell };
            }
            let rivals = (cell.writers | if write { cell.readers } else { 0 }) & !(1 << wave);
            if rivals != 0 && self.strict {
                return Err(FaultKind::LdsRace { address, other_wave: rivals.trailing_zeros() });
            }
            if write {
                cell.writers |= 1 << wave;
                cell.value = staging.values.0[at];
                cell.shadow = if staging.is_tainted { staging.shadows.0[at] } else { 0 };
            } else {
                cell.readers |= 1 << wave;
                staging.values.0[at] = cell.value;
                if cell.shadow != 0 && self.strict {
                    staging.taint(at..at + 1, cell.shadow);
                }
            }
        }
        Ok(())
    }
}

/// The cycles beyond one that each group of lanes needs: a bank serves one dword a cycle, and a
/// group is as many lanes as cover the banks once.
fn bank_conflicts(addresses: &Lanes, exec: u64, len: usize) -> u64 {
    let words = len.div_ceil(4);
    let group = BANKS / words.next_power_of_two();
    let extra = |first: usize| {
        let (mut served, mut depths) = ([[0; BANKS]; BANKS], [0; BANKS]);
        for lane in each_lane(exec & ((1 << group) - 1) << first) {
            for dword in (addresses[lane] / 4..).take(words) {
                let bank = dword as usize % BANKS;
                if !served[bank][..depths[bank]].contains(&(dword as u16)) {
                    served[bank][depths[bank]] = dword as u16;
                    depths[bank] += 1;
                }
            }
        }
        depths.into_iter().fold(1, usize::max) as u64 - 1
    };
    if exec.count_ones() < 2 { 0 } else { (0..LANES).step_by(group).map(extra).sum() }
}

/// From each lane's target to each lane's source: the highest lane that sends to it, or none.
fn invert(targets: &Lanes, exec: u64) -> Lanes {
    let mut sources = Lanes([LANES as u32; _]);
    each_lane(exec).for_each(|lane| sources[targets[lane] as usize] = lane as u32);
    sources
}

/// Each lane reads `data` in another. One that is inactive or missing gives zero.
#[inline(always)]
fn gather(file: &mut VectorFile, dst: u16, data: u16, sources: &Lanes, exec: u64) {
    let shadow = (file.tainted(data) & exec != 0).then(|| pick(&file.shadow(data), sources, exec));
    file.write(dst, exec, u32::MAX, &pick(file.value(data), sources, exec), shadow.as_ref());
}

#[inline(always)]
fn pick(lanes: &Lanes, sources: &Lanes, exec: u64) -> Lanes {
    let mut active = Lanes::ZERO;
    active.merge(lanes, exec, u32::MAX);
    let mut picked = active.permuted(sources);
    picked.merge(
        &Lanes::ZERO,
        Lanes::from_fn(|lane| sources[lane] / LANES as u32).to_mask(),
        u32::MAX,
    );
    picked
}

#[inline(always)]
fn swizzle(lane: u32, pattern: u32) -> u32 {
    if pattern & 0x8000 != 0 {
        lane & !3 | pattern >> (lane % 4 * 2) & 3
    } else {
        lane & 32 | ((lane & pattern | pattern >> 5) ^ pattern >> 10) & 31
    }
}
