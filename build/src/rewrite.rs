//! Rewrites gfx950's instructions in place, where LLVM cannot be made to choose the right ones. The
//! audit and the emulator see only the result.

use anyhow::{Context, Result};
use ferrotile_emulator::code_object::CodeObject;
use object::{Object, ObjectSection};

/// The bits that tell a stand-in, what they are, and what they become.
///
/// LLVM's only ways to the real ones have operands of its type `bfloat`, which Rust lacks. So `arch`
/// asks for a stand-in that has the same operands, encoding and wait states, and no other use.
const STAND_INS: [[u64; 3]; 2] = [
    // v_cvt_pknorm_i16_f32 becomes v_cvt_pk_bf16_f32.
    [0xffff_0000, 0xd294_0000, 0xd268_0000],
    // v_mfma_f32_16x16x32_f16 with blgp:7 becomes v_mfma_f32_16x16x32_bf16 without.
    [7 << 61 | 0xffff_0000, 7 << 61 | 0xd3d4_0000, 0xd3b5_0000],
];

/// The position and width of the first source's `neg_hi`, `op_sel`, register, `op_sel_hi` and
/// `neg_lo` in a packed instruction. The second source's follow each.
const SOURCE_FIELDS: [[u32; 2]; 5] = [[8, 1], [11, 1], [32, 9], [59, 1], [61, 1]];

fn instruction(words: u64) -> u64 {
    if let Some([mask, _, real]) = STAND_INS.iter().find(|[mask, old, _]| words & mask == *old) {
        return words & !mask | real;
    }
    // The chip can get v_pk_fma_f32, v_pk_mul_f32 and v_pk_add_f32 wrong with op_sel:[0,1]. Their
    // first two sources commute.
    if !matches!(words as u32 & 0xffff_1800, 0xd3b0_1000 | 0xd3b1_1000 | 0xd3b2_1000) {
        return words;
    }
    SOURCE_FIELDS.iter().fold(words, |words, &[at, width]| {
        let difference = (words ^ words >> width) & ((1 << width) - 1) << at;
        words ^ difference ^ difference << width
    })
}

pub fn gfx950(mut elf: Vec<u8>) -> Result<Vec<u8>> {
    let file = object::File::parse(&*elf)?;
    let text = file.section_by_name(".text").context("it has no code")?;
    let (address, (offset, _)) = (text.address(), text.file_range().context("it has no code")?);
    for line in CodeObject::load(&elf)?.disassemble() {
        let bytes = elf[(line.address - address + offset) as usize..].first_chunk_mut();
        let bytes = bytes.context("it ends in its code")?;
        *bytes = instruction(u64::from_le_bytes(*bytes)).to_le_bytes();
    }
    Ok(elf)
}

#[test]
fn sources_are_swapped_with_all_their_modifiers() {
    // As llvm-mc encodes them.
    for [before, after] in [
        // v_pk_fma_f32 v[0:1], v[2:3], v[4:5], v[6:7] op_sel:[0,1,0] op_sel_hi:[1,0,1] neg_lo:[1,0,0] neg_hi:[0,1,0]
        [0x2c1a_0902_d3b0_5200, 0x541a_0504_d3b0_4900],
        // v_pk_add_f32 v[0:1], v[2:3], s[4:5] op_sel:[0,1]
        [0x1800_0902_d3b2_5000, 0x1802_0404_d3b2_4800],
        // v_pk_mul_f32 v[0:1], v[2:3], v[4:5] op_sel:[1,1]
        [0x1802_0902_d3b1_5800; 2],
    ] {
        assert_eq!(instruction(before), after);
    }
}
