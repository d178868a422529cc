//! RDNA's opcodes, as lists of mnemonics.
//!
//! A number gives the opcode of the next mnemonic, and those after it count on. `a/b` is RDNA 3's
//! mnemonic and then RDNA 4's, and either may be missing.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Generation;
use super::ops::Meanings;
use crate::isa::ops::{Form, ScalarForm, ScalarOp, VectorOp};

/// Where each encoding's opcodes start in VOP3's numbering. The last two continue it.
pub const VOP2: u32 = 0x100;
pub const VOP1: u32 = 0x180;
pub const VOP3P: u32 = 0x400;
pub const VOPD: u32 = 0x480;

const SOP2: &str = "
    add_u32/add_co_u32 sub_u32/sub_co_u32 add_i32/add_co_i32 sub_i32/sub_co_i32
    addc_u32/add_co_ci_u32 subb_u32/sub_co_ci_u32 absdiff_i32
    8 lshl_b32 lshl_b64 lshr_b32 lshr_b64 ashr_i32 ashr_i64
    lshl1_add_u32 lshl2_add_u32 lshl3_add_u32 lshl4_add_u32 min_i32 min_u32 max_i32 max_u32
    22 and_b32 and_b64 or_b32 or_b64 xor_b32 xor_b64 nand_b32 nand_b64 nor_b32 nor_b64
    xnor_b32 xnor_b64 and_not1_b32 and_not1_b64 or_not1_b32 or_not1_b64
    38 bfe_u32 bfe_i32 bfe_u64 bfe_i64 bfm_b32 bfm_b64 mul_i32 mul_hi_u32 mul_hi_i32
    48 cselect_b32 cselect_b64 pack_ll_b32_b16 pack_lh_b32_b16 pack_hh_b32_b16 pack_hl_b32_b16
    64 /add_f32 /sub_f32 /min_num_f32 /max_num_f32 /mul_f32 /fmaak_f32 /fmamk_f32 /fmac_f32
    /cvt_pk_rtz_f16_f32 /add_f16 /sub_f16 /min_num_f16 /max_num_f16 /mul_f16 /fmac_f16
    79 /minimum_f32 /maximum_f32 /minimum_f16 /maximum_f16 /add_nc_u64 /sub_nc_u64 /mul_u64";

const SOP1: &str = "
    mov_b32 mov_b64 cmov_b32 cmov_b64 brev_b32 brev_b64
    8 ctz_i32_b32 ctz_i32_b64 clz_i32_u32 clz_i32_u64 cls_i32 cls_i32_i64 sext_i32_i8 sext_i32_i16
    bitset0_b32 bitset0_b64 bitset1_b32 bitset1_b64
    21 abs_i32 bcnt0_i32_b32 bcnt0_i32_b64 bcnt1_i32_b32 bcnt1_i32_b64 30 not_b32 not_b64
    32 and_saveexec_b32 34 or_saveexec_b32 36 xor_saveexec_b32 38 nand_saveexec_b32
    40 nor_saveexec_b32 42 xnor_saveexec_b32 44 and_not0_saveexec_b32 46 or_not0_saveexec_b32
    48 and_not1_saveexec_b32 50 or_not1_saveexec_b32
    96 /ceil_f32 /floor_f32 /trunc_f32 /rndne_f32 /cvt_f32_i32 /cvt_f32_u32 /cvt_i32_f32
    /cvt_u32_f32 /cvt_f16_f32 /cvt_f32_f16 /cvt_hi_f32_f16 /ceil_f16 /floor_f16 /trunc_f16 /rndne_f16";

const SOPC: &str = "
    cmp_eq_i32 cmp_lg_i32 cmp_gt_i32 cmp_ge_i32 cmp_lt_i32 cmp_le_i32
    cmp_eq_u32 cmp_lg_u32 cmp_gt_u32 cmp_ge_u32 cmp_lt_u32 cmp_le_u32
    bitcmp0_b32 bitcmp1_b32 bitcmp0_b64 bitcmp1_b64 cmp_eq_u64 cmp_lg_u64";

