//! Executes scalar, global and buffer accesses to device memory.

use std::ops::Range;
use std::sync::Arc;

use super::fault::{FaultKind, Step, require_written};
use super::launch::Launch;
use super::races::WorkgroupAccesses;
use super::registers::{Bits, Registers, ScalarFile};
use super::staging::Staging;
use crate::Processor;
use crate::isa::lanes::{LANES, Lanes, each_lane};
use crate::isa::{Buffer, Global, ScalarLoad, Transfer};
use crate::memory::Region;

const ADDRESS: &str = "an address";

/// One worker's way to memory.
pub struct Port<'a> {
    launch: &'a Launch<'a>,
    /// The regions seen so far, to spare the address space's lock.
    regions: Vec<Arc<Region>>,
    pub staging: Staging,
    pub accesses: WorkgroupAccesses,
    /// On RDNA, the bytes that the running instruction has stored.
    pub stored: Option<Vec<(u64, usize)>>,
}

/// A raw buffer descriptor.
struct Descriptor {
    base: u64,
    len: u64,
}

impl Descriptor {
    #[inline(always)]
    fn read(processor: Processor, file: &ScalarFile, first: u8) -> Step<Self> {
        let low = file.get(first, 2).specified("a buffer descriptor")?;
        let high = file.get(first + 2, 2).specified("a buffer descriptor")?;
        let format = if processor.is_cdna() { high >> 47 & 15 } else { high >> 44 & 63 };
        let (stride_and_swizzle, adds_lane) = (low >> 48, high >> 55 & 1);
        if stride_and_swizzle != 0 || adds_lane != 0 || format == 0 {
            let what = "a buffer descriptor with a stride, a swizzle or no data format";
            return Err(FaultKind::Unsupported(what.into()).in_wave());
        }
        if !processor.is_cdna() && high >> 60 != 3 {
            let what = "a buffer descriptor whose range check is not the raw one, mode 3";
            return Err(FaultKind::Unsupported(what.into()).in_wave());
        }
        Ok(Self { base: low, len: high & 0xffff_ffff })
    }
}

impl<'a> Port<'a> {
    pub fn new(launch: &'a Launch<'a>) -> Self {
        let regions = launch.packet_copy.iter().cloned().collect();
        Self {
            launch,
            regions,
            staging: Staging::new(!launch.code.processor().is_cdna()),
            accesses: WorkgroupAccesses::default(),
            stored: launch.code.processor().rdna().map(|_| Vec::new()),
        }
    }

    /// Moves `bytes` of the staging block to or from one region.
    fn access(&mut self, address: u64, bytes: Range<usize>, write: bool) -> Result<(), FaultKind> {
        let (address, len) = (self.launch.canonical(address), bytes.len());
        let outside = || FaultKind::OutOfBounds { address, len, write };
        let known = self.regions.iter().position(|region| region.contains(address, 1));
        let region = match known {
            Some(index) => &self.regions[index],
            None => self.regions.push_mut(self.launch.space.find(address).ok_or_else(outside)?),
        };
        if region.is_freed() {
            return Err(FaultKind::UseAfterFree { address });
        }
        if self.launch.mode.strict && region.contains(address, len) {
            self.accesses.record(address, len, write)?;
            if let (true, Some(stored)) = (write, &mut self.stored) {
                stored.push((address, len));
            }
        }
        if write {
            return match self.staging.first_tainted(bytes.clone()) {
                Some(_) => Err(FaultKind::Uninitialised("a stored value")),
                None => region.write(address, &self.staging.values.0[bytes]).map_err(|_| outside()),
            };
        }
        region.read(address, &mut self.staging.values.0[bytes.clone()]).map_err(|_| outside())?;
        if self.launch.mode.strict && !region.is_written(address, len) {
            let holes = bytes.zip(address..).filter(|&(_, address)| !region.is_written(address, 1));
            holes.for_each(|(at, _)| self.staging.taint(at..at + 1, 0xff));
        }
        Ok(())
    }

