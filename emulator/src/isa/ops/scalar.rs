//! Scalar arithmetic. A flag that goes in or comes out is SCC.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::found;
use crate::isa::value::{Function, Signature};

/// Where an operation's first two inputs come from, and where its value goes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ScalarForm {
    /// SOP2.
    Binary,
    /// SOPC.
    Compare,
    /// SOP1. A second input is the destination.
    Unary,
    /// SOPK: the immediate, then the destination.
    Immediate,
    /// SOP1: the source, then EXEC. The value goes to EXEC, and the old EXEC to the destination.
    SaveExec,
}

use ScalarForm::{Binary, Compare, Immediate, SaveExec, Unary};

pub struct ScalarOp {
    pub name: String,
    pub form: ScalarForm,
    pub signature: Signature,
    pub function: Box<dyn Fn(u64, u64, u64) -> (u64, bool) + Send + Sync>,
}

#[derive(Default)]
struct Table(HashMap<(ScalarForm, u32), ScalarOp>);

impl Table {
    fn op<I, F: Function<I>>(&mut self, form: ScalarForm, opcode: u32, name: &str, function: F) {
        let function = Box::new(move |a, b, c| function.call(|at, _| [a, b, c][at]));
        let op = ScalarOp { name: format!("s_{name}"), form, signature: F::SIGNATURE, function };
        self.0.insert((form, opcode), op);
    }
}

pub fn scalar_op(form: ScalarForm, opcode: u32) -> Option<&'static ScalarOp> {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let mut table = Table::default();
        arithmetic(&mut table);
        logic(&mut table);
        fields(&mut table);
        unary(&mut table);
        comparisons(&mut table);
        table
    });
    TABLE.0.get(&(form, opcode))
}

fn nonzero<T: Default + PartialEq + Copy>(value: T) -> (T, bool) {
    (value, value != T::default())
}

/// `spec` has the offset in its low bits and the width from bit 16.
fn extract(value: i128, bits: u32, spec: u32, signed: bool) -> i128 {
    let (shifted, width) = (value >> (spec % bits), (spec >> 16 & 0x7f).min(bits));
    let field = shifted & ((1 << width) - 1);
    if signed && width > 0 { field << (128 - width) >> (128 - width) } else { field }
}

#[rustfmt::skip]
fn arithmetic(t: &mut Table) {
    t.op(Binary, 0, "add_u32", u32::overflowing_add);
    t.op(Binary, 1, "sub_u32", u32::overflowing_sub);
    t.op(Binary, 2, "add_i32", i32::overflowing_add);
    t.op(Binary, 3, "sub_i32", i32::overflowing_sub);
    t.op(Binary, 4, "addc_u32", u32::carrying_add);
    t.op(Binary, 5, "subb_u32", u32::borrowing_sub);
    t.op(Binary, 6, "min_i32", |a: i32, b: i32| (a.min(b), a < b));
    t.op(Binary, 7, "min_u32", |a: u32, b: u32| (a.min(b), a < b));
    t.op(Binary, 8, "max_i32", |a: i32, b: i32| (a.max(b), a >= b));
    t.op(Binary, 9, "max_u32", |a: u32, b: u32| (a.max(b), a >= b));
    t.op(Binary, 10, "cselect_b32", |a: u32, b: u32, scc: bool| if scc { a } else { b });
    t.op(Binary, 11, "cselect_b64", |a: u64, b: u64, scc: bool| if scc { a } else { b });
    t.op(Binary, 36, "mul_i32", i32::wrapping_mul);
    t.op(Binary, 42, "absdiff_i32", |a: i32, b: i32| nonzero(a.wrapping_sub(b).wrapping_abs()));
    t.op(Binary, 44, "mul_hi_u32", |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32);
    t.op(Binary, 45, "mul_hi_i32", |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32);
    for by in 1..=4 {
        t.op(Binary, 45 + by, &format!("lshl{by}_add_u32"), move |a: u32, b: u32| {
            let sum = (u64::from(a) << by) + u64::from(b);
            (sum as u32, sum >> 32 != 0)
        });
    }
    t.op(Immediate, 0, "movk_i32", |k: i16| i32::from(k));
    t.op(Immediate, 1, "cmovk_i32", |k: i16, old: i32, scc: bool| if scc { k.into() } else { old });
    t.op(Immediate, 14, "addk_i32", |k: i16, old: i32| old.overflowing_add(k.into()));
    t.op(Immediate, 15, "mulk_i32", |k: i16, old: i32| old.wrapping_mul(k.into()));
}

