//! The tables of arithmetic operations, by opcode. Their meanings follow AMD's pseudocode.

mod compare;
mod convert;
mod division;
mod floating;
pub mod fp8;
mod integer;
mod mixed;
mod scalar;
mod variants;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use scalar::{ScalarForm, ScalarOp, scalar_op};
pub use variants::cdna_op;

use super::lanes::{LANES, Lanes, vectorised};
use super::value::{Function, Signature, Type};

/// Each input's low and high register.
pub type Inputs<'a> = [[&'a Lanes; 2]; 4];
/// The value's low and high register, then the flag.
pub type Outputs = [Lanes; 3];
pub type LaneFunction = dyn Fn(&Inputs, &mut Outputs) + Send + Sync;

/// Where each encoding's opcodes start in VOP3's numbering, which the table uses.
pub const VOP2: u16 = 0x100;
pub const VOP1: u16 = 0x140;
pub const VOP3P: u16 = 0x380;

/// How an operation's inputs and result map to an instruction's fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// The last input is the destination.
    Accumulate,
    /// The input at this position is a literal.
    Literal(usize),
    /// The last input is always VCC.
    ReadsVcc,
    /// The flag also goes to EXEC.
    WritesExec,
    /// `op_sel` picks halves of the inputs and the destination, whose other half is kept.
    Halves,
    /// The last input is a truth table, in place of `abs`, `neg` and `omod`. Otherwise as `Halves`.
    Truth,
    /// SDWA selects the input only.
    Unpack,
    /// Runs once for each half of a register or of a pair.
    Packed,
    /// As `Packed`, with one input for each half.
    PackedMove,
    /// Each input is f32 or either f16. An f16 result goes to the given half.
    Mixed {
        high: bool,
    },
    Dot,
    /// A move that involves accumulation registers.
    Accumulator {
        from: bool,
        to: bool,
    },
}

pub struct VectorOp {
    pub name: String,
    pub signature: Signature,
    pub form: Form,
    pub function: Box<LaneFunction>,
    /// What the `clamp` modifier makes of an integer operation.
    pub saturating: Option<Box<LaneFunction>>,
}

impl VectorOp {
    fn form(&mut self, form: Form) -> &mut Self {
        self.form = form;
        self
    }

    fn saturating<I>(&mut self, function: impl Function<I>) -> &mut Self {
        self.saturating = Some(over_lanes(function));
        self
    }
}

pub fn over_lanes<I, F: Function<I>>(function: F) -> Box<LaneFunction> {
    Box::new(move |inputs, outputs| {
        vectorised(
            outputs,
            #[inline(always)]
            |outputs| each_lane(&function, inputs, outputs),
        );
    })
}

#[inline(always)]
fn each_lane<I, F: Function<I>>(function: &F, inputs: &Inputs, outputs: &mut Outputs) {
    for lane in 0..LANES {
        let (value, flag) = function.call(
            #[inline(always)]
            |position, ty: Type| {
                let [low, high] = inputs[position];
                u64::from(low[lane]) | if ty.words() == 2 { u64::from(high[lane]) << 32 } else { 0 }
            },
        );
        if F::SIGNATURE.words() > 0 {
            outputs[0][lane] = value as u32;
        }
        if F::SIGNATURE.words() > 1 {
            outputs[1][lane] = (value >> 32) as u32;
        }
        if F::SIGNATURE.flag {
            outputs[2][lane] = u32::from(flag);
        }
    }
}

#[derive(Default)]
struct Table(HashMap<u16, VectorOp>);

impl Table {
    fn op<I, F: Function<I>>(&mut self, opcode: u16, name: &str, function: F) -> &mut VectorOp {
        self.insert(opcode, name, F::SIGNATURE, over_lanes(function))
    }

    /// Defines an operation and its packed twin, and returns the first.
    fn twins<I>(
        &mut self,
        opcode: u16,
        packed: u16,
        name: &str,
        function: impl Function<I> + Copy,
    ) -> &mut VectorOp {
        self.op(VOP3P + packed, &format!("pk_{name}"), function);
        self.op(opcode, name, function)
    }

    #[inline(never)]
    fn insert(
        &mut self,
        opcode: u16,
        name: &str,
        signature: Signature,
        function: Box<LaneFunction>,
    ) -> &mut VectorOp {
        let form = if opcode >= VOP3P { Form::Packed } else { Form::Plain };
        let op =
            VectorOp { name: format!("v_{name}"), signature, form, function, saturating: None };
        self.0.entry(opcode).insert_entry(op).into_mut()
    }
}

/// gfx942's operation.
pub fn vector_op(opcode: u16) -> Option<&'static VectorOp> {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let mut table = Table::default();
        compare::define(&mut table);
        convert::define(&mut table);
        floating::define(&mut table);
        integer::define(&mut table);
        mixed::define(&mut table);
        table
    });
    TABLE.0.get(&opcode)
}

/// The position of the first set bit that `count` finds, or -1.
#[inline(always)]
fn found(count: u32, width: u32) -> u32 {
    if count == width { u32::MAX } else { count }
}
