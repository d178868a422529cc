//! A validated dispatch, and the state in which it starts each wave.

use std::sync::Arc;

use super::races::LaunchAccesses;
use super::registers::{Bits, Registers, ScalarFile};
use super::schedule::mix;
use super::{FaultKind, Options, Packet};
use crate::Processor;
use crate::code_object::{CodeObject, Descriptor, Kernel, Program};
use crate::isa::lanes::Lanes;
use crate::isa::rdna::Generation;
use crate::isa::registers::{ACCUMULATORS, EXEC, RegisterSet, SGPRS, Span, TTMP};
use crate::isa::value::Noise;
use crate::memory::{AddressSpace, Region};

const MAX_WORKGROUP: u32 = 1024;

/// What every vector instruction needs to know of the launch.
#[derive(Clone, Copy)]
pub struct Mode {
    pub strict: bool,
    /// Selects the errors of approximate operations. Zero for none.
    pub noise: u32,
    pub ieee: bool,
    /// Whether f32 denormals become zero.
    pub flush_input: bool,
    pub flush_output: bool,
    /// Whether f32 inputs are flushed, or signalling NaNs treated as quiet.
    pub changes_input: bool,
}

impl Mode {
    fn new(
        processor: Processor,
        descriptor: &Descriptor,
        options: &Options,
    ) -> Result<Self, FaultKind> {
        let field = |first: u32, width: u32| descriptor.rsrc1 >> first & ((1 << width) - 1);
        // RDNA 4 has no bits for these two modes.
        let mode = |bit| processor.rdna() == Some(Generation::Rdna4) || field(bit, 1) != 0;
        let (rounding, dx10_clamp, f16_overflow) = (field(12, 4), mode(21), field(26, 1));
        if rounding != 0 || field(18, 2) != 3 || !dx10_clamp || f16_overflow != 0 {
            return Err(unsupported("a rounding, clamping or 16- and 64-bit denormal mode"));
        }
        let (ieee, flush_input) = (mode(23), field(16, 1) == 0);
        Ok(Self {
            strict: options.strict,
            noise: if options.strict { Noise::new(options.seed, mix(options.seed)).0 } else { 0 },
            ieee,
            flush_input,
            flush_output: field(17, 1) == 0,
            changes_input: flush_input || !ieee,
        })
    }
}

pub struct Launch<'a> {
    pub space: &'a AddressSpace,
    pub code: &'a CodeObject,
    pub kernel: &'a Kernel,
    pub packet: &'a Packet,
    pub options: &'a Options,
    pub mode: Mode,
    pub entry: (&'a Program, usize),
    /// The grid, in workgroups.
    pub workgroups: [u32; 3],
    /// The registers that the descriptor does not allocate.
    pub absent: RegisterSet,
    /// What the dispatch pointer points to, if the kernel asks for one.
    pub packet_copy: Option<Arc<Region>>,
    pub accesses: LaunchAccesses,
    /// The scalar file with its user registers set.
    scalars: ScalarFile,
}

fn unsupported(what: &str) -> FaultKind {
    FaultKind::Unsupported(what.into())
}

impl<'a> Launch<'a> {
    pub fn new(
        space: &'a AddressSpace,
        code: &'a CodeObject,
        kernel: &'a Kernel,
        packet: &'a Packet,
        options: &'a Options,
    ) -> Result<Self, FaultKind> {
        let (processor, descriptor) = (code.processor(), &kernel.descriptor);
        let workgroups = count_workgroups(packet, kernel)?;
        let lds_sizes = descriptor.group_segment_size..=processor.lds_size();
        if !lds_sizes.contains(&packet.group_segment_size) {
            return Err(FaultKind::BadGroupSegment(packet.group_segment_size));
        }
        if descriptor.rsrc2 >> 10 & 1 != 0 {
            return Err(unsupported("the workgroup information register"));
        }
        if (descriptor.properties >> 10 & 1 != 0) != (processor.wave_size() == 32) {
            return Err(unsupported("this size of wave"));
        }
        if processor.rdna() == Some(Generation::Rdna4) && workgroups[1].max(workgroups[2]) > 1 << 16
        {
            return Err(FaultKind::BadGeometry(
                "RDNA 4 has 16 bits for a workgroup's y and z".into(),
            ));
        }
        let entry = code.entry(kernel);
        let wants_packet = descriptor.properties & 2 != 0;
        let packet_copy = wants_packet.then(|| copy_packet(packet)).transpose()?;
        let scalars = ScalarFile::new(options.strict, processor.wave_size());
        Ok(Self {
            space,
            code,
            kernel,
            packet,
            options,
            mode: Mode::new(processor, descriptor, options)?,
            entry: entry.ok_or_else(|| unsupported("an entry point outside every function"))?,
            workgroups,
            absent: absent_registers(processor, descriptor),
            scalars: user_registers(scalars, descriptor, packet, packet_copy.as_deref()),
            packet_copy,
            accesses: LaunchAccesses::default(),
        })
    }

    /// A workgroup's size, which is smaller at the far edges of an uneven grid.
    pub fn workgroup_size(&self, workgroup: [u32; 3]) -> [u32; 3] {
        std::array::from_fn(|axis| {
            let full = u32::from(self.packet.workgroup_size[axis]);
            full.min(self.packet.grid_size[axis] - workgroup[axis] * full)
        })
    }

    pub fn waves(&self, workgroup: [u32; 3]) -> usize {
        let size: u32 = self.workgroup_size(workgroup).iter().product();
        size.div_ceil(self.code.processor().wave_size()) as usize
    }

    /// An address without the copies of bit 47 that RDNA 4's code puts above a program counter.
    #[inline(always)]
    pub fn canonical(&self, address: u64) -> u64 {
        let is_extended = address >> 47 == 0x1_ffff && self.code.processor() == Processor::Gfx1201;
        if is_extended { address << 16 >> 16 } else { address }
    }