#[rustfmt::skip]
fn logic(t: &mut Table) {
    let names = ["and", "or", "xor", "andn2", "orn2", "nand", "nor", "xnor"];
    let gates: [fn(u64, u64) -> u64; 8] = [
        |a, b| a & b, |a, b| a | b, |a, b| a ^ b, |a, b| a & !b,
        |a, b| a | !b, |a, b| !(a & b), |a, b| !(a | b), |a, b| !(a ^ b),
    ];
    for (i, (name, gate)) in (0..).zip(names.into_iter().zip(gates)) {
        let wide = move |a: u64, b: u64| nonzero(gate(a, b));
        t.op(Binary, 12 + 2 * i, &format!("{name}_b32"), move |a: u32, b: u32| nonzero(gate(a.into(), b.into()) as u32));
        t.op(Binary, 13 + 2 * i, &format!("{name}_b64"), wide);
        t.op(SaveExec, 32 + i, &format!("{name}_saveexec_b64"), wide);
    }
    t.op(SaveExec, 51, "andn1_saveexec_b64", |a: u64, exec: u64| nonzero(!a & exec));
    t.op(SaveExec, 52, "orn1_saveexec_b64", |a: u64, exec: u64| nonzero(!a | exec));
}

#[rustfmt::skip]
fn fields(t: &mut Table) {
    t.op(Binary, 28, "lshl_b32", |a: u32, by: u32| nonzero(a.wrapping_shl(by)));
    t.op(Binary, 29, "lshl_b64", |a: u64, by: u32| nonzero(a.wrapping_shl(by)));
    t.op(Binary, 30, "lshr_b32", |a: u32, by: u32| nonzero(a.wrapping_shr(by)));
    t.op(Binary, 31, "lshr_b64", |a: u64, by: u32| nonzero(a.wrapping_shr(by)));
    t.op(Binary, 32, "ashr_i32", |a: i32, by: u32| nonzero(a.wrapping_shr(by)));
    t.op(Binary, 33, "ashr_i64", |a: i64, by: u32| nonzero(a.wrapping_shr(by)));
    t.op(Binary, 34, "bfm_b32", |width: u32, at: u32| (1u32.wrapping_shl(width) - 1).wrapping_shl(at));
    t.op(Binary, 35, "bfm_b64", |width: u32, at: u32| (1u64.wrapping_shl(width) - 1).wrapping_shl(at));
    t.op(Binary, 37, "bfe_u32", |a: u32, spec: u32| nonzero(extract(a.into(), 32, spec, false) as u32));
    t.op(Binary, 38, "bfe_i32", |a: i32, spec: u32| nonzero(extract(a.into(), 32, spec, true) as i32));
    t.op(Binary, 39, "bfe_u64", |a: u64, spec: u32| nonzero(extract(a.into(), 64, spec, false) as u64));
    t.op(Binary, 40, "bfe_i64", |a: i64, spec: u32| nonzero(extract(a.into(), 64, spec, true) as i64));
    t.op(Binary, 50, "pack_ll_b32_b16", |a: u32, b: u32| b << 16 | a & 0xffff);
    t.op(Binary, 51, "pack_lh_b32_b16", |a: u32, b: u32| b & !0xffff | a & 0xffff);
    t.op(Binary, 52, "pack_hh_b32_b16", |a: u32, b: u32| b & !0xffff | a >> 16);
}

