//! A workgroup's local data share, and the permutes that use its crossbar.

use super::banks::Banks;
use super::fault::{FaultKind, Step, require_written};
use super::registers::{Registers, ScalarFile, VectorFile};
use super::staging::Staging;
use crate::Processor;
use crate::isa::lanes::{LANES, Lanes, each_lane};
use crate::isa::registers::M0;
use crate::isa::{Lds, Transfer};

const LINE: usize = 16;

/// Some bytes, and for each the waves that have touched it since the last barrier.
#[derive(Clone, Copy, Default)]
struct Line {
    readers: [u32; LINE],
    writers: [u32; LINE],
    values: [u8; LINE],
    shadows: [u8; LINE],
    /// A bit for each byte that a load from memory may not have reached yet.
    in_flight: u16,
    /// The interval of the last access.
    interval: u64,
}

impl Line {
    #[inline(always)]
    fn enter(&mut self, interval: u64) {
        if self.interval != interval {
            (self.interval, self.readers, self.writers) = (interval, [0; _], [0; _]);
        }
    }

    /// The other waves whose accesses to a byte conflict with this one.
    #[inline(always)]
    fn rivals(&self, at: usize, wave: usize, write: bool) -> u32 {
        (self.writers[at] | if write { self.readers[at] } else { 0 }) & !(1 << wave)
    }

    /// Names the first contested byte from `address` on.
    #[cold]
    fn race(&self, mut address: u32, wave: usize, write: bool) -> FaultKind {
        let rivals = |address: u32| self.rivals(address as usize % LINE, wave, write);
        while rivals(address) == 0 {
            address += 1;
        }
        FaultKind::LdsRace { address, other_wave: rivals(address).trailing_zeros() }
    }
}

/// The LDS that a load from memory fills.
#[derive(Clone, Copy)]
pub struct Arrival {
    transfer: Transfer,
    first: u32,
    lanes: u64,
}

impl Arrival {
    pub fn new(file: &ScalarFile, transfer: Transfer, offset: u32) -> Step<Self> {
        let base = file.get(M0, 1).specified("an LDS address")? as u32;
        if !(base | offset).is_multiple_of(4) {
            let what = "a load into LDS whose M0 or offset is not a multiple of 4";
            return Err(FaultKind::Unsupported(what.into()).in_wave());
        }
        Ok(Self { transfer, first: base.wrapping_add(offset), lanes: file.exec()? })
    }

    /// A lane's place ignores EXEC, and one of three dwords skips a fourth.
    fn address(self, lane: usize) -> u32 {
        self.first.wrapping_add(lane as u32 * u32::from(self.transfer.bytes).next_power_of_two())
    }
}

pub struct LocalShare {
    processor: Processor,
    lines: Vec<Line>,
    size: usize,
    strict: bool,
    /// Counts barriers and workgroups, so that neither needs to clear the lines.
    interval: u64,
    first_interval: u64,
    pub bank_conflicts: u64,
}

