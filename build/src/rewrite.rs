//! Rewrites gfx950's instructions in place, where LLVM cannot be made to choose the right ones. The
//! audit and the emulator see only the result.

use anyhow::{Context, Result};
use ferrotile_emulator::code_object::CodeObject;
use object::{Object, ObjectSection};

/// The bits that tell a stand-in, what they are, and what they become.
///
/// LLVM's only ways to the real ones have operands of its type `bfloat`, or pointers to LDS, which Rust
/// lacks. So `arch` asks for a stand-in that has the same operands, encoding and wait states, and no other use.
const STAND_INS: [[u64; 3]; 3] = [
    // v_cvt_pknorm_i16_f32 becomes v_cvt_pk_bf16_f32.
    [0xffff_0000, 0xd294_0000, 0xd268_0000],
    // v_mfma_f32_16x16x32_f16 with blgp:7 becomes v_mfma_f32_16x16x32_bf16 without.
    [7 << 61 | 0xffff_0000, 7 << 61 | 0xd3d4_0000, 0xd3b5_0000],
    // ds_read_b64 with an odd offset becomes ds_read_b64_tr_b16 with one less.
    [0xfdff_0001, 0xd8ec_0001, 0xd9c6_0000],
];

const S_TTRACEDATA: u32 = 0xbf96_0000;
const S_NOP: u32 = 0xbf80_0000;

/// `buffer_load_dwordx4 offen lds`, if these `words` are its stand-in: `buffer_store_dword offen sc0 nt sc1`,
/// whose data is dropped. The `s_ttracedata` before it is there to put the place in LDS into M0.
fn load_to_lds(words: u64) -> Option<u64> {
    (words as u32 == 0xe072_d000).then_some(words & 0xff1f_00ff << 32 | 0xe05d_1000)
}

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
    // Where the last `s_ttracedata` is, while M0 still holds its word.
    let mut trace: Option<usize> = None;
    for line in CodeObject::load(&elf)?.disassemble() {
        let at = (line.address - address + offset) as usize;
        let bytes = elf[at..].first_chunk_mut().context("it ends in its code")?;
        let words = u64::from_le_bytes(*bytes);
        *bytes = load_to_lds(words).unwrap_or_else(|| instruction(words)).to_le_bytes();
        if load_to_lds(words).is_some() {
            let trace = trace.take().context("M0 is not set for a load into LDS")?;
            elf[trace..][..4].copy_from_slice(&S_NOP.to_le_bytes());
        } else if words as u32 == S_TTRACEDATA {
            trace = Some(at);
        } else if line.text.contains("m0") {
            trace = None;
        }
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

#[test]
fn stand_ins_for_lds_keep_their_registers() {
    // buffer_load_dwordx4 v5, s[8:11], 0 offen lds
    assert_eq!(load_to_lds(0x8002_0505_e072_d000), Some(0x8002_0005_e05d_1000));
    // ds_read_b64_tr_b16 v[2:3], v7 offset:512
    assert_eq!(instruction(0x0200_0007_d8ec_0201), 0x0200_0007_d9c6_0200);
    assert_eq!(instruction(0x0200_0007_d8ec_0200), 0x0200_0007_d8ec_0200);
}
