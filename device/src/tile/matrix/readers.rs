//! The ways in which a tile of `a` or `b` gets from memory into LDS.

use core::marker::PhantomData;
use core::simd::u32x4;

#[cfg(processor = "gfx950")]
use super::loaded::{LoadedColumns, LoadedRows};
use super::subnormals::Lift;
use super::sums::Octet;
use crate::arch::{self, Access, Reuse, Window, strip};
use crate::matrix::{Input, Way};
use crate::swizzle::{self, CHUNK_BYTES, ROW_BYTES, ROW_CHUNKS};
use crate::tile::{Factor, Half, bf16, element, vector};

const SHARED: Access = Access { aligned: true, reuse: Reuse::Again };

/// The rows of `a` or `b` that a workgroup reads.
#[derive(Clone, Copy)]
pub struct Panel {
    /// The first element of the first row.
    pub start: *mut u8,
    /// Bytes from one row to the next.
    pub stride: u64,
    /// Bytes from one element to the next along K.
    pub step: u64,
    /// The rows that exist. [`Elements`] needs at least 1.
    pub rows: u32,
    /// The rows of a tile. This and all that follows are constants.
    pub tile_rows: u32,
    /// Those of them that LDS has room for. Only [`Columns`] takes fewer than all.
    pub room: u32,
    /// The threads of the workgroup.
    pub threads: u32,
    /// The type of the elements in LDS.
    pub input: Input,
    /// Whether its sums are to be [strips](strip), for which rows are reordered, and those that do not exist
    /// are zeros. Otherwise LDS may hold anything for those.
    pub is_for_strips: bool,
}

/// The way from elements that are stored as `T` to those of `H`. By default, any are taken as they are.
pub struct Decoded<T, H>(PhantomData<(T, H)>);

impl<T: Factor, H: Half> Decoded<T, H> {
    pub const IS_NEEDED: bool = T::DTYPE as u32 != H::DTYPE as u32;

    /// The stored bytes of what takes so many `bytes` in LDS.
    #[inline(always)]
    fn bytes(bytes: u32) -> u32 {
        if Self::IS_NEEDED { bytes * T::BITS / 16 } else { bytes }
    }

    /// A chunk, from the `codes` of its elements.
    #[inline(always)]
    fn chunk(codes: u32x4) -> u32x4 {
        if const { Self::IS_NEEDED } {
            vector::pack(element::unpack::<T, Octet>([codes; 2]), H::DTYPE, true)[0]
        } else {
            codes
        }
    }
}

/// The reader for this way.
pub(crate) type ReaderOf<const WAY: Way> = <Reading<WAY> as Chosen>::Reader;

pub struct Reading<const WAY: Way>;

pub trait Chosen {
    type Reader: Reader;
}

macro_rules! ways {
    ($($way:ident)*) => {$(
        impl Chosen for Reading<{ Way::$way }> {
            type Reader = $way;
        }
    )*};
}
ways!(Rows Columns KeptColumns Elements);
#[cfg(processor = "gfx950")]
ways!(LoadedRows LoadedColumns);

impl Panel {
    /// The row that goes to this `place` in LDS. It keeps pairs together, and each run of 32.
    #[inline(always)]
    fn source(self, place: u32) -> u32 {
        if self.is_for_strips { strip::column_at(place) } else { place }
    }

    /// Whether to copy a chunk of a row that `exists` or not, and whether that is more than zeros.
    #[inline(always)]
    fn copies(self, exists: bool, inside: bool) -> (bool, bool) {
        if self.is_for_strips { (true, exists && inside) } else { (exists, inside) }
    }

    /// The elements of a chunk.
    #[inline(always)]
    pub(super) fn chunk_len(self) -> u32 {
        CHUNK_BYTES / self.input.size()
    }

    /// The chunks of a tile that each thread brings, at most 8.
    #[inline(always)]
    pub(super) fn chunks(self) -> usize {
        (self.tile_rows * ROW_CHUNKS / self.threads) as usize
    }

