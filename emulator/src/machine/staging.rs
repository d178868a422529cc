//! The bytes of one memory instruction, lane after lane, on their way to or from registers.

use std::ops::Range;

use super::registers::VectorFile;
use crate::isa::lanes::{LANES, Lanes, vectorised};
use crate::isa::{Field, Transfer};

#[repr(align(64))]
pub struct Block(pub [u8; 16 * LANES]);

pub struct Staging {
    pub values: Block,
    /// Meaningful only while `is_tainted`.
    pub shadows: Block,
    pub is_tainted: bool,
    /// Whether a 16-bit load keeps the register's other half. With SRAM ECC on, it does not.
    keeps_halves: bool,
}

impl Block {
    /// Where a register's bytes start in each lane, in a form that needs no bounds check.
    #[inline(always)]
    fn start<const BYTES: usize>(lane: usize, word: usize) -> usize {
        BYTES * lane + 4 * word.min(BYTES.div_ceil(4) - 1)
    }

    #[inline(always)]
    fn column<const BYTES: usize>(&self, word: usize) -> Lanes {
        Lanes::from_fn(|lane| {
            let (start, len, mut bytes) = (Self::start::<BYTES>(lane, word), BYTES.min(4), [0; 4]);
            bytes[..len].copy_from_slice(&self.0[start..start + len]);
            u32::from_le_bytes(bytes)
        })
    }

    #[inline(always)]
    fn set_column<const BYTES: usize>(&mut self, word: usize, column: &Lanes, shift: u8) {
        for lane in 0..LANES {
            let (start, len) = (Self::start::<BYTES>(lane, word), BYTES.min(4));
            let bytes = column[lane].wrapping_shr(shift.into()).to_le_bytes();
            self.0[start..start + len].copy_from_slice(&bytes[..len]);
        }
    }

    /// One register's worth.
    #[inline(always)]
    fn register<const BYTES: usize>(&self, transfer: Transfer, word: usize) -> Lanes {
        let mut lanes = self.column::<BYTES>(word);
        if BYTES < 4 && transfer.signed {
            let spare = 32 - 8 * BYTES as u32;
            lanes.update(|bits| (bits.wrapping_shl(spare) as i32).wrapping_shr(spare) as u32);
        }
        if BYTES < 4 && transfer.field != Field::DWORD {
            lanes.update(|bits| (bits & 0xffff).wrapping_shl(transfer.field.shift.into()));
        }
        lanes
    }
}

impl Staging {
    pub fn new(keeps_halves: bool) -> Self {
        Self { values: Block([0; _]), shadows: Block([0; _]), is_tainted: false, keeps_halves }
    }

    /// Marks bytes as unspecified.
    pub fn taint(&mut self, range: Range<usize>, bits: u8) {
        if !self.is_tainted {
            self.shadows.0.fill(0);
            self.is_tainted = true;
        }
        self.shadows.0[range].fill(bits);
    }

    /// The first of these bytes that has an unspecified bit.
    pub fn first_tainted(&self, mut range: Range<usize>) -> Option<usize> {
        if self.is_tainted { range.find(|&at| self.shadows.0[at] != 0) } else { None }
    }

    /// Gives every lane the `len` bytes of one.
    pub fn broadcast(&mut self, lane: usize, len: usize) {
        let blocks = [&mut self.values, &mut self.shadows];
        for Block(bytes) in blocks.into_iter().take(1 + usize::from(self.is_tainted)) {
            bytes.copy_within(lane * len..(lane + 1) * len, 0);
            for filled in [1, 2, 4, 8, 16, 32].map(|lanes| lanes * len) {
                bytes.copy_within(..filled, filled);
            }
        }
    }

    /// The 128 bytes of each 16 lanes are rows of 16 elements. Gives each lane its column.
    pub fn take_columns(&mut self, element_bytes: usize) {
        let blocks = [&mut self.values, &mut self.shadows];
        for Block(bytes) in blocks.into_iter().take(1 + usize::from(self.is_tainted)) {
            for group in bytes[..8 * LANES].as_chunks_mut::<128>().0 {
                *group = std::array::from_fn(|at| {
                    let (lane, row, byte) = (at / 8, at % 8 / element_bytes, at % element_bytes);
                    group[(16 * row + lane) * element_bytes + byte]
                });
            }
        }
    }

    /// Starts an instruction. For a store, takes the data from its registers.
    #[inline(always)]
    pub fn begin(&mut self, file: &mut VectorFile, transfer: Transfer, lanes: u64) {
        self.is_tainted = false;
        if transfer.store {
            self.exchange(file, transfer, lanes);
        }
    }

    /// Ends an instruction. For a load into registers, puts the data there.
    #[inline(always)]
    pub fn finish(&mut self, file: &mut VectorFile, transfer: Transfer, lanes: u64) {
        if !transfer.store && !transfer.to_lds {
            self.exchange(file, transfer, lanes);
        }
    }

    #[inline(never)]
    fn exchange(&mut self, file: &mut VectorFile, transfer: Transfer, lanes: u64) {
        vectorised(
            self,
            #[inline(always)]
            |staging| match transfer.bytes {
                1 => staging.transpose::<1>(file, transfer, lanes),
                2 => staging.transpose::<2>(file, transfer, lanes),
                4 => staging.transpose::<4>(file, transfer, lanes),
                8 => staging.transpose::<8>(file, transfer, lanes),
                12 => staging.transpose::<12>(file, transfer, lanes),
                _ => staging.transpose::<16>(file, transfer, lanes),
            },
        );
    }

    #[inline(always)]
    fn transpose<const BYTES: usize>(
        &mut self,
        file: &mut VectorFile,
        transfer: Transfer,
        lanes: u64,
    ) {
        for word in 0..BYTES.div_ceil(4) {
            let register = transfer.data + word as u16;
            if transfer.store {
                self.values.set_column::<BYTES>(word, file.value(register), transfer.field.shift);
                if file.tainted(register) & lanes != 0 {
                    self.taint(0..0, 0);
                    self.shadows.set_column::<BYTES>(
                        word,
                        &file.shadow(register),
                        transfer.field.shift,
                    );
                }
            } else {
                let shadow =
                    self.is_tainted.then(|| self.shadows.register::<BYTES>(transfer, word));
                let value = self.values.register::<BYTES>(transfer, word);
                let bits = if self.keeps_halves { transfer.field.mask() } else { u32::MAX };
                file.write(register, lanes, bits, &value, shadow.as_ref());
            }
        }
    }
}
