//! Puts in the gfx950 instructions that Rust cannot ask for.
//!
//! LLVM's only ways to them have operands of its type `bfloat`, which Rust lacks. So `arch` asks for
//! a stand-in that has the same operands, encoding and wait states, and no other use. The audit and
//! the emulator see only the result.

use anyhow::{Context, Result};
use ferrotile_emulator::code_object::CodeObject;
use object::{Object, ObjectSection};

/// The bits that tell a stand-in, what they are, and what they become.
const STAND_INS: [[u64; 3]; 2] = [
    // v_cvt_pknorm_i16_f32 becomes v_cvt_pk_bf16_f32.
    [0xffff_0000, 0xd294_0000, 0xd268_0000],
    // v_mfma_f32_16x16x32_f16 with blgp:7 becomes v_mfma_f32_16x16x32_bf16 without.
    [7 << 61 | 0xffff_0000, 7 << 61 | 0xd3d4_0000, 0xd3b5_0000],
];

pub fn replaced(mut elf: Vec<u8>) -> Result<Vec<u8>> {
    let file = object::File::parse(&*elf)?;
    let text = file.section_by_name(".text").context("it has no code")?;
    let (address, (offset, _)) = (text.address(), text.file_range().context("it has no code")?);
    for line in CodeObject::load(&elf)?.disassemble() {
        let bytes = elf[(line.address - address + offset) as usize..].first_chunk_mut();
        let bytes = bytes.context("it ends in its code")?;
        let words = u64::from_le_bytes(*bytes);
        if let Some([mask, _, real]) = STAND_INS.iter().find(|[mask, old, _]| words & mask == *old)
        {
            *bytes = (words & !mask | real).to_le_bytes();
        }
    }
    Ok(elf)
}