#[rustfmt::skip]
fn unary(t: &mut Table) {
    t.op(Unary, 0, "mov_b32", |a: u32| a);
    t.op(Unary, 1, "mov_b64", |a: u64| a);
    t.op(Unary, 2, "cmov_b32", |a: u32, old: u32, scc: bool| if scc { a } else { old });
    t.op(Unary, 3, "cmov_b64", |a: u64, old: u64, scc: bool| if scc { a } else { old });
    t.op(Unary, 4, "not_b32", |a: u32| nonzero(!a));
    t.op(Unary, 5, "not_b64", |a: u64| nonzero(!a));
    t.op(Unary, 8, "brev_b32", u32::reverse_bits);
    t.op(Unary, 9, "brev_b64", u64::reverse_bits);
    t.op(Unary, 10, "bcnt0_i32_b32", |a: u32| nonzero(a.count_zeros()));
    t.op(Unary, 11, "bcnt0_i32_b64", |a: u64| nonzero(a.count_zeros()));
    t.op(Unary, 12, "bcnt1_i32_b32", |a: u32| nonzero(a.count_ones()));
    t.op(Unary, 13, "bcnt1_i32_b64", |a: u64| nonzero(a.count_ones()));
    t.op(Unary, 14, "ff0_i32_b32", |a: u32| found(a.trailing_ones(), 32));
    t.op(Unary, 15, "ff0_i32_b64", |a: u64| found(a.trailing_ones(), 64));
    t.op(Unary, 16, "ff1_i32_b32", |a: u32| found(a.trailing_zeros(), 32));
    t.op(Unary, 17, "ff1_i32_b64", |a: u64| found(a.trailing_zeros(), 64));
    t.op(Unary, 18, "flbit_i32_b32", |a: u32| found(a.leading_zeros(), 32));
    t.op(Unary, 19, "flbit_i32_b64", |a: u64| found(a.leading_zeros(), 64));
    t.op(Unary, 20, "flbit_i32", |a: i32| found((a ^ a >> 31).leading_zeros(), 32));
    t.op(Unary, 21, "flbit_i32_i64", |a: i64| found((a ^ a >> 63).leading_zeros(), 64));
    t.op(Unary, 22, "sext_i32_i8", |a: u32| i32::from(a as i8));
    t.op(Unary, 23, "sext_i32_i16", |a: u32| i32::from(a as i16));
    t.op(Unary, 24, "bitset0_b32", |bit: u32, old: u32| old & !1u32.wrapping_shl(bit));
    t.op(Unary, 25, "bitset0_b64", |bit: u32, old: u64| old & !1u64.wrapping_shl(bit));
    t.op(Unary, 26, "bitset1_b32", |bit: u32, old: u32| old | 1u32.wrapping_shl(bit));
    t.op(Unary, 27, "bitset1_b64", |bit: u32, old: u64| old | 1u64.wrapping_shl(bit));
    t.op(Unary, 48, "abs_i32", |a: i32| nonzero(a.wrapping_abs()));
}

#[rustfmt::skip]
fn comparisons(t: &mut Table) {
    let names = ["eq", "lg", "gt", "ge", "lt", "le"];
    let tests: [fn(&i64, &i64) -> bool; 6] = [i64::eq, i64::ne, i64::gt, i64::ge, i64::lt, i64::le];
    for (i, (name, test)) in (0..).zip(names.into_iter().zip(tests)) {
        t.op(Compare, i, &format!("cmp_{name}_i32"), move |a: i32, b: i32| test(&a.into(), &b.into()));
        t.op(Compare, 6 + i, &format!("cmp_{name}_u32"), move |a: u32, b: u32| test(&a.into(), &b.into()));
        t.op(Immediate, 2 + i, &format!("cmpk_{name}_i32"), move |k: i16, a: i32| test(&a.into(), &k.into()));
        t.op(Immediate, 8 + i, &format!("cmpk_{name}_u32"), move |k: u16, a: u32| test(&a.into(), &k.into()));
    }
    t.op(Compare, 12, "bitcmp0_b32", |a: u32, bit: u32| a.wrapping_shr(bit) & 1 == 0);
    t.op(Compare, 13, "bitcmp1_b32", |a: u32, bit: u32| a.wrapping_shr(bit) & 1 == 1);
    t.op(Compare, 14, "bitcmp0_b64", |a: u64, bit: u32| a.wrapping_shr(bit) & 1 == 0);
    t.op(Compare, 15, "bitcmp1_b64", |a: u64, bit: u32| a.wrapping_shr(bit) & 1 == 1);
    t.op(Compare, 18, "cmp_eq_u64", |a: u64, b: u64| a == b);
    t.op(Compare, 19, "cmp_lg_u64", |a: u64, b: u64| a != b);
}