    /// Sets a wave's registers, and returns its EXEC.
    pub fn start_wave(&self, registers: &mut Registers, workgroup: [u32; 3], wave: usize) -> u64 {
        let rsrc2 = self.kernel.descriptor.rsrc2;
        registers.scalar.clone_from(&self.scalars);
        let is_enabled = |axis: &usize| rsrc2 >> (7 + axis) & 1 != 0;
        if self.code.processor().rdna() == Some(Generation::Rdna4) {
            let [x, y, z] = workgroup.map(u64::from);
            registers.scalar.set(TTMP + 9, 1, Bits::known(x));
            if is_enabled(&1) || is_enabled(&2) {
                registers.scalar.set(
                    TTMP + 7,
                    1,
                    Bits::known(y | if is_enabled(&2) { z << 16 } else { 0 }),
                );
            }
            let shadow = registers.scalar.get(TTMP + 8, 1).shadow & !(31 << 25);
            registers.scalar.set(TTMP + 8, 1, Bits { value: (wave as u64) << 25, shadow });
        } else {
            for (register, axis) in (rsrc2 as u8 >> 1 & 31..).zip((0..3).filter(is_enabled)) {
                registers.scalar.set(register, 1, Bits::known(workgroup[axis].into()));
            }
        }
        let [x, y, z] = self.workgroup_size(workgroup);
        let first = wave as u32 * self.code.processor().wave_size();
        let exec = u64::MAX >> (first + 64).saturating_sub(x * y * z) & registers.scalar.lanes;
        registers.scalar.set(EXEC, 2, Bits::known(exec));
        let mut ids = Lanes::from_fn(|lane| first + lane as u32);
        if y * z > 1 {
            let wanted = (1 << (10 * ((rsrc2 >> 11 & 3).min(2) + 1))) - 1;
            ids.update(|id| ((id % x) | (id / x % y) << 10 | (id / x / y) << 20) & wanted);
        }
        registers.vector.forget();
        registers.vector.reserve(self.entry.0.vector_registers.max(1), self.mode.strict);
        registers.vector.write(0, exec, u32::MAX, &ids, None);
        exec
    }
}

fn count_workgroups(packet: &Packet, kernel: &Kernel) -> Result<[u32; 3], FaultKind> {
    let Packet { grid_size: grid, workgroup_size: size, .. } = *packet;
    let limit = kernel.max_flat_workgroup_size.min(MAX_WORKGROUP);
    if !(1..=limit.into()).contains(&size.map(u64::from).iter().product::<u64>()) {
        return Err(FaultKind::BadGeometry(format!(
            "a workgroup of {size:?} is not 1 to {limit} work-items"
        )));
    }
    if !(1..=u32::MAX.into()).contains(&grid.map(u128::from).iter().product::<u128>()) {
        return Err(FaultKind::BadGeometry(format!(
            "a grid of {grid:?} is not 1 to 2^32 - 1 work-items"
        )));
    }
    Ok(std::array::from_fn(|axis| grid[axis].div_ceil(size[axis].into())))
}

/// The packet's geometry and addresses, in its own layout. The other fields stay unwritten.
fn copy_packet(packet: &Packet) -> Result<Arc<Region>, FaultKind> {
    let fields: [(u64, &[u8]); 5] = [
        (4, bytemuck::bytes_of(&packet.workgroup_size)),
        (12, bytemuck::bytes_of(&packet.grid_size)),
        (28, bytemuck::bytes_of(&packet.group_segment_size)),
        (32, bytemuck::bytes_of(&packet.kernel_object)),
        (40, bytemuck::bytes_of(&packet.kernarg_address)),
    ];
    let copy = Region::device(64).and_then(|region| {
        region.fill(region.address() + 10, 2, 0)?;
        fields.iter().try_for_each(|(at, bytes)| region.write(region.address() + at, bytes))?;
        Ok(region)
    });
    copy.map_err(|error| FaultKind::Unsupported(error.to_string()))
}

/// Fills the user registers that the descriptor enables. Those for scratch, the queue and the
/// dispatch id take their place and stay unspecified. So do preloaded arguments, as under firmware
/// that does not preload: such a kernel starts with code that loads them itself.
fn user_registers(
    mut file: ScalarFile,
    descriptor: &Descriptor,
    packet: &Packet,
    copy: Option<&Region>,
) -> ScalarFile {
    let arguments = Some(packet.kernarg_address);
    let layout = [(4, None), (2, copy.map(Region::address)), (2, None), (2, arguments)];
    let mut next = 0;
    for (bit, (count, value)) in layout.into_iter().enumerate() {
        if descriptor.properties >> bit & 1 != 0 {
            if let Some(value) = value {
                file.set(next, 2, Bits::known(value));
            }
            next += count;
        }
    }
    file
}

fn absent_registers(processor: Processor, descriptor: &Descriptor) -> RegisterSet {
    let total = descriptor.vgprs() as u16;
    if !processor.is_cdna() {
        return RegisterSet::from_iter([Span::vector(total, ACCUMULATORS.saturating_sub(total))]);
    }
    let scalars = (((descriptor.rsrc1 >> 6) as u8 % 16 + 1) * 8).min(SGPRS);
    let vectors = ((descriptor.rsrc3 as u16 % 64 + 1) * 4).min(total);
    let accumulators = (total - vectors).min(ACCUMULATORS);
    RegisterSet::from_iter([
        Span::scalar(scalars, (SGPRS - scalars).into()),
        Span::vector(vectors, ACCUMULATORS - vectors),
        Span::vector(ACCUMULATORS + accumulators, ACCUMULATORS - accumulators),
    ])
}
