//! The instruction sets: what each operation means, and the decoded form that is both
//! executed and printed.

mod approximate;
mod decode;
pub(crate) mod dpp;
pub(crate) mod float;
pub(crate) mod lanes;
pub(crate) mod matrix;
pub(crate) mod ops;
mod print;
pub(crate) mod rdna;
pub(crate) mod registers;
pub(crate) mod value;

pub(crate) use decode::decode_function;

use dpp::Dpp;
use matrix::Matrix;
use ops::{LaneFunction, ScalarOp, VectorOp};
use rdna::Generation;
use rdna::wmma::Wmma;
use registers::{RegisterSet, Span};
use value::Type;

/// One decoded instruction.
pub(crate) struct Instruction {
    /// The address in the ELF.
    pub address: u64,
    /// Every register that it reads or writes.
    pub registers: RegisterSet,
    pub kind: Kind,
    /// Whose syntax it is printed in, unless that is CDNA's.
    pub rdna: Option<Generation>,
}

pub(crate) enum Kind {
    Scalar(Scalar),
    Vector(Vector),
    /// Two that both read before either writes.
    Dual(Box<[Vector; 2]>),
    /// Computed once from a scalar, whatever EXEC holds, into the register that `mask_dst` names.
    Uniform(Vector),
    /// A move that adds M0 to its source's or its destination's register.
    Indexed(Vector),
    Matrix(Matrix),
    Wmma(Wmma),
    Lane(LaneMove),
    Control(Control),
    ScalarLoad(ScalarLoad),
    Global(Global),
    Buffer(Buffer),
    Lds(Lds),
    /// Illegal, or not modelled. Holds the first word and the family's name.
    Unknown(u32, &'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operand {
    /// An index into the scalar file, which also holds VCC, M0, EXEC and SCC.
    Scalar(u8),
    /// An index into the vector file, where accumulation registers follow the 256 others.
    Vector(u16),
    Constant(u64),
    /// Each lane's own number.
    LaneId,
    /// What selects the error of an approximate operation.
    Noise,
}

pub(crate) struct Scalar {
    pub op: &'static ScalarOp,
    pub sources: [Operand; 3],
    pub dst: u8,
}

/// A run of bits in a register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Field {
    pub shift: u8,
    pub width: u8,
}

impl Field {
    pub const DWORD: Self = Self { shift: 0, width: 32 };

    pub fn half(high: bool) -> Self {
        Self { shift: 16 * u8::from(high), width: 16 }
    }

    pub fn mask(self) -> u32 {
        u32::MAX >> (32 - self.width) << self.shift
    }
}

/// An input of a vector operation, and what happens to it on the way in, in this order.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub operand: Operand,
    pub ty: Type,
    /// Which register of a pair.
    pub word: u8,
    pub field: Field,
    pub sign_extend: bool,
    /// Converts from f16 to f32.
    pub widen: bool,
    /// The sign bits that `abs` clears.
    pub clear: u32,
    /// The sign bits that `neg` flips.
    pub flip: u32,
}

impl Source {
    /// Whether the operation sees the operand as it is.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        (self.field.width == 32) & (self.clear | self.flip == 0)
    }
}

/// What a write to part of a register does to the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rest {
    Zero,
    SignExtend,
    Preserve,
}

/// One evaluation of an operation in every lane. Packed instructions make two.
#[derive(Clone)]
pub(crate) struct Pass {
    pub sources: Vec<Source>,
    /// Which register of the destination pair.
    pub word: u8,
    pub field: Field,
    pub rest: Rest,
}

pub(crate) enum Encoding {
    Plain,
    Sdwa,
    Dpp(Box<Dpp>),
}

pub(crate) struct Vector {
    pub op: &'static VectorOp,
    pub function: &'static LaneFunction,
    pub encoding: Encoding,
    pub passes: Vec<Pass>,
    pub dst: u16,
    /// The scalar registers that take a comparison or a carry.
    pub mask_dst: u8,
    /// How many registers hold a bit for each lane.
    pub mask_words: u8,
    /// Whether it has one of RDNA's long encodings, which are printed differently.
    pub is_long: bool,
    pub clamp: bool,
    pub omod: u8,
    /// Whether each pass makes one whole register, from inputs of one word in the same lane.
    pub is_simple: bool,
}