    /// Accesses each lane's address, taking neighbours that are contiguous together.
    #[inline(always)]
    fn access_lanes(
        &mut self,
        transfer: Transfer,
        addresses: &[u64; LANES],
        mut lanes: u64,
    ) -> Step {
        let size = usize::from(transfer.bytes);
        let mut follows = Lanes::ZERO;
        for lane in 1..LANES {
            follows[lane] =
                u32::from(addresses[lane].wrapping_sub(addresses[lane - 1]) == size as u64);
        }
        let follows = follows.to_mask() & lanes;
        while lanes != 0 {
            let first = lanes.trailing_zeros() as usize;
            let end = first + 1 + (follows >> first >> 1).trailing_ones() as usize;
            if self.access(addresses[first], first * size..end * size, transfer.store).is_err() {
                for (lane, &address) in addresses.iter().enumerate().take(end).skip(first) {
                    let result =
                        self.access(address, lane * size..(lane + 1) * size, transfer.store);
                    result.map_err(|kind| kind.in_lane(lane))?;
                }
            }
            lanes &= u64::MAX << (end - 1) << 1;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn global(&mut self, registers: &mut Registers, access: &Global) -> Step {
        let (exec, file) = (registers.scalar.exec()?, &mut registers.vector);
        if exec == 0 {
            return Ok(());
        }
        require_written(file.tainted(access.address) & exec, ADDRESS)?;
        let (base, high) = match access.base {
            Some(base) => (registers.scalar.get(base, 2).specified(ADDRESS)?, &Lanes::ZERO),
            None => {
                require_written(file.tainted(access.address + 1) & exec, ADDRESS)?;
                (0, file.value(access.address + 1))
            }
        };
        let (base, low) =
            (base.wrapping_add_signed(access.offset.into()), file.value(access.address));
        let mut addresses = [0; LANES];
        for (lane, address) in addresses.iter_mut().enumerate() {
            *address = base.wrapping_add(u64::from(high[lane]) << 32 | u64::from(low[lane]));
        }
        self.staging.begin(file, access.transfer, exec);
        self.access_lanes(access.transfer, &addresses, exec)?;
        self.staging.finish(file, access.transfer, exec);
        Ok(())
    }

    #[inline(always)]
    pub fn buffer(&mut self, registers: &mut Registers, access: &Buffer) -> Step {
        let (exec, file) = (registers.scalar.exec()?, &mut registers.vector);
        if exec == 0 {
            return Ok(());
        }
        let descriptor =
            Descriptor::read(self.launch.code.processor(), &registers.scalar, access.descriptor)?;
        let skip = registers.scalar.read(access.scalar_offset, 1).specified(ADDRESS)?;
        let mut offsets = Lanes::ZERO;
        if let Some(register) = access.lane_offset {
            require_written(file.tainted(register) & exec, ADDRESS)?;
            offsets = *file.value(register);
        }
        offsets.update(|offset| offset.wrapping_add(access.offset));
        let mut addresses = [0; LANES];
        for (address, &offset) in addresses.iter_mut().zip(offsets.iter()) {
            *address = (descriptor.base + skip).wrapping_add(offset.into());
        }
        let transfer = access.transfer;
        let limit = (descriptor.len + 1).saturating_sub(skip + u64::from(transfer.bytes)) as u32;
        let inside = Lanes::from_fn(|lane| u32::from(offsets[lane] < limit)).to_mask() & exec;
        let edge =
            Lanes::from_fn(|lane| u32::from(offsets[lane] < descriptor.len as u32)).to_mask();
        self.staging.begin(file, transfer, exec);
        if inside != exec && !transfer.store {
            self.staging.values.0.fill(0);
        }
        self.access_lanes(transfer, &addresses, inside)?;
        for lane in each_lane(edge & exec & !inside) {
            let result = self.access_edge(transfer, &descriptor, skip, offsets[lane].into(), lane);
            result.map_err(|kind| kind.in_lane(lane))?;
        }
        self.staging.finish(file, transfer, exec);
        Ok(())
    }

    /// Range-checks a lane dword by dword. AMD's guide tests the first byte, without the scalar
    /// offset. A kernel that works only if the chip does exactly that is refused.
    fn access_edge(
        &mut self,
        transfer: Transfer,
        descriptor: &Descriptor,
        skip: u64,
        offset: u64,
        lane: usize,
    ) -> Result<(), FaultKind> {
        let size = usize::from(transfer.bytes);
        for (at, offset) in (lane * size..(lane + 1) * size).zip(offset..descriptor.len).step_by(4)
        {
            let bytes = at..at + size.min(4);
            let is_certain = skip + offset + bytes.len() as u64 <= descriptor.len;
            if is_certain || !self.launch.mode.strict {
                self.access(descriptor.base + skip + offset, bytes, transfer.store)?;
            } else if transfer.store {
                let what = "a buffer store that passes the range check but ends outside the buffer";
                return Err(FaultKind::Unsupported(what.into()));
            } else {
                self.staging.taint(bytes, 0xff);
            }
        }
        Ok(())
    }

    pub fn scalar(&mut self, file: &mut ScalarFile, load: &ScalarLoad) -> Step {
        let register = load.scalar_offset.map_or(Bits::default(), |at| file.get(at, 1));
        let offset =
            register.specified(ADDRESS)?.wrapping_add_signed(load.offset.unwrap_or(0).into());
        let (first, size) = (
            load.base.first as u8,
            load.narrow.map_or(4 * usize::from(load.dst.count), |(bytes, _)| bytes.into()),
        );
        let (base, inside) = match load.base.count {
            2 => (file.get(first, 2).specified(ADDRESS)?, size),
            _ => {
                let descriptor = Descriptor::read(self.launch.code.processor(), file, first)?;
                (
                    descriptor.base,
                    size.min(descriptor.len.saturating_sub(offset & !3) as usize & !3),
                )
            }
        };
        self.staging.is_tainted = false;
        self.staging.values.0[..64].fill(0);
        if inside > 0 {
            self.access(base.wrapping_add(offset) & !(size.min(4) as u64 - 1), 0..inside, false)
                .map_err(FaultKind::in_wave)?;
        }
        let Staging { values, shadows, is_tainted, .. } = &self.staging;
        for index in 0..usize::from(load.dst.count) {
            let word = |block: &[u8]| {
                match (u32::from_le_bytes(block.as_chunks().0[index]), load.narrow) {
                    (word, Some((bytes, true))) => {
                        ((word << (32 - 8 * bytes)) as i32 >> (32 - 8 * bytes)) as u32
                    }
                    (word, _) => word,
                }
                .into()
            };
            let bits = Bits {
                value: word(&values.0),
                shadow: if *is_tainted { word(&shadows.0) } else { 0 },
            };
            file.set(load.dst.first as u8 + index as u8, 1, bits);
        }
        Ok(())
    }
}