const SOPK: &str = "
    movk_i32 2 cmovk_i32 cmpk_eq_i32/ cmpk_lg_i32/ cmpk_gt_i32/ cmpk_ge_i32/ cmpk_lt_i32/
    cmpk_le_i32/ cmpk_eq_u32/ cmpk_lg_u32/ cmpk_gt_u32/ cmpk_ge_u32/ cmpk_lt_u32/ cmpk_le_u32/
    addk_i32/addk_co_i32 mulk_i32";

const VOP2_LIST: &str = "
    1 cndmask_b32 dot2acc_f32_f16/add_f64 add_f32 sub_f32 subrev_f32 /mul_f64 mul_dx9_zero_f32
    8 mul_f32 mul_i32_i24 mul_hi_i32_i24 mul_u32_u24 mul_hi_u32_u24 /min_num_f64 /max_num_f64
    15 min_f32/ max_f32/ min_i32 max_i32 min_u32 max_u32 /min_num_f32 /max_num_f32
    24 lshlrev_b32 lshrrev_b32 ashrrev_i32 and_b32 or_b32 xor_b32 xnor_b32 /lshlrev_b64
    32 add_co_ci_u32 sub_co_ci_u32 subrev_co_ci_u32 37 add_nc_u32 sub_nc_u32 subrev_nc_u32
    43 fmac_f32 fmamk_f32 fmaak_f32 47 cvt_pk_rtz_f16_f32 /min_num_f16 /max_num_f16
    50 add_f16 sub_f16 subrev_f16 mul_f16 fmac_f16 fmamk_f16 fmaak_f16 max_f16/ min_f16/ ldexp_f16";

const VOP1_LIST: &str = "
    1 mov_b32 3 cvt_i32_f64 cvt_f64_i32 cvt_f32_i32 cvt_f32_u32 cvt_u32_f32 cvt_i32_f32
    10 cvt_f16_f32 cvt_f32_f16 cvt_nearest_i32_f32 cvt_floor_i32_f32 15 cvt_f32_f64 cvt_f64_f32
    17 cvt_f32_ubyte0 cvt_f32_ubyte1 cvt_f32_ubyte2 cvt_f32_ubyte3 cvt_u32_f64 cvt_f64_u32
    23 trunc_f64 ceil_f64 rndne_f64 floor_f64 28 mov_b16
    32 fract_f32 trunc_f32 ceil_f32 rndne_f32 floor_f32 exp_f32 39 log_f32 42 rcp_f32 rcp_iflag_f32
    46 rsq_f32 rcp_f64 49 rsq_f64 51 sqrt_f32 sqrt_f64 sin_f32 cos_f32 not_b32 bfrev_b32
    57 clz_i32_u32 ctz_i32_b32 cls_i32 frexp_exp_i32_f64 frexp_mant_f64 fract_f64
    63 frexp_exp_i32_f32 frexp_mant_f32 66 movreld_b32 movrels_b32
    80 cvt_f16_u16 cvt_f16_i16 cvt_u16_f16 cvt_i16_f16 rcp_f16 sqrt_f16 rsq_f16 log_f16 exp_f16
    89 frexp_mant_f16 frexp_exp_i16_f16 floor_f16 ceil_f16 trunc_f16 rndne_f16 fract_f16
    96 sin_f16 cos_f16 sat_pk_u8_i16 105 not_b16 cvt_i32_i16 cvt_u32_u16
    108 /cvt_f32_fp8 /cvt_f32_bf8 /cvt_pk_f32_fp8 /cvt_pk_f32_bf8";

