//! The host's side of an entry point.

use super::{Argument, Kind, Kinds};
use crate::format::DataType;

/// Where a validated tensor starts, as plain data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    /// Its role in the operation, such as `"x"`.
    pub name: &'static str,
    /// The type of its elements.
    pub dtype: DataType,
    /// The address of its storage.
    pub base: u64,
    /// Bytes from there to its first element.
    pub offset: u64,
}

impl Operand {
    /// The start of the workspace, whose address the plan fills in.
    pub const WORKSPACE: Self =
        Self { name: "the workspace", dtype: DataType::F32, base: 0, offset: 0 };

    /// Whether it lies there.
    #[inline]
    pub fn is_workspace(&self) -> bool {
        self.name == Self::WORKSPACE.name
    }

    /// The address of the first element.
    #[inline]
    pub fn address(&self) -> u64 {
        self.base + self.offset
    }

    /// Whether its vectors of `len` elements are aligned to their size or to 16 bytes, given the bits
    /// that any of its strides has.
    pub fn has_vectors(self, len: u32, strides: u64) -> bool {
        (self.address() | strides).is_multiple_of((len * self.dtype.bits() / 8).min(16).into())
    }

    /// The same tensor, `bytes` further on.
    #[inline]
    pub fn advanced(self, bytes: u64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// One of an entry point's scalars.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arg {
    /// The address of a tensor's element.
    Tensor(Operand),
    /// A 64-bit integer, or a null pointer.
    U64(u64),
    /// A 32-bit integer.
    U32(u32),
    /// A float.
    F32(f32),
}

impl Arg {
    /// The value in the low bytes of a word, and how many bytes it takes. Each argument lies at
    /// the next multiple of its size.
    #[inline]
    pub fn encode(&self) -> (u64, usize) {
        match *self {
            Self::Tensor(operand) => (operand.address(), 8),
            Self::U64(value) => (value, 8),
            Self::U32(value) => (value.into(), 4),
            Self::F32(value) => (value.to_bits().into(), 4),
        }
    }
}

/// Takes an entry point's scalars in order.
pub struct Writer<'a> {
    put: &'a mut dyn FnMut(Arg),
    sizes: u64,
    sized: u32,
}

impl<'a> Writer<'a> {
    /// Has `put` take all that `write` gives, and then the sizes.
    pub fn entry(put: &'a mut dyn FnMut(Arg), write: impl FnOnce(&mut Self)) {
        let mut writer = Self { put, sizes: 0, sized: 0 };
        write(&mut writer);
        (writer.put)(Arg::U64(writer.sizes));
    }

    /// Adds a field of five bits to the sizes: the nibbles of an element, or 0 if there is no tensor.
    pub(crate) fn size(&mut self, tensor: Option<Operand>) {
        self.sizes |= u64::from(tensor.map_or(0, |it| it.dtype.bits() / 4)) << (5 * self.sized);
        self.sized += 1;
    }
}

macro_rules! scalars {
    ($($type:ty: $kind:ident $make:expr;)*) => {$(
        impl Argument for $type {
            const KINDS: Kinds = Kinds::one(Kind::$kind);

            fn write(self, to: &mut Writer<'_>) {
                (to.put)($make(self));
            }
        }
    )*};
}

scalars! {
    Option<Operand>: Pointer |operand: Self| operand.map_or(Arg::U64(0), Arg::Tensor);
    u64: U64 Arg::U64;
    u32: U32 Arg::U32;
    f32: F32 Arg::F32;
}

impl<A: Argument, const N: usize> Argument for [A; N] {
    const KINDS: Kinds = A::KINDS.repeated(N);

    fn write(self, to: &mut Writer<'_>) {
        self.into_iter().for_each(|one| one.write(to));
    }
}
