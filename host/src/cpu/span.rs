//! Runs of f32, f16 or bf16 elements in host memory, read and written as vectors of f32.
//!
//! All access is through raw pointers, because an output may be an input too.

use std::ptr;

use bytemuck::{Pod, cast};

use super::simd::{LANES, LINE, Vector};
use crate::DataType;
use crate::runtime::tensor::Operand;

/// A pointer to `bytes` past the start of `operand`.
#[inline(always)]
pub(crate) fn pointer(operand: Operand, bytes: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(operand.address().wrapping_add(bytes) as usize)
}

/// Unwritten memory of so many `bytes`, a multiple of 16, and its address. An error says what it is `wanted` for.
pub(crate) fn scratch(bytes: u64, wanted: &str) -> crate::Result<(Vec<u128>, u64)> {
    let mut memory = Vec::<u128>::new();
    let refused =
        |_| crate::Error::OutOfMemory(format!("cannot allocate {bytes} bytes for {wanted}"));
    memory.try_reserve_exact(bytes as usize / 16).map_err(refused)?;
    let base = memory.as_mut_ptr().expose_provenance() as u64;
    Ok((memory, base))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Float {
    F32,
    F16,
    Bf16,
}

impl Float {
    /// Validation has left no other float types.
    #[inline(always)]
    pub(crate) fn of(dtype: DataType) -> Self {
        match dtype {
            DataType::F16 => Self::F16,
            DataType::Bf16 => Self::Bf16,
            _ => Self::F32,
        }
    }

    #[inline(always)]
    pub(crate) fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// The nearest values of this type.
    #[inline(always)]
    pub(crate) fn round<V: Vector>(self, values: V) -> V {
        match self {
            Self::F32 => values,
            Self::F16 => V::from_f16(values.to_f16()),
            Self::Bf16 => V::from_bf16(values.to_bf16()),
        }
    }
}

/// The columns that one vector holds.
#[derive(Clone, Copy)]
pub(crate) struct Columns {
    pub(crate) start: usize,
    /// From 1 to [`LANES`].
    pub(crate) count: usize,
}

/// Visits the columns from `start` to `end`, a vector at a time. `visit` is compiled twice, so that
/// whole vectors pay nothing for the partial one.
#[inline(always)]
pub(crate) fn for_each_vector(mut start: usize, end: usize, mut visit: impl FnMut(Columns)) {
    while start + LANES <= end {
        visit(Columns { start, count: LANES });
        start += LANES;
    }
    if start < end {
        // The remainder changes nothing, but tells the compiler that the vector is partial.
        visit(Columns { start, count: (end - start) % LANES });
    }
}

/// Consecutive elements. The length is the user's to know.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) start: *mut u8,
    pub(crate) float: Float,
}

impl Span {
    /// The elements from `bytes` past the start of `operand`.
    #[inline(always)]
    pub(crate) fn new(operand: Operand, bytes: u64) -> Self {
        Self { start: pointer(operand, bytes), float: Float::of(operand.dtype) }
    }

    #[inline(always)]
    fn address(self, column: usize) -> *mut u8 {
        self.start.wrapping_add(column * self.float.bytes())
    }

    /// How many elements come before the first cache line boundary.
    #[inline(always)]
    pub(crate) fn columns_before_line(self) -> usize {
        self.start.addr().wrapping_neg() % LINE / self.float.bytes()
    }

    #[inline(always)]
    pub(crate) fn prefetch<V: Vector>(self, at: Columns) {
        V::prefetch(self.address(at.start));
        if self.float == Float::F32 {
            V::prefetch(self.address(at.start).wrapping_add(LINE));
        }
    }

    /// Lanes past `at.count` are 0.
    ///
    /// # Safety
    /// The columns are readable.
    #[inline(always)]
    pub(crate) unsafe fn load<V: Vector>(self, at: Columns) -> V {
        let from = self.address(at.start);
        // SAFETY: the caller's.
        unsafe {
            match self.float {
                Float::F32 => V::from_f32(read::<V, _, 2>(from, at.count)),
                Float::F16 => V::from_f16(read::<V, _, 1>(from, at.count)),
                Float::Bf16 => V::from_bf16(read::<V, _, 1>(from, at.count)),
            }
        }
    }