const VOP3_LIST: &str = "
    125 cmp_class_f16 cmp_class_f32 cmp_class_f64 253 cmpx_class_f16 cmpx_class_f32 cmpx_class_f64
    522 mad_i32_i24 mad_u32_u24 528 bfe_u32 bfe_i32 bfi_b32 fma_f32 fma_f64
    534 alignbit_b32 alignbyte_b32 537 min3_f32/ min3_i32 min3_u32 max3_f32/ max3_i32 max3_u32
    543 med3_f32/ med3_i32 med3_u32 549 sad_u32 cvt_pk_u8_f32 div_fixup_f32 div_fixup_f64
    553 /min3_num_f32 /max3_num_f32 /min3_num_f16 /max3_num_f16
    557 /minimum3_f32 /maximum3_f32 /minimum3_f16 /maximum3_f16 /med3_num_f32 /med3_num_f16
    567 div_fmas_f32 div_fmas_f64 576 xor3_b32 mad_u16 580 perm_b32 xad_u32 lshl_add_u32 add_lshl_u32
    584 fma_f16 min3_f16/ min3_i16 min3_u16 max3_f16/ max3_i16 max3_u16 med3_f16/ med3_i16 med3_u16
    595 mad_i16 div_fixup_f16 add3_u32 lshl_or_b32 and_or_b32 or3_b32 mad_u32_u16 mad_i32_i16
    605 cndmask_b16 maxmin_f32/ minmax_f32/ maxmin_f16/ minmax_f16/
    610 maxmin_u32 minmax_u32 maxmin_i32 minmax_i32
    616 /minmax_num_f32 /maxmin_num_f32 /minmax_num_f16 /maxmin_num_f16
    620 /minimummaximum_f32 /maximumminimum_f32 /minimummaximum_f16 /maximumminimum_f16
    640 /s_exp_f32 /s_exp_f16 /s_log_f32 /s_log_f16 /s_rcp_f32 /s_rcp_f16 /s_rsq_f32 /s_rsq_f16
    648 /s_sqrt_f32 /s_sqrt_f16
    764 div_scale_f32 div_scale_f64 mad_u64_u32/mad_co_u64_u32 mad_i64_i32/mad_co_i64_i32
    768 add_co_u32 sub_co_u32 subrev_co_u32 add_nc_u16 sub_nc_u16 mul_lo_u16
    777 max_u16 max_i16 min_u16 min_i16 add_nc_i16 sub_nc_i16 785 pack_b32_f16
    796 ldexp_f32 bfm_b32 bcnt_u32_b32 mbcnt_lo_u32_b32 mbcnt_hi_u32_b32
    803 cvt_pk_u16_u32 cvt_pk_i16_i32 sub_nc_i32 add_nc_i32 add_f64/ mul_f64/ min_f64/ max_f64/
    811 ldexp_f64 mul_lo_u32 mul_hi_u32 mul_hi_i32 824 lshlrev_b16 lshrrev_b16 ashrrev_i16
    828 lshlrev_b64/ lshrrev_b64 ashrrev_i64 833 /minimum_f64 /maximum_f64 866 and_b16 or_b16 xor_b16
    869 /minimum_f32 /maximum_f32 /minimum_f16 /maximum_f16 /cvt_pk_fp8_f32 /cvt_pk_bf8_f32";

const VOP3P_LIST: &str = "
    pk_mad_i16 pk_mul_lo_u16 pk_add_i16 pk_sub_i16 pk_lshlrev_b16 pk_lshrrev_b16 pk_ashrrev_i16
    7 pk_max_i16 pk_min_i16 pk_mad_u16 pk_add_u16 pk_sub_u16 pk_max_u16 pk_min_u16
    14 pk_fma_f16 pk_add_f16 pk_mul_f16 pk_min_f16/ pk_max_f16/ dot2_f32_f16
    22 dot4_i32_iu8 dot4_u32_u8 25 dot8_u32_u4 dot2_f32_bf16
    27 /pk_min_num_f16 /pk_max_num_f16 /pk_minimum_f16 /pk_maximum_f16
    32 fma_mix_f32 fma_mixlo_f16 fma_mixhi_f16";

const VOPD_LIST: &str = "
    fmac_f32 fmaak_f32 fmamk_f32 mul_f32 add_f32 sub_f32 subrev_f32 mul_dx9_zero_f32 mov_b32
    9 cndmask_b32 max_f32/max_num_f32 min_f32/min_num_f32 dot2acc_f32_f16 dot2acc_f32_bf16
    16 add_nc_u32 lshlrev_b32 and_b32";

/// The predicates of a comparison, from the second opcode of its type.
pub const FLOAT_PREDICATES: &str = "lt eq le gt lg ge o u nge nlg ngt nle neq nlt";
const INTEGER_PREDICATES: &str = "lt eq le gt ne ge";

