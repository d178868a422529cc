//! Where gfx90a and gfx950 differ from gfx942, on the kernels in `kernels/`.

mod instructions;
mod lds;
mod matrix;

use ferrotile_emulator::Processor;
use ferrotile_emulator::code_object::CodeObject;
use ferrotile_emulator::machine::{Counts, Fault, Options, Packet, dispatch};
use ferrotile_emulator::memory::{AddressSpace, Region};

/// A processor's test kernels.
#[derive(Clone, Copy)]
struct Chip {
    processor: Processor,
    source: &'static str,
    object: &'static [u8],
}

const GFX90A: Chip = Chip {
    processor: Processor::Gfx90a,
    source: include_str!("kernels/gfx90a.s"),
    object: include_bytes!("kernels/gfx90a.hsaco"),
};
const GFX950: Chip = Chip {
    processor: Processor::Gfx950,
    source: include_str!("kernels/gfx950.s"),
    object: include_bytes!("kernels/gfx950.hsaco"),
};

impl Chip {
    /// What follows a macro's name on each line that uses it.
    fn cases(self, name: &str) -> impl Iterator<Item = &'static str> {
        self.source.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '))
    }

    /// Runs one wave with all of LDS, and returns `len` words. An input byte of `None` is unwritten.
    fn run(
        self,
        kernel: &str,
        number: usize,
        input: &[Option<u8>],
        len: usize,
    ) -> Result<Vec<u32>, Fault> {
        Ok(self.run_waves(kernel, number, input, len, 1, 0)?.0)
    }

    fn run_waves(
        self,
        kernel: &str,
        number: usize,
        input: &[Option<u8>],
        len: usize,
        waves: u16,
        seed: u64,
    ) -> Result<(Vec<u32>, Counts), Fault> {
        let (space, code) = (AddressSpace::default(), CodeObject::load(self.object).unwrap());
        assert_eq!(code.processor(), self.processor);
        let regions = [4 * len, input.len(), 24].map(|len| Region::device(len).unwrap());
        let [output, inputs, arguments] = &regions;
        for (address, byte) in (inputs.address()..).zip(input) {
            inputs.write(address, byte.as_slice()).unwrap();
        }
        let values = [output.address(), inputs.address(), number as u64];
        arguments.write(arguments.address(), bytemuck::bytes_of(&values)).unwrap();
        regions.iter().for_each(|region| space.map(region.clone()));
        let mut packet = Packet::default();
        packet.kernel_object = code.kernel(kernel).unwrap().address;
        packet.kernarg_address = arguments.address();
        (packet.grid_size, packet.workgroup_size) =
            ([64 * u32::from(waves), 1, 1], [64 * waves, 1, 1]);
        packet.group_segment_size = self.processor.lds_size();
        let mut options = Options::default();
        options.seed = seed;
        let counts = dispatch(&space, &code, &packet, &options)?;
        let mut words = vec![0; len];
        output.read(output.address(), bytemuck::cast_slice_mut(&mut words)).unwrap();
        Ok((words, counts))
    }
}