    /// # Safety
    /// The columns are writable. With `streaming`, a whole vector is written as
    /// [`Vector::stream`] requires.
    #[inline(always)]
    pub(crate) unsafe fn store<V: Vector>(self, at: Columns, values: V, streaming: bool) {
        let to = self.address(at.start);
        // SAFETY: the caller's.
        unsafe {
            match self.float {
                Float::F32 => write::<V, _, 2>(to, values.to_f32(), at.count, streaming),
                Float::F16 => write::<V, _, 1>(to, values.to_f16(), at.count, streaming),
                Float::Bf16 => write::<V, _, 1>(to, values.to_bf16(), at.count, streaming),
            }
        }
    }
}

impl Span {
    /// Fills `values` from the first elements.
    ///
    /// # Safety
    /// Those are readable.
    #[inline(always)]
    pub(crate) unsafe fn widen<V: Vector>(self, values: &mut [f32]) {
        for_each_vector(
            0,
            values.len(),
            #[inline(always)]
            |at| {
                // SAFETY: the caller's.
                let vector = unsafe { self.load::<V>(at) }.to_f32();
                values[at.start..][..at.count].copy_from_slice(&vector[..at.count]);
            },
        );
    }

    /// Rounds `values`, whose NaNs are quiet, to the first elements.
    ///
    /// # Safety
    /// Those are writable.
    #[inline(always)]
    pub(crate) unsafe fn narrow<V: Vector>(self, values: &[f32]) {
        let from = Self { start: values.as_ptr().cast_mut().cast(), float: Float::F32 };
        for_each_vector(
            0,
            values.len(),
            #[inline(always)]
            // SAFETY: the caller's, and `from` is only read.
            |at| unsafe { self.store::<V>(at, from.load(at), false) },
        );
    }
}

/// How many bytes of the line at `index` belong to the first `count` elements.
#[inline(always)]
fn bytes_in_line<T>(count: usize, index: usize) -> usize {
    (count * size_of::<T>()).saturating_sub(index * LINE).min(LINE)
}

/// # Safety
/// `count` elements are readable.
#[inline(always)]
unsafe fn read<V: Vector, T: Pod, const LINES: usize>(from: *const u8, count: usize) -> [T; LANES] {
    // SAFETY: the caller's.
    unsafe {
        if count == LANES {
            return from.cast::<[T; LANES]>().read();
        }
        let mut lines = [[0; LINE]; LINES];
        for (index, line) in lines.iter_mut().enumerate() {
            *line = V::read_part(from.wrapping_add(index * LINE), bytes_in_line::<T>(count, index));
        }
        cast(lines)
    }
}

/// # Safety
/// As for [`Span::store`].
#[inline(always)]
unsafe fn write<V: Vector, T: Pod, const LINES: usize>(
    to: *mut u8,
    lanes: [T; LANES],
    count: usize,
    streaming: bool,
) {
    // SAFETY: the caller's.
    unsafe {
        if count == LANES && !streaming {
            return to.cast::<[T; LANES]>().write(lanes);
        }
        let lines: [[u8; LINE]; LINES] = cast(lanes);
        for (index, &line) in lines.iter().enumerate() {
            let to = to.wrapping_add(index * LINE);
            if count == LANES {
                V::stream(to, line);
            } else {
                V::write_part(to, line, bytes_in_line::<T>(count, index));
            }
        }
    }
}

/// `values` in the lanes that hold a column, and 0 in the rest.
#[inline(always)]
pub(crate) fn zero_padding<V: Vector>(values: V, at: Columns) -> V {
    let values = values.to_f32();
    // SAFETY: `values` has `LANES` elements.
    V::from_f32(unsafe { read::<V, _, 2>(values.as_ptr().cast(), at.count) })
}