impl LocalShare {
    pub fn new(processor: Processor, size: u32, strict: bool) -> Self {
        let size = size as usize;
        let lines = vec![Line::default(); size.div_ceil(LINE)];
        Self { processor, lines, size, strict, interval: 0, first_interval: 0, bank_conflicts: 0 }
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
        let last_lane = registers.scalar.lanes.count_ones() - 1;
        let addresses = |register: u16| {
            require_written(file.tainted(register) & exec, "an LDS address")
                .map(|()| *file.value(register))
        };
        let (addresses, parts) = match *instruction {
            Lds::One { transfer, address, offset } => {
                (addresses(address)?, [Some((transfer, offset)), None])
            }
            Lds::Transposed { transfer, address, offset, .. } => {
                let addresses = addresses(address)?;
                if exec != u64::MAX || addresses.iter().any(|at| at.wrapping_add(offset) % 8 != 0) {
                    let what = "a transposing read with lanes off, or not at a multiple of 8 bytes";
                    return Err(FaultKind::Unsupported(what.into()).in_wave());
                }
                (addresses, [Some((transfer, offset)), None])
            }
            Lds::Two { transfers, address, offsets, stride } => (
                addresses(address)?,
                [0, 1].map(|part| Some((transfers[part], offsets[part] * stride))),
            ),
            Lds::Permute { backward, dst, address, data, offset } => {
                let (mut other, unknown) = (*file.value(address), file.tainted(address) & exec);
                other.update(|address| (address.wrapping_add(offset) / 4) & last_lane);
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
        let banks = Banks::of(self.processor, instruction);
        for (transfer, offset) in parts.into_iter().flatten() {
            let addresses = Lanes::from_fn(|lane| addresses[lane].wrapping_add(offset));
            staging.begin(file, transfer, exec);
            let lanes = self.transfer(staging, transfer, &addresses, exec, wave)?;
            self.bank_conflicts += banks.conflicts(&addresses, lanes, transfer);
            if let Lds::Transposed { element_bytes, .. } = *instruction {
                staging.take_columns(element_bytes.into());
            }
            staging.finish(file, transfer, exec);
        }
        Ok(())
    }

    /// Writes what a load has staged. Its lanes are in order, so no banks conflict.
    #[inline(never)]
    pub fn receive(&mut self, staging: &mut Staging, arrival: Arrival, wave: usize) -> Step {
        let addresses = Lanes::from_fn(|lane| arrival.address(lane));
        let write = Transfer { store: true, ..arrival.transfer };
        self.transfer(staging, write, &addresses, arrival.lanes, wave).map(drop)
    }

    /// The chip writes at any time from a load's issue to its wait. So nothing may touch the bytes
    /// between those, and the wave counts as their writer at both.
    pub fn set_in_flight(&mut self, arrival: Arrival, wave: usize, is_in_flight: bool) {
        for first in each_lane(arrival.lanes).map(|lane| arrival.address(lane) as usize) {
            for address in (first..first + usize::from(arrival.transfer.bytes)).step_by(4) {
                let (line, at) = (&mut self.lines[address / LINE], address % LINE);
                line.enter(self.interval);
                line.writers[at..at + 4].iter_mut().for_each(|waves| *waves |= 1 << wave);
                line.in_flight =
                    line.in_flight & !(15 << at) | (15 * u16::from(is_in_flight)) << at;
            }
        }
    }

    /// Returns the lanes that needed an access of their own.
    #[inline(always)]
    fn transfer(
        &mut self,
        staging: &mut Staging,
        transfer: Transfer,
        addresses: &Lanes,
        exec: u64,
        wave: usize,
    ) -> Step<u64> {
        let len = usize::from(transfer.bytes);
        let first = addresses[exec.trailing_zeros() as usize % LANES];
        let is_uniform = Lanes::from_fn(|lane| addresses[lane] ^ first).to_mask() & exec == 0;
        let is_broadcast = is_uniform && exec != 0 && !transfer.store;
        let lanes = if is_broadcast { 1 << exec.trailing_zeros() } else { exec };
        match len {
            1 => self.access_lanes::<1>(staging, addresses, lanes, transfer.store, wave),
            2 => self.access_lanes::<2>(staging, addresses, lanes, transfer.store, wave),
            4 => self.access_lanes::<4>(staging, addresses, lanes, transfer.store, wave),
            8 => self.access_lanes::<8>(staging, addresses, lanes, transfer.store, wave),
            12 => self.access_lanes::<12>(staging, addresses, lanes, transfer.store, wave),
            _ => self.access_lanes::<16>(staging, addresses, lanes, transfer.store, wave),
        }?;
        if is_broadcast {
            staging.broadcast(exec.trailing_zeros() as usize, len);
        }
        Ok(lanes)
    }

    #[inline(always)]
    fn access_lanes<const LEN: usize>(
        &mut self,
        staging: &mut Staging,
        addresses: &Lanes,
        lanes: u64,
        write: bool,
        wave: usize,
    ) -> Step {
        for lane in each_lane(lanes) {
            let (address, start, size) = (addresses[lane], lane * LEN, self.size);
            let result = if address as usize + LEN > size {
                // The chip drops such a write, and reads zero.
                staging.values.0[start..start + LEN].fill(0);
                let fault = FaultKind::LdsOutOfBounds { address, len: LEN, size };
                if self.strict { Err(fault) } else { Ok(()) }
            } else if address as usize % LINE + LEN <= LINE {
                self.access::<LEN>(staging, address, start, write, wave)
            } else {
                let mut bytes = (address..).zip(start..start + LEN);
                bytes.try_for_each(|(byte, at)| self.access::<1>(staging, byte, at, write, wave))
            };
            result.map_err(|kind| kind.in_lane(lane))?;
        }
        Ok(())
    }

    /// Moves `LEN` bytes of one line between `address` and `start` in the staging block.
    #[inline(always)]
    fn access<const LEN: usize>(
        &mut self,
        staging: &mut Staging,
        address: u32,
        start: usize,
        write: bool,
        wave: usize,
    ) -> Result<(), FaultKind> {
        let line = &mut self.lines[address as usize / LINE];
        if line.interval < self.first_interval {
            (line.shadows, line.in_flight) = ([if self.strict { 0xff } else { 0 }; _], 0);
        }
        line.enter(self.interval);
        let first = (address as usize % LINE).min(LINE - LEN);
        let early = (line.in_flight >> first).trailing_zeros();
        if early < LEN as u32 {
            return Err(FaultKind::UnfinishedLdsLoad { address: address + early });
        }
        let mut rivals = 0;
        for at in 0..LEN {
            rivals |= line.rivals(first + at, wave, write);
        }
        let (here, staged) = (first..first + LEN, start..start + LEN);
        if self.strict && rivals != 0 {
            return Err(line.race(address, wave, write));
        }
        let waves = if write { &mut line.writers } else { &mut line.readers };
        waves[here.clone()].iter_mut().for_each(|waves| *waves |= 1 << wave);
        let (values, shadows) = (&mut line.values[here.clone()], &mut line.shadows[here]);
        if write {
            values.copy_from_slice(&staging.values.0[staged.clone()]);
            shadows.copy_from_slice(match staging.is_tainted {
                true => &staging.shadows.0[staged],
                false => &[0; LEN],
            });
        } else {
            staging.values.0[staged.clone()].copy_from_slice(values);
            if *shadows != [0; LEN] {
                staging.taint(0..0, 0);
                staging.shadows.0[staged].copy_from_slice(shadows);
            }
        }
        Ok(())
    }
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