    /// The row and the place in it of this thread's chunk `j`, where lanes go along rows.
    #[inline(always)]
    pub(super) fn along_rows(self, j: usize) -> (u32, u32) {
        let thread = arch::thread();
        (thread / ROW_CHUNKS + j as u32 * (self.threads / ROW_CHUNKS), thread % ROW_CHUNKS)
    }
}

/// One tile along K.
#[derive(Clone, Copy)]
pub struct Span {
    /// Its first element.
    pub first: u32,
    /// Whether it exists. If not, nothing is read.
    pub open: bool,
    /// Its elements, if it may end early. The rest are zeros.
    pub len: Option<u32>,
}

impl Span {
    #[inline(always)]
    pub(super) fn holds(self, element: u32) -> bool {
        match self.len {
            Some(len) => element < len,
            None => true,
        }
    }
}

/// A way to read a [`Panel`]. The whole workgroup makes each call.
pub trait Reader: Copy {
    /// Whether a tile goes straight to LDS, and no register holds it.
    const IS_DIRECT: bool = false;

    /// A thread's share of a tile on its way.
    type Held: Lift;

    /// A share of no tile.
    const NOTHING: Self::Held;

    /// # Safety
    /// The panel is readable, and laid out as this reader needs.
    unsafe fn new(panel: Panel) -> Self;

    /// Starts to read a tile that is bound for offset `lds`.
    ///
    /// # Safety
    /// An open span lies in the panel. If the reader is direct, no wave uses that part of LDS.
    unsafe fn request(self, span: Span, lds: u32) -> Self::Held;

    /// Puts what was requested at offset `lds`.
    ///
    /// # Safety
    /// No wave uses that part of LDS.
    unsafe fn deliver(self, held: Self::Held, lds: u32);
}

/// For rows of whole, aligned chunks, a tile's worth of which lie within a window.
#[derive(Clone, Copy)]
pub struct Rows<T = bf16, H = T>(Panel, PhantomData<(T, H)>);

impl<T: Factor, H: Half> Rows<T, H> {
    #[inline(always)]
    fn lds_offset(self, j: usize) -> u32 {
        let (row, chunk) = self.0.along_rows(0);
        swizzle::offset(row, chunk) + j as u32 * self.0.threads * CHUNK_BYTES
    }
}

impl<T: Factor, H: Half> Reader for Rows<T, H> {
    const IS_DIRECT: bool = arch::COPIES_TO_LDS && !Decoded::<T, H>::IS_NEEDED;
    type Held = [u32x4; 8];
    const NOTHING: Self::Held = [u32x4::splat(0); 8];

    #[inline(always)]
    unsafe fn new(panel: Panel) -> Self {
        Self(panel, PhantomData)
    }

    #[inline(always)]
    unsafe fn request(self, span: Span, lds: u32) -> Self::Held {
        let (Self(panel, _), bytes) = (self, Decoded::<T, H>::bytes(CHUNK_BYTES));
        let ((place, chunk), stride) = (panel.along_rows(0), panel.stride as u32);
        let skipped = Decoded::<T, H>::bytes(span.first.wrapping_mul(panel.input.size()));
        let (start, first_row) = (panel.start.wrapping_add(skipped as usize), panel.source(place));
        let window = Window::new(start, first_row * stride + chunk * bytes).only_if(span.open);
        let inside = span.holds(chunk * panel.chunk_len());
        let mut held = Self::NOTHING;
        repeat!(j in panel.chunks() => {
            let later = j as u32 * (panel.threads / ROW_CHUNKS);
            let (offset, exists) = (later * stride, first_row + later < panel.rows);
            // SAFETY: a chunk that is inside a row that exists is in the panel.
            unsafe {
                if const { Self::IS_DIRECT } {
                    let (wanted, inside) = panel.copies(exists, inside);
                    window.copy_to_lds(offset, wanted, inside, lds + self.lds_offset(j));
                } else {
                    held[j] = window.load(bytes, offset, exists && inside, SHARED);
                }
            }
        });
        held
    }

