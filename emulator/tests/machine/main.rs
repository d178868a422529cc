//! The machine, through its public interface, on the kernels in `kernels/`.

mod arithmetic;
mod checks;
mod launches;
mod loader;
mod matrix;
mod memory;
mod rdna;
mod wait_states;

use std::sync::Arc;

use ferrotile_emulator::code_object::CodeObject;
use ferrotile_emulator::machine::{Counts, Fault, Options, Packet, dispatch};
use ferrotile_emulator::memory::{AddressSpace, Region};

const OBJECT: &[u8] = include_bytes!("kernels/kernels.hsaco");

/// A launch of one workgroup of two waves, until a test changes it.
struct Rig {
    space: AddressSpace,
    code: CodeObject,
    output: Arc<Region>,
    packet: Packet,
    options: Options,
}

impl Rig {
    fn new(code: CodeObject, kernel: &str, number: u32, output: usize, input: &[u8]) -> Self {
        let space = AddressSpace::default();
        let allocate = |len, bytes: &[u8]| {
            let region = Region::device(len).unwrap();
            region.write(region.address(), bytes).unwrap();
            space.map(region.clone());
            region
        };
        let (output, input) = (allocate(output, &[]), allocate(input.len(), input));
        let arguments = [output.address(), input.address(), number.into()];
        let mut packet = Packet::default();
        packet.kernarg_address = allocate(24, bytemuck::bytes_of(&arguments)).address();
        packet.kernel_object = code.kernel(kernel).unwrap().address;
        (packet.grid_size, packet.workgroup_size) = ([128, 1, 1], [128, 1, 1]);
        packet.group_segment_size = 1024;
        Self { space, code, output, packet, options: Options::default() }
    }

    /// A program of programs.s, with or without its planted fault.
    fn program(name: &str, faulty: bool, output: usize, input: &[u8]) -> Self {
        let lines = include_str!("kernels/programs.s").lines();
        let words = lines.filter_map(|line| line.split_once(' '));
        let mut names = words.filter(|(first, _)| ["program", "map", "own_part"].contains(first));
        let number =
            2 * names.position(|(_, found)| found == name).unwrap() as u32 + u32::from(faulty);
        Self::new(CodeObject::load(OBJECT).unwrap(), "programs", number, output, input)
    }

    fn run(&self) -> Result<Counts, Fault> {
        dispatch(&self.space, &self.code, &self.packet, &self.options)
    }

    fn words(&self) -> Vec<u32> {
        let mut words = vec![0; self.output.size() / 4];
        self.output.read(self.output.address(), bytemuck::cast_slice_mut(&mut words)).unwrap();
        words
    }
}

/// A xorshift generator.
fn random(mut state: u64) -> impl FnMut() -> u64 {
    move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state
    }
}