/// The vector instructions that are not lane by lane.
pub(crate) enum LaneMove {
    /// Without a lane, reads the first active one.
    Read {
        dst: u8,
        source: u16,
        lane: Option<Operand>,
    },
    Write {
        dst: u16,
        source: Operand,
        lane: Operand,
    },
    Swap(u16, u16),
    /// Exchanges the odd rows of the first register with the even rows of the second.
    SwapRows {
        registers: [u16; 2],
        /// The lanes in a row: 16 or 32.
        width: u8,
    },
    Permute(Permute),
}

/// Each lane reads a lane of its own row of 16, or of the other.
pub(crate) struct Permute {
    pub dst: u16,
    pub source: u16,
    /// Two scalars with four bits for each place in a row, or one vector register.
    pub selectors: Vec<Operand>,
    pub crosses: bool,
    pub fetches_inactive: bool,
    /// A lane whose source is inactive reads zero. Otherwise it is not written.
    pub bound_ctrl: bool,
}

/// What RDNA counts apart.
#[derive(Clone, Copy)]
pub(crate) enum Counter {
    Loads,
    Stores,
    Lds,
    Scalars,
}

#[derive(Clone, Copy)]
pub(crate) enum Condition {
    Always,
    Scc(bool),
    VccZero(bool),
    ExecZero(bool),
}

pub(crate) enum Control {
    /// Affects timing or caches only. Holds its assembly.
    Hint(String),
    /// The same for an RDNA cache operation, which a counter may count.
    Cache {
        text: String,
        counter: Option<Counter>,
    },
    /// What compilers put after a trap or an end. Holds its assembly.
    Unreachable(String),
    Nop(u16),
    End,
    /// On RDNA 4, a wave says that it has come to a barrier, and waits there later.
    Signal,
    Barrier,
    Trap(u16),
    /// Sends M0 to the thread trace.
    TraceData,
    Wait {
        vm: u8,
        export: u8,
        lgkm: u8,
    },
    /// Until each counter is at most its number.
    WaitFor(Vec<(Counter, u8)>),
    /// For arithmetic in flight. Only the static check of hazards reads its fields.
    WaitForAlu(u16),
    /// `target` indexes the function, if `offset` leads to one of its instructions.
    Branch {
        condition: Condition,
        offset: i16,
        target: Option<usize>,
    },
    /// Starts adding `index` to the VGPRs that `operands` has a bit for: three sources, then the
    /// destination.
    IndexOn {
        index: Operand,
        operands: u8,
    },
    IndexOff,
    /// Saves the next instruction's address, jumps, or both.
    Pc {
        save: Option<u8>,
        jump: Option<u8>,
    },
}

pub(crate) struct ScalarLoad {
    pub dst: Span,
    /// An address, or a buffer descriptor if it has four registers.
    pub base: Span,
    pub offset: Option<i32>,
    pub scalar_offset: Option<u8>,
    pub glc: bool,
    /// The bytes of a load of less than a register, and whether it is signed.
    pub narrow: Option<(u8, bool)>,
}

/// What each lane moves between registers and memory.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub store: bool,
    pub bytes: u8,
    pub signed: bool,
    /// Where in the register a byte or a short goes or comes from.
    pub field: Field,
    pub data: u16,
    /// Whether a load goes to LDS at M0, and not to `data`.
    pub to_lds: bool,
}

impl Transfer {
    pub fn words(self) -> u16 {
        u16::from(self.bytes).div_ceil(4)
    }
}

/// The cache bits, which change no value, as assembly.
pub(crate) struct CachePolicy(pub String);

pub(crate) struct Global {
    pub transfer: Transfer,
    /// A 64-bit address, or a 32-bit offset from `base`.
    pub address: u16,
    pub base: Option<u8>,
    pub offset: i32,
    pub cache: CachePolicy,
}

pub(crate) struct Buffer {
    pub transfer: Transfer,
    pub descriptor: u8,
    pub lane_offset: Option<u16>,
    pub scalar_offset: Operand,
    pub offset: u32,
    pub cache: CachePolicy,
}

pub(crate) enum Lds {
    One {
        transfer: Transfer,
        address: u16,
        offset: u32,
    },
    /// Two accesses, each at its own multiple of `stride`.
    Two {
        transfers: [Transfer; 2],
        address: u16,
        offsets: [u32; 2],
        stride: u32,
    },
    /// What 16 lanes read makes rows of 16 elements, and each of them gets a column.
    Transposed {
        transfer: Transfer,
        address: u16,
        offset: u32,
        element_bytes: u8,
    },
    Permute {
        backward: bool,
        dst: u16,
        address: u16,
        data: u16,
        offset: u32,
    },
    Swizzle {
        dst: u16,
        data: u16,
        pattern: u16,
    },
}