    #[inline(always)]
    unsafe fn deliver(self, held: Self::Held, lds: u32) {
        if const { !Self::IS_DIRECT } {
            // SAFETY: as the caller promises, and each chunk has one thread.
            repeat!(j in self.0.chunks() => unsafe {
                arch::lds_write_16(lds + self.lds_offset(j), Decoded::<T, H>::chunk(held[j]));
            });
        }
    }
}

/// For a panel whose rows adjoin, in aligned pairs, and a tile of which lies within a window. A
/// thread loads a chunk's length of one pair, and separates the two rows in registers.
#[derive(Clone, Copy)]
pub struct Columns<T = bf16, H = T>(Panel, PhantomData<(T, H)>);

impl<T: Factor, H: Half> Columns<T, H> {
    /// The first row, and the chunk, of this thread's pair `j`.
    #[inline(always)]
    fn pair(self, j: usize) -> (u32, u32) {
        let (thread, pairs) = (arch::thread(), self.0.tile_rows / 2);
        (thread % pairs * 2, thread / pairs + j as u32 * (self.0.threads / pairs))
    }
}

impl<T: Factor, H: Half> Reader for Columns<T, H> {
    type Held = [[u32; 16]; 2];
    const NOTHING: Self::Held = [[0; 16]; 2];

    #[inline(always)]
    unsafe fn new(panel: Panel) -> Self {
        Self(panel, PhantomData)
    }

    #[inline(always)]
    unsafe fn request(self, span: Span, _: u32) -> Self::Held {
        let (Self(panel, _), mut held) = (self, Self::NOTHING);
        let size = panel.input.size();
        repeat!(j in panel.chunks() / 2 => {
            let (place, chunk) = self.pair(j);
            let (row, first) = (panel.source(place), chunk * panel.chunk_len());
            let first = if panel.is_for_strips { arch::strip::anchored(first) } else { first };
            repeat!(element in panel.chunk_len() as usize => {
                let bytes = (u64::from(span.first) + element as u64) * panel.step;
                let window = Window::new(panel.start.wrapping_add(bytes as usize), 0).only_if(span.open);
                let offset = first * panel.step as u32 + Decoded::<T, H>::bytes(row * size);
                let active = row < panel.rows && span.holds(first + element as u32);
                // SAFETY: an active pair is in the panel.
                held[j][element] = unsafe { window.load(Decoded::<T, H>::bytes(2 * size), offset, active, SHARED)[0] };
            });
        });
        held
    }

    #[inline(always)]
    unsafe fn deliver(self, held: Self::Held, lds: u32) {
        let is_wide = self.0.input.size() == 2;
        repeat!(j in self.0.chunks() / 2 => {
            let ((row, chunk), pairs) = (self.pair(j), held[j]);
            let words = unrolled!(at in 8 => match is_wide {
                true => Decoded::<T, H>::chunk(u32x4::splat(pairs[at]))[0],
                false => pairs[2 * at] | pairs[2 * at + 1] << 16,
            });
            repeat!(turn in 2 => {
                // Half of every eight lanes take their second row first, and so meet in no bank.
                let side = (row / 8 + turn as u32) % 2;
                let bytes = match is_wide {
                    true => [2 * side, 2 * side + 1, 2 * side + 4, 2 * side + 5],
                    false => [side, side + 2, side + 4, side + 6],
                };
                let data = unrolled!(at in 4 => arch::pick_bytes(words[2 * at], words[2 * at + 1], bytes));
                let offset = swizzle::offset(row + side, chunk);
                if self.0.room == self.0.tile_rows || row < self.0.room {
                    // SAFETY: as the caller promises, and each chunk has one thread.
                    unsafe { arch::lds_write_16(lds + offset, u32x4::from_array(data)) };
                }
            });
        });
    }
}

/// For a panel whose rows adjoin, in aligned chunks, and a tile of which lies within a window. LDS
/// gets each 128 bytes of the panel's width as a swizzled block, with a row for each step along K.
#[derive(Clone, Copy)]
pub struct KeptColumns(Panel);