fn entries(list: &str, generation: Generation) -> impl Iterator<Item = (u32, &str)> {
    let mut next = 0;
    list.split_whitespace().filter_map(move |entry| {
        if let Ok(opcode) = entry.parse() {
            next = opcode;
            return None;
        }
        next += 1;
        let (older, newer) = entry.split_once('/').unwrap_or((entry, entry));
        let name = if generation == Generation::Rdna3 { older } else { newer };
        (!name.is_empty()).then_some((next - 1, name))
    })
}

/// The list of a family of comparisons, from each type's first opcode.
fn comparisons(stem: &str, first: u32, types: &[(u32, &str)]) -> String {
    let family = |&(offset, ty): &(u32, &str)| {
        let predicates = if ty.starts_with('f') { FLOAT_PREDICATES } else { INTEGER_PREDICATES };
        let names = predicates.split(' ').map(|predicate| format!(" {stem}_{predicate}_{ty}"));
        format!(" {}{}", first + offset + 1, names.collect::<String>())
    };
    types.iter().map(family).collect()
}

pub struct Opcodes {
    scalar: HashMap<(ScalarForm, u32), ScalarOp>,
    vector: HashMap<u32, VectorOp>,
}

impl Opcodes {
    pub fn of(generation: Generation) -> &'static Self {
        static TABLES: LazyLock<[Opcodes; 2]> =
            LazyLock::new(|| [Generation::Rdna3, Generation::Rdna4].map(Opcodes::new));
        &TABLES[generation as usize]
    }

    /// `form` says which encoding the opcode is of. SOP1's is `Unary`.
    pub fn scalar(&self, form: ScalarForm, opcode: u32) -> Option<&ScalarOp> {
        self.scalar.get(&(form, opcode))
    }

    pub fn vector(&self, opcode: u32) -> Option<&VectorOp> {
        self.vector.get(&opcode)
    }

    #[rustfmt::skip]
    fn new(generation: Generation) -> Self {
        use ScalarForm::{Binary, Compare, Immediate, SaveExec, Unary};
        let meanings = Meanings::new(generation);
        let (mut scalar, mut vector) = (HashMap::new(), HashMap::new());
        let floats = comparisons("/cmp", 64, &[(0, "f32"), (16, "f16")]);
        for (encoding, list) in [(Binary, SOP2), (Unary, SOP1), (Compare, SOPC), (Compare, &floats), (Immediate, SOPK)] {
            for (opcode, name) in entries(list, generation) {
                let form = if name.contains("saveexec") { SaveExec } else { encoding };
                scalar.insert((encoding, opcode), meanings.scalar(name, form));
            }
        }
        let types = [(0, "f16"), (16, "f32"), (32, "f64"), (48, "i16"), (56, "u16"), (64, "i32"), (72, "u32"), (80, "i64"), (88, "u64")];
        let vopc = comparisons("cmp", 0, &types) + &comparisons("cmpx", 128, &types);
        for (first, list) in [(0, &*vopc), (0, VOP3_LIST), (VOP2, VOP2_LIST), (VOP1, VOP1_LIST), (VOP3P, VOP3P_LIST), (VOPD, VOPD_LIST)] {
            for (opcode, name) in entries(list, generation) {
                vector.insert(first + opcode, meanings.vector(name, form(name)));
            }
        }
        Self { scalar, vector }
    }
}

fn form(name: &str) -> Form {
    match name.split('_').collect::<Vec<_>>()[..] {
        ["cmpx", ..] => Form::WritesExec,
        ["fmac" | "dot2acc", ..] => Form::Accumulate,
        ["fmamk", _] => Form::Literal(1),
        ["fmaak", _] => Form::Literal(2),
        ["div", "fmas", _] => Form::ReadsVcc,
        ["cvt", "f32", "fp8" | "bf8"] => Form::Unpack,
        ["pk", ..] => Form::Packed,
        ["fma", half, _] => Form::Mixed { high: half == "mixhi" },
        ["dot2" | "dot4" | "dot8", ..] => Form::Dot,
        _ => Form::Plain,
    }
}
