//! Tiles that pass through LDS, each arriving while the one before it is multiplied.

use core::marker::PhantomData;
use core::ops::Range;

use super::group::Matrix;
use super::readers::{Columns, Decoded, KeptColumns, Panel, Reader, Rows, Span};
use super::sums::{Collective, input};
use super::{Group, Operand, Tile};
use crate::abi::Matrices;
use crate::arch::{self, SQUARE, TARGET, WAVE, matrix};
use crate::swizzle::ROW_BYTES;
use crate::tile::entry::given_as;
use crate::tile::{Element, Factor, Half};

/// An input `[..., H, W]` that a workgroup [streams](Group::stream) in tiles of `R` rows and `C` columns,
/// each 64, 128, 192 or 256. It has the LDS for two of them.
#[derive(Clone, Copy)]
pub struct Tiles<T, const R: u32, const C: u32> {
    matrix: Matrix,
    lds: u32,
    element: PhantomData<T>,
}

given_as! {
    [T: Element, const R: u32, const C: u32] Tiles<T, R, C> as Matrices: |matrices, context| {
        context.lds += R * C;
        Self { matrix: Matrix::of(matrices), lds: 4 * (context.lds - R * C), element: PhantomData }
    };
}

impl<T: Factor, const R: u32, const C: u32> Tiles<T, R, C> {
    /// The number of its rows, H.
    #[inline(always)]
    pub fn height(self) -> u32 {
        self.matrix.size[0]
    }

    /// The number of its columns, W.
    #[inline(always)]
    pub fn width(self) -> u32 {
        self.matrix.size[1]
    }

    /// The tiles that lie one below another, from `column` on. It panics unless the columns before that take
    /// a multiple of 16 bytes.
    #[inline(always)]
    pub fn down(self, column: u32) -> Strip<T, T, R, C, R, false> {
        let matrix = self.matrix.from::<T>([0, arch::uniform(column)]);
        Strip { matrix, lds: self.lds, is_down: true, types: PhantomData }
    }

    /// The tiles that lie side by side, from `row` on. Their stream must start at a multiple of 16 bytes.
    #[inline(always)]
    pub fn across(self, row: u32) -> Strip<T, T, R, C, C, false> {
        let matrix = self.matrix.from::<T>([arch::uniform(row), 0]);
        Strip { matrix, lds: self.lds, is_down: false, types: PhantomData }
    }
}

/// A line of [`Tiles`] that are `STEP` apart, and stored as `T`. Each arrives as a `K` x `N` matrix of `H`.
#[derive(Clone, Copy)]
pub struct Strip<T, H, const K: u32, const N: u32, const STEP: u32, const IS_TRANSPOSED: bool> {
    matrix: Matrix,
    lds: u32,
    is_down: bool,
    types: PhantomData<(T, H)>,
}

impl<T, H, const K: u32, const N: u32, const STEP: u32> Strip<T, H, K, N, STEP, false> {
    /// The same tiles, each transposed.
    #[inline(always)]
    pub fn t(self) -> Strip<T, H, N, K, STEP, true> {
        Strip { matrix: self.matrix, lds: self.lds, is_down: self.is_down, types: PhantomData }
    }
}

impl<T, const K: u32, const N: u32, const STEP: u32, const IS_TRANSPOSED: bool>
    Strip<T, T, K, N, STEP, IS_TRANSPOSED>
{
    /// The same tiles, which become `H` on their way to LDS. That is exact for every code.
    #[inline(always)]
    pub fn decoded<H: Half>(self) -> Strip<T, H, K, N, STEP, IS_TRANSPOSED> {
        Strip { matrix: self.matrix, lds: self.lds, is_down: self.is_down, types: PhantomData }
    }
}

/// A line of a [`Tile`]'s, which arrive in registers.
#[derive(Clone, Copy)]
pub struct TileStrip<T, const C: u32>(Tile<T, C>);

impl<T, const C: u32> Tile<T, C> {
    /// The workgroup's rows, as tiles that lie side by side. Their stream must start at a multiple of 16 bytes.
    #[inline(always)]
    pub fn across(self) -> TileStrip<T, C> {
        TileStrip(self)
    }
}

/// A `K` x `N` matrix of `T` in LDS, which can be the right side of a [product](super::Sums::mma).
#[derive(Clone, Copy)]
pub struct Staged<'a, T, const K: u32, const N: u32> {
    /// Where its squares start, which lie along N first.
    pub(super) start: u32,
    pub(super) keeps_columns: bool,
    types: PhantomData<(&'a (), T, Collective)>,
}

impl<T, const K: u32, const N: u32> Staged<'_, T, K, N> {
    #[inline(always)]
    pub(super) fn at(start: u32, keeps_columns: bool) -> Self {
        Self { start, keeps_columns, types: PhantomData }
    }
}

/// What a [`Stream`] brings: a [`Strip`], a [`TileStrip`], or a tuple of up to four with the same step.
pub trait Source: Feed {}

impl<F: Feed> Source for F {}