impl Reader for KeptColumns {
    const IS_DIRECT: bool = true;
    type Held = ();
    const NOTHING: Self::Held = ();

    #[inline(always)]
    unsafe fn new(panel: Panel) -> Self {
        Self(panel)
    }

    #[inline(always)]
    unsafe fn request(self, span: Span, lds: u32) {
        let (Self(panel), thread) = (self, arch::thread());
        let (across, step) = (panel.tile_rows / panel.chunk_len(), panel.step as u32);
        let (first, chunk) = (thread / across, thread % across);
        let start = panel.start.wrapping_add((u64::from(span.first) * panel.step) as usize);
        let window = Window::new(start, first * step + chunk * CHUNK_BYTES).only_if(span.open);
        let exists = chunk * panel.chunk_len() < panel.rows;
        let block = chunk / ROW_CHUNKS * panel.input.tile_len() * ROW_BYTES;
        let lds = lds + block + swizzle::offset(first, chunk % ROW_CHUNKS);
        repeat!(j in panel.chunks() => {
            let later = j as u32 * (panel.threads / across);
            let (wanted, inside) = panel.copies(exists, span.holds(first + later));
            // SAFETY: a chunk of rows that exist, at an element that the span holds, is in the panel.
            unsafe { window.copy_to_lds(later * step, wanted, inside, lds + later * ROW_BYTES) };
        });
    }

    #[inline(always)]
    unsafe fn deliver(self, (): (), _: u32) {}
}

/// For any panel, an element at a time.
#[derive(Clone, Copy)]
pub struct Elements(Panel);

impl Elements {
    /// The row and the place in it of this thread's chunk `j`. Lanes follow the shorter stride.
    #[inline(always)]
    fn chunk(self, j: usize) -> (u32, u32) {
        let Panel { stride, step, tile_rows, threads, .. } = self.0;
        let thread = arch::thread();
        let down = (thread % tile_rows, thread / tile_rows + j as u32 * (threads / tile_rows));
        if stride < step { down } else { self.0.along_rows(j) }
    }
}

impl Reader for Elements {
    type Held = [u32x4; 4];
    const NOTHING: Self::Held = [u32x4::splat(0); 4];

    #[inline(always)]
    unsafe fn new(panel: Panel) -> Self {
        Self(panel)
    }

    #[inline(always)]
    unsafe fn request(self, span: Span, _: u32) -> Self::Held {
        let (Self(panel), mut held) = (self, Self::NOTHING);
        let size = panel.input.size() as usize;
        // What does not exist is read from a row's first element, since masks would be branches.
        let step = if span.open { panel.step } else { 0 };
        repeat!(j in panel.chunks() => {
            let ((row, chunk), mut words) = (self.chunk(j), [0; 4]);
            let row = u64::from(row.min(panel.rows - 1)) * panel.stride;
            let first = chunk * panel.chunk_len();
            let mut along = (u64::from(span.first) + u64::from(first)) * step;
            repeat!(element in panel.chunk_len() as usize => {
                let inside = span.holds(first + element as u32);
                // SAFETY: it is an element of the panel.
                let bits = unsafe {
                    let at = panel.start.add((row + if inside { along } else { 0 }) as usize);
                    if size == 2 { u32::from(at.cast::<u16>().read()) } else { at.read().into() }
                };
                words[element * size / 4] |= if inside { bits << (element * size % 4 * 8) } else { 0 };
                along += step;
            });
            held[j] = u32x4::from_array(words);
        });
        held
    }

    #[inline(always)]
    unsafe fn deliver(self, held: Self::Held, lds: u32) {
        repeat!(j in self.0.chunks() => {
            let (row, chunk) = self.chunk(j);
            // SAFETY: as the caller promises, and each chunk has one thread.
            unsafe { arch::lds_write_16(lds + swizzle::offset(row, chunk), held[j]) };
        });
    }
}
