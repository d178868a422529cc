//! From a workgroup's sums to its tile of `c`.
//!
//! Each target scatters a row over lanes in its own way. So the sums pass through LDS, from which
//! threads take adjacent columns, and a wave stores whole cache lines.

use core::simd::num::SimdFloat;
use core::simd::{Simd, f32x4, u32x2};

use super::pipeline::{Product, Totals};
use super::place::Place;
use super::subnormals::FACTOR;
use super::terms::{Epilogue, Output, element_bytes};
use crate::arch::{self, TARGET, matrix};
use crate::format::DataType;
use crate::matrix::{Design, Floats, Policy, Summing, Tiling};
use crate::tile::vector;

type Vector<const E: usize> = Simd<f32, E>;

/// The rows that a thread has in flight.
pub(super) const ROWS_AT_ONCE: usize = 4;

/// Sums that some threads store together.
pub(super) trait Summed: Copy {
    /// The most columns that they have.
    const COLUMNS: u32;
    /// A wave's, or the whole workgroup's.
    const THREADS: u32;
    /// Whether only what an earlier launch left infinite or NaN is replaced.
    const MENDS: bool = false;

    /// `E` of them from a `column` on, in each of these `rows`.
    ///
    /// # Safety
    /// They exist, and have been published.
    unsafe fn read<const E: usize>(
        self,
        rows: [u32; ROWS_AT_ONCE],
        column: u32,
    ) -> [Vector<E>; ROWS_AT_ONCE];
}

/// A workgroup's, in LDS.
#[derive(Clone, Copy)]
struct Band<const D: Design>;

/// Those of the tile with this corner, in the parts of K.
#[derive(Clone, Copy)]
#[cfg(not(processor = "sm_90"))]
struct Parts<const D: Design>(Floats, Tiling, [u32; 2]);

impl<const D: Design> Summed for Band<D> {
    const COLUMNS: u32 = D.policy.tile[1];
    const THREADS: u32 = D.policy.threads(TARGET);
    const MENDS: bool = matches!(D.summing, Summing::Mending);

    #[inline(always)]
    unsafe fn read<const E: usize>(
        self,
        rows: [u32; ROWS_AT_ONCE],
        column: u32,
    ) -> [Vector<E>; ROWS_AT_ONCE] {
        unrolled!(at in ROWS_AT_ONCE => {
            // SAFETY: as the caller promises.
            let sums = unsafe { read::<E>(rows[at] * const { pitch(D.policy) } + 4 * column) };
            if const { D.lifts_all(TARGET) } { sums / Vector::splat(FACTOR * FACTOR) } else { sums }
        })
    }
}

#[cfg(not(processor = "sm_90"))]
impl<const D: Design> Summed for Parts<D> {
    const COLUMNS: u32 = Band::<D>::COLUMNS;
    const THREADS: u32 = Band::<D>::THREADS;

    #[inline(always)]
    unsafe fn read<const E: usize>(
        self,
        rows: [u32; ROWS_AT_ONCE],
        column: u32,
    ) -> [Vector<E>; ROWS_AT_ONCE] {
        let Self(parts, tiling, [top, left]) = self;
        // SAFETY: as the caller promises.
        unsafe {
            gathered::<E>(
                parts,
                tiling,
                unrolled!(at in ROWS_AT_ONCE => top + rows[at]),
                left + column,
            )
        }
    }
}

/// The bytes of a row of sums in LDS.
const fn pitch(policy: Policy) -> u32 {
    4 * policy.tile[1] + matrix::ROW_PADDING
}

/// The rows that LDS takes at once.
const fn band(policy: Policy) -> u32 {
    let mut rows = policy.tile[0];
    while rows * pitch(policy) > policy.lds_bytes() {
        rows /= 2;
    }
    rows
}