/// Which step of a stream something is for.
#[derive(Clone, Copy)]
pub struct Turn {
    /// The rows or columns that are left.
    left: [u32; 2],
    /// The workgroup's first row, its threads, and 0 or 1 for the buffer.
    top: u32,
    threads: u32,
    buffer: u32,
}

/// How a [`Source`] does it. Other crates cannot name this, so they add none.
pub trait Feed: Copy {
    const STEP: u32;
    /// A thread's share of a step on its way.
    type Held: Copy;
    type Item<'a>;

    /// A bit for each 8 KiB of LDS that it takes.
    fn room(self) -> u32;

    /// # Safety
    /// The whole workgroup calls it, and no wave is using the turn's buffer.
    unsafe fn request(self, turn: Turn) -> Self::Held;

    /// The step's item, which is whole after the next barrier.
    ///
    /// # Safety
    /// The same.
    unsafe fn deliver<'a>(self, held: Self::Held, turn: Turn) -> Self::Item<'a>;
}

/// Something for each square of a tile: along K, and then along N.
type Squares<R> = [[<R as Reader>::Held; 4]; 4];

impl<T: Factor, H: Half, const K: u32, const N: u32, const STEP: u32, const IS_TRANSPOSED: bool>
    Strip<T, H, K, N, STEP, IS_TRANSPOSED>
{
    const KEEPS_COLUMNS: bool =
        !IS_TRANSPOSED && TARGET.multiplies_columns(2) && !Decoded::<T, H>::IS_NEEDED;

    /// The rows along N that the workgroup brings at once. A thread that transposes takes two chunks at least.
    #[inline(always)]
    fn band(turn: Turn) -> u32 {
        if IS_TRANSPOSED { SQUARE } else { SQUARE.max(turn.threads / 4) }
    }

    /// What a reader needs for the squares from `[depth, square]` on, if it brings any from there.
    #[inline(always)]
    fn panel(self, turn: Turn, [depth, square]: [usize; 2]) -> Option<(Panel, Span, u32)> {
        let ([at, end], band, first) = (turn.left, Self::band(turn), square as u32 * SQUARE);
        let tile = if self.is_down {
            self.matrix.until::<T>([end, u32::MAX]).from::<T>([at, 0])
        } else {
            self.matrix.until::<T>([u32::MAX, end]).from::<T>([0, at])
        };
        let (stride, [height, width]) = (u64::from(tile.stride), tile.size);
        let ([rows, len], skipped) = if IS_TRANSPOSED {
            ([height, width], u64::from(first) * stride)
        } else {
            ([width, height], (first * T::BITS / 8).into())
        };
        let panel = Panel {
            start: tile.start.wrapping_add(skipped as usize),
            stride,
            step: stride,
            rows: rows.saturating_sub(first).min(N - first),
            tile_rows: band,
            room: band.min(N - first),
            threads: turn.threads,
            input: input::<H>(),
            is_for_strips: true,
        };
        let before = depth as u32 * SQUARE;
        let span = Span { first: before, open: true, len: Some(len.saturating_sub(before)) };
        let lds = self.lds + (turn.buffer * K / SQUARE * N + depth as u32 * N + first) * ROW_BYTES;
        if first.is_multiple_of(band) { Some((panel, span, lds)) } else { None }
    }

    #[inline(always)]
    unsafe fn request_by<R: Reader>(self, turn: Turn) -> Squares<R> {
        let mut held = [[R::NOTHING; 4]; 4];
        unrolled!(depth below (K / SQUARE) as usize => unrolled!(square below (N / SQUARE) as usize => {
            if let Some((panel, span, lds)) = self.panel(turn, [depth, square]) {
                // SAFETY: the panel and the span end where the matrix does, and the caller vouches for LDS.
                held[depth][square] = unsafe { R::new(panel).request(span, lds) };
            }
        }));
        held
    }

    #[inline(always)]
    unsafe fn deliver_by<R: Reader>(self, held: Squares<R>, turn: Turn) {
        unrolled!(depth below (K / SQUARE) as usize => unrolled!(square below (N / SQUARE) as usize => {
            if let Some((panel, _, lds)) = self.panel(turn, [depth, square]) {
                // SAFETY: as the caller promises.
                unsafe { R::new(panel).deliver(held[depth][square], lds) };
            }
        }));
    }
}

