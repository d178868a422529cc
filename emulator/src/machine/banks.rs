//! The cycles that an LDS access loses to bank conflicts.

use crate::Processor;
use crate::isa::lanes::{LANES, Lanes, each_lane};
use crate::isa::{Lds, Transfer};

/// The banks that serve an instruction.
#[derive(Clone, Copy)]
pub struct Banks {
    count: usize,
    /// The lanes of each half of a wave that a 16-byte read serves together.
    wide_read_groups: &'static [u64],
}

impl Banks {
    /// gfx950 has 64, but in the model of AMD's rocRoller only reads of 8 or 16 bytes gain by that.
    #[inline(always)]
    pub fn of(processor: Processor, instruction: &Lds) -> Self {
        match (processor, instruction) {
            (
                Processor::Gfx950,
                Lds::One { transfer: Transfer { bytes: 8 | 16, store: false, .. }, .. }
                | Lds::Transposed { .. },
            ) => Self { count: 64, wide_read_groups: &[0x0ff0_f00f, 0xf00f_0ff0] },
            _ => Self {
                count: 32,
                wide_read_groups: &[0x00f0_000f, 0x000f_00f0, 0xf000_0f00, 0x0f00_f000],
            },
        }
    }

    /// The cycles beyond one that each group of lanes needs: a bank serves one dword a cycle, and a
    /// group is as many lanes as cover the banks once.
    #[inline(always)]
    pub fn conflicts(self, addresses: &Lanes, exec: u64, transfer: Transfer) -> u64 {
        let words = usize::from(transfer.words());
        let (size, groups) = (self.count / words.next_power_of_two(), self.wide_read_groups);
        let mut extra = 0;
        for index in 0..LANES / size {
            let group = match transfer {
                Transfer { bytes: 16, store: false, .. } => {
                    groups[index % groups.len()] << (index / groups.len() * 32)
                }
                _ => ((1 << size) - 1) << (index * size),
            };
            let lanes = group & exec;
            let mut busy = 0;
            for lane in each_lane(lanes) {
                busy |= ((1u64 << words) - 1).rotate_left(addresses[lane] / 4);
            }
            if self.count == 32 {
                busy = (busy | busy << 32) >> 32;
            }
            if busy.count_ones() != lanes.count_ones() * words as u32 {
                extra += self.cycles(addresses, lanes, words) - 1;
            }
        }
        extra
    }

    /// The most distinct dwords that the lanes want from one bank.
    fn cycles(self, addresses: &Lanes, lanes: u64, words: usize) -> u64 {
        let (mut served, mut depths) = ([[0; 32]; 64], [0; 64]);
        for lane in each_lane(lanes) {
            for dword in (addresses[lane] / 4..).take(words) {
                let bank = dword as usize & (self.count - 1);
                if !served[bank][..depths[bank]].contains(&(dword as u16)) {
                    served[bank][depths[bank]] = dword as u16;
                    depths[bank] += 1;
                }
            }
        }
        depths.into_iter().fold(1, usize::max) as u64
    }
}