impl<const D: Design> Product<D> {
    /// Stores the `epilogue` of its `totals` as its tile of `result`.
    #[inline(always)]
    pub(crate) fn store<const Q: usize>(
        &mut self,
        result: Output,
        Totals(sums): Totals<Q>,
        epilogue: impl Epilogue,
    ) {
        let &mut Self { tiling, place, size: [rows, columns], team } = self;
        let result = result.of_own_part(tiling);
        let (height, part) = const { (D.policy.tile[0], D.policy.part()) };
        let (pitch, band) = const { (pitch(D.policy), band(D.policy)) };
        let mut done = 0;
        loop {
            // SAFETY: barriers separate the writes of a band from its reads, and from all earlier use
            // of LDS, to which no copy is in flight. The band's rows and columns exist.
            unsafe {
                arch::barrier();
                unrolled!(slice below D.policy.part()[0].div_ceil(self::band(D.policy)) as usize => {
                    let first = slice as u32 * band;
                    if (team[0] + first) / band * band == done {
                        let start = team[0] % band * pitch + 4 * team[1];
                        matrix::write_sums(part, sums, first..first + band, start, pitch);
                    }
                });
                arch::barrier();
                let place = Place { corner: [place.corner[0] + done, place.corner[1]], ..place };
                let size = [(rows - done).min(band), columns];
                store_summed(tiling, place, size, Band::<D>, result, epilogue);
            }
            done += band;
            if band == height || done >= rows {
                return;
            }
        }
    }

    /// Stores the `epilogue` of the sum of some `parts` as its tile of `result`. Those are f32, one below
    /// another, with aligned rows, and the tiling has a tile along K for each.
    #[inline(always)]
    #[cfg(not(processor = "sm_90"))]
    pub(crate) fn gather(&mut self, parts: super::Addend, result: Output, epilogue: impl Epilogue) {
        // SAFETY: the tile's rows and columns exist.
        unsafe {
            store_summed(
                self.tiling,
                self.place,
                self.size,
                Parts::<D>(parts.floats(), self.tiling, self.place.corner),
                result,
                epilogue,
            )
        }
    }
}

/// Finishes the `summed` of this `size`.
#[inline(always)]
pub(super) unsafe fn store_summed(
    tiling: Tiling,
    place: Place,
    size: [u32; 2],
    summed: impl Summed,
    result: Output,
    epilogue: impl Epilogue,
) {
    let Floats { start, stride, dtype } = result.floats();
    let is_aligned = (start.addr() as u32 | stride as u32) & (4 * element_bytes(dtype) - 1) == 0;
    // SAFETY: as the caller promises.
    unsafe {
        if is_aligned && size[1].is_multiple_of(4) {
            store_by::<4, _, _>(tiling, place, size, summed, result, epilogue);
        } else {
            store_by::<1, _, _>(tiling, place, size, summed, result, epilogue);
        }
    }
}

/// That, with `E` columns to a thread.
#[inline(always)]
unsafe fn store_by<const E: usize, S: Summed, F: Epilogue>(
    tiling: Tiling,
    place: Place,
    [rows, columns]: [u32; 2],
    summed: S,
    output: Output,
    epilogue: F,
) {
    let result = output.floats();
    let (by_row, by_column, addend) = epilogue.terms();
    let [top, left] = place.corner;
    let lanes = S::COLUMNS / E as u32;
    let step = S::THREADS / lanes;
    let thread =
        if S::THREADS == arch::WAVE { arch::thread() % arch::WAVE } else { arch::thread() };
    let (mut row, column) = (thread / lanes, thread % lanes * E as u32);
    if column >= columns || row >= step && !S::COLUMNS.is_power_of_two() {
        return;
    }
    let first = left + column;
    let start = result.start.wrapping_add(first as usize * element_bytes(result.dtype) as usize);
    // SAFETY: these columns exist, and so does each row that is read or stored.
    unsafe {
        let along = unrolled!(at in E => first + at as u32);
        let terms = unrolled!(at in 2 => by_column[at].of(tiling, place).at(along));
        while row < rows {
            let down = unrolled!(at in ROWS_AT_ONCE => (row + at as u32 * step).min(rows - 1));
            let in_c = unrolled!(at in ROWS_AT_ONCE => top + down[at]);
            let row_terms = by_row.of(tiling, place).at(in_c);
            let sums = summed.read::<E>(down, column);
            let mut values = unrolled!(at in ROWS_AT_ONCE => {
                Vector::from_array(unrolled!(e in E => F::finish(sums[at][e], row_terms[at], [terms[0][e], terms[1][e]])))
            });
            // The last row, which stands in for those past it, is another thread's to write. The addend may be the result.
            let own =
                move |at: usize| if row + at as u32 * step < rows { in_c[at] } else { in_c[0] };
            if !addend.floats().start.is_null() {
                unrolled!(at below ROWS_AT_ONCE => {
                    let line = addend.line([own(at), first]);
                    let (sums, terms) = (values[at].to_array(), line.at(unrolled!(e in E => e as u32)));
                    values[at] = Vector::from_array(unrolled!(e in E => sums[e] + terms[e]));
                });
            }
            if const { S::MENDS } {
                unrolled!(at below ROWS_AT_ONCE => {
                    let (new, old) = (values[at].to_array(), output.earlier().line([own(at), first]).at(unrolled!(e in E => e as u32)));
                    values[at] = Vector::from_array(unrolled!(e in E => if old[e].is_finite() { old[e] } else { new[e] }));
                });
            }
            let places = unrolled!(at in ROWS_AT_ONCE => {
                let place = start.wrapping_add((u64::from(in_c[at]) * result.stride) as usize);
                (place, at == 0 || row + at as u32 * step < rows)
            });
            write(result.dtype, places, values);
            row += ROWS_AT_ONCE as u32 * step;
        }
    }
}