impl<T: Factor, H: Half, const K: u32, const N: u32, const STEP: u32, const IS_TRANSPOSED: bool>
    Feed for Strip<T, H, K, N, STEP, IS_TRANSPOSED>
{
    const STEP: u32 = STEP;
    type Held = (Squares<Rows<T, H>>, Squares<Columns<T, H>>);
    type Item<'a> = Staged<'a, H, K, N>;

    #[inline(always)]
    fn room(self) -> u32 {
        1 << (self.lds >> 13)
    }

    #[inline(always)]
    unsafe fn request(self, turn: Turn) -> Self::Held {
        let mut held = ([[Rows::<T, H>::NOTHING; 4]; 4], [[Columns::<T, H>::NOTHING; 4]; 4]);
        // SAFETY: as the caller promises.
        unsafe {
            if IS_TRANSPOSED {
                held.0 = self.request_by::<Rows<T, H>>(turn);
            } else if const { Self::KEEPS_COLUMNS } {
                self.request_by::<KeptColumns>(turn);
            } else {
                held.1 = self.request_by::<Columns<T, H>>(turn);
            }
        }
        held
    }

    #[inline(always)]
    unsafe fn deliver<'a>(self, held: Self::Held, turn: Turn) -> Self::Item<'a> {
        // SAFETY: as the caller promises.
        unsafe {
            if IS_TRANSPOSED {
                self.deliver_by::<Rows<T, H>>(held.0, turn);
            } else if const { !Self::KEEPS_COLUMNS } {
                self.deliver_by::<Columns<T, H>>(held.1, turn);
            }
        }
        Staged::at(self.lds + turn.buffer * (K / SQUARE * N * ROW_BYTES), Self::KEEPS_COLUMNS)
    }
}

impl<T: Element<Value = f32>, const C: u32> Feed for TileStrip<T, C> {
    const STEP: u32 = C;
    type Held = Operand<T, C>;
    type Item<'a> = Operand<T, C>;

    #[inline(always)]
    fn room(self) -> u32 {
        0
    }

    #[inline(always)]
    unsafe fn request(self, Turn { left: [at, end], top, .. }: Turn) -> Self::Held {
        self.0.0.until::<T>([u32::MAX, end]).from::<T>([top, at]).rows().load()
    }

    #[inline(always)]
    unsafe fn deliver<'a>(self, held: Self::Held, _: Turn) -> Self::Item<'a> {
        held
    }
}

macro_rules! tuples {
    ($($($source:ident $at:tt)*;)*) => {$(
        impl<$($source: Feed),*> Feed for ($($source,)*) {
            const STEP: u32 = {
                assert!($($source::STEP == A::STEP)&&*, "a stream's tiles must all take the same step");
                A::STEP
            };
            type Held = ($($source::Held,)*);
            type Item<'a> = ($($source::Item<'a>,)*);

            #[inline(always)]
            fn room(self) -> u32 {
                let room = $(self.$at.room())|*;
                assert!(room == 0 $(+ self.$at.room())*);
                room
            }

            #[inline(always)]
            unsafe fn request(self, turn: Turn) -> Self::Held {
                // SAFETY: as the caller promises.
                unsafe { ($(self.$at.request(turn),)*) }
            }

            #[inline(always)]
            unsafe fn deliver<'a>(self, held: Self::Held, turn: Turn) -> Self::Item<'a> {
                // SAFETY: as the caller promises.
                unsafe { ($(self.$at.deliver(held.$at, turn),)*) }
            }
        }
    )*};
}

tuples! {
    A 0 B 1;
    A 0 B 1 C 2;
    A 0 B 1 C 2 D 3;
}

/// A walk along some tiles. It owns their LDS, their prefetch and the barriers.
pub struct Stream<'a, S: Source> {
    source: S,
    /// The next step, and what has been requested for it.
    turn: Turn,
    held: S::Held,
    group: PhantomData<(&'a mut (), Collective)>,
}

impl<const ROWS: u32> Group<ROWS> {
    /// Starts to walk over the rows, or the columns, in `range`. What lies past its end or past a matrix is 0.
    ///
    /// It panics if two of the strips come from one parameter, or if it walks across and an end of the range is
    /// neither a multiple of 16 bytes nor past the matrix.
    #[inline(always)]
    pub fn stream<S: Source>(&mut self, source: S, range: Range<u32>) -> Stream<'_, S> {
        let left = [arch::uniform(range.start), arch::uniform(range.end).min(1 << 31)];
        let turn = Turn { left, top: self.top, threads: ROWS / 16 * WAVE, buffer: 0 };
        source.room();
        arch::await_copies::<0>();
        arch::barrier();
        // SAFETY: past that barrier, every wave is done with any earlier stream.
        let held = unsafe { source.request(turn) };
        arch::close_copies();
        Stream { source, turn, held, group: PhantomData }
    }
}

impl<S: Source> Stream<'_, S> {
    /// The row or column at which the next tiles start, and those tiles. They last until the call after.
    #[inline(always)]
    #[expect(clippy::should_implement_trait, reason = "an iterator's items could be kept")]
    pub fn next(&mut self) -> Option<(u32, S::Item<'_>)> {
        let Turn { left: [at, end], buffer, .. } = self.turn;
        if at >= end {
            arch::await_copies::<0>();
            return None;
        }
        // SAFETY: a barrier has passed since any wave read this buffer, and the one here ends all reading of
        // the other.
        unsafe {
            let item = self.source.deliver(self.held, self.turn);
            arch::await_copies::<0>();
            matrix::publish_writes();
            arch::barrier();
            self.turn = Turn { left: [at + S::STEP, end], buffer: (buffer & 1) ^ 1, ..self.turn };
            self.held = self.source.request(self.turn);
            arch::close_copies();
            arch::keep_order();
            Some((at, item))
        }
    }
}