/// The sums of the `parts`, in their order, for these `rows` from a `column` on.
#[inline(always)]
#[cfg(not(processor = "sm_90"))]
unsafe fn gathered<const E: usize>(
    Floats { start, stride, .. }: Floats,
    tiling: Tiling,
    rows: [u32; ROWS_AT_ONCE],
    column: u32,
) -> [Vector<E>; ROWS_AT_ONCE] {
    /// The parts whose loads are in flight together.
    const BATCH: usize = 4;

    // Adding -0 changes nothing.
    let (mut sums, mut done) = ([Vector::<E>::splat(-0.0); ROWS_AT_ONCE], 0);
    while done < tiling.tiles {
        let batch = unrolled!(part in BATCH => unrolled!(at in ROWS_AT_ONCE => {
            let row = (done + part as u32).min(tiling.tiles - 1) * tiling.rows + rows[at];
            // SAFETY: as the caller promises.
            unsafe { start.add((u64::from(row) * stride) as usize + 4 * column as usize).cast::<Vector<E>>().read() }
        }));
        unrolled!(part below BATCH => unrolled!(at below ROWS_AT_ONCE => {
            sums[at] += if done + (part as u32) < tiling.tiles { batch[part][at] } else { Vector::splat(-0.0) };
        }));
        done += BATCH as u32;
    }
    sums
}

#[inline(always)]
pub(super) unsafe fn read<const E: usize>(offset: u32) -> Vector<E> {
    // SAFETY: as the caller promises.
    unsafe {
        if const { E == 4 } {
            f32x4::from_bits(arch::lds_read_16(offset)).resize(0.0)
        } else {
            Vector::splat(f32::from_bits(arch::lds_read(offset / 4)))
        }
    }
}

/// Rounds each of `values` to `dtype`, and stores it at its place if that is wanted.
#[inline(always)]
unsafe fn write<const E: usize>(
    dtype: u32,
    places: [(*mut u8, bool); ROWS_AT_ONCE],
    values: [Vector<E>; ROWS_AT_ONCE],
) {
    // SAFETY: the caller promises that a wanted place is this thread's, and aligned for a vector.
    unsafe {
        if dtype == DataType::F32 as u32 {
            unrolled!(at in ROWS_AT_ONCE => if places[at].1 {
                places[at].0.cast::<Vector<E>>().write(values[at]);
            });
            return;
        }
        let packed = if dtype == DataType::F16 as u32 {
            unrolled!(at in ROWS_AT_ONCE => {
                let row = values[at].resize::<8>(0.0).to_array();
                vector::pack(unrolled!(e in 8 => arch::fenced(row[e])), DataType::F16, true)[0]
            })
        } else {
            unrolled!(at in ROWS_AT_ONCE => vector::pack(values[at].resize(0.0).to_array(), DataType::Bf16, true)[0])
        };
        unrolled!(at in ROWS_AT_ONCE => match places[at] {
            (place, true) if E == 4 => place.cast::<u32x2>().write(packed[at].resize(0)),
            (place, true) => place.cast::<u16>().write(packed[at][0] as u16),
            (_, false) => {}
        });
    }
}
