//! Loads and stores, which stay inside the row.

use core::simd::u32x4;

use super::element::{self};
use super::shape::Tile;
use super::vector::{self, Packed, Vector};
use super::views::{Source, View, load_element, store_element};
use super::{Element, Float, PerRow, PerRowMut, Readable, Row, RowsMut, Scalar, Shape, Values};
use crate::abi::Run;
use crate::arch::{self, Access, Reuse, TARGET, Window};
use crate::format::DataType;

/// A row in memory, seen through a tile. Only [`Row::line`] makes one, from a view that is valid.
#[derive(Clone, Copy)]
pub(super) struct Line<S> {
    tile: Tile<S>,
    window: Window,
    /// How its whole vectors are accessed.
    access: Access,
}

/// The bytes of `count` elements of `bits` each, which for 4 bits is an even number.
#[inline(always)]
pub(super) const fn bytes(count: u32, bits: u32) -> u32 {
    if bits == 4 { count / 2 } else { count * (bits / 8) }
}

/// `word`, [computed](arch::computed) by this point.
#[inline(always)]
fn computed(word: u32) -> u32 {
    arch::computed(f32::from_bits(word)).to_bits()
}

impl<S: Shape> Line<S> {
    /// The window from vector `j` on, and the access to one of its elements of `bits`.
    #[inline(always)]
    fn elements(self, j: usize, bits: u32) -> (Window, Access) {
        let window = self.window.advanced(bytes(self.tile.column(j), bits));
        (window, Access { aligned: true, ..self.access })
    }

    /// Loads the part of vector `j` that is in the row, whose elements have `bits` each.
    #[inline(always)]
    fn load_cut(self, j: usize, bits: u32) -> Packed {
        let ((window, access), mut words) = (self.elements(j, bits), [0; 8]);
        unrolled!(index below S::LEN - 1 => if bits > 4 || index.is_multiple_of(2) {
            let (byte, inside) = (bytes(index as u32, bits), self.tile.precedes_cut(index));
            // SAFETY: an active access is to an element of the row, or to a pair of 4-bit ones.
            let element = unsafe { window.load(bits.div_ceil(8), byte, inside, access) };
            words[byte as usize / 4] |= element[0] << (byte % 4 * 8);
        });
        [u32x4::from_slice(&words[..4]), u32x4::from_slice(&words[4..])]
    }

    /// Stores vector `j` of the row, whose elements have `bits` each.
    #[inline(always)]
    pub(super) fn store(self, j: usize, bits: u32, packed: Packed) {
        let (whole, size) = (self.tile.is_whole(j), bytes(S::LEN as u32, bits));
        let (offset, access) = (bytes(self.tile.column(j), bits), self.access);
        // SAFETY: an active access is to a whole vector of the row.
        unsafe {
            self.window.store(size.min(16), offset, whole, access, packed[0]);
            if size > 16 {
                self.window.store(16, offset + 16, whole, access, packed[1]);
            }
        }
        if S::RAGGED && self.tile.is_cut(j) {
            let ((window, access), words) = (self.elements(j, bits), packed.map(u32x4::to_array));
            unrolled!(index below S::LEN - 1 => if bits > 4 || index.is_multiple_of(2) {
                let (byte, inside) = (bytes(index as u32, bits) as usize, self.tile.precedes_cut(index));
                let element = u32x4::splat(words[byte / 16][byte % 16 / 4] >> (byte % 4 * 8));
                // SAFETY: as for a load.
                unsafe { window.store(bits.div_ceil(8), byte as u32, inside, access, element) };
            });
        }
    }
}

/// A row whose loads may still be in flight.
#[derive(Clone, Copy)]
pub(crate) struct Request<S, T> {
    line: Line<S>,
    view: View<T>,
    /// A vector's [`Packed`] halves lie where its quads do in [`Values`].
    halves: [u32x4; 8],
}

impl<S: Shape, T: Element> Request<S, T> {
    /// Starts to load vector `j`. It neither waits nor branches, so many loads can be in flight.
    #[inline(always)]
    fn start(&mut self, j: usize) {
        let (Line { tile, window, access }, is_wide) = (self.line, self.view.is_wide);
        let offset = self.view.bytes(tile.column(j));
        let (whole, bytes) = (tile.is_whole(j), bytes(S::LEN as u32, T::BITS));
        // SAFETY: an active access is to a whole vector of the row.
        unsafe {
            self.halves[j * S::LEN / 4] = if const { S::LEN == 4 && T::BYTES == 2 } && is_wide {
                window.load(16, offset, whole, access)
            } else {
                window.load(bytes.min(16), offset, whole, access)
            };
            if const { S::LEN == 8 && T::BYTES > 1 } {
                let window = window.only_if(is_wide || bytes > 16);
                self.halves[2 * j + 1] = window.load(16, offset + 16, whole, access);
            }
        }
    }

    /// Starts to load all its vectors, from where `row` finds `tensor` now.
    #[inline(always)]
    pub(super) fn send<R: Readable<Element = T>>(&mut self, row: &Row<S>, tensor: R) {
        (self.line.tile, self.line.window) = (row.tile, row.columns(tensor.view()));
        unrolled!(j below S::VECTORS => self.start(j));
    }

    /// Waits for vector `j`, unless the row ends inside it.
    #[inline(always)]
    pub(crate) fn codes(self, j: usize) -> Packed {
        [self.halves[j * S::LEN / 4], self.halves[(j + 1) * S::LEN / 4 - 1]]
    }

    /// Waits for vector `j`, whose elements have `bits` each.
    #[inline(always)]
    pub(crate) fn packed(self, j: usize, bits: u32) -> Packed {
        if S::RAGGED && self.line.tile.is_cut(j) {
            self.line.load_cut(j, bits)
        } else {
            self.codes(j)
        }
    }

    #[inline(always)]
    fn vector(self, j: usize) -> Vector {
        if const { T::BYTES == 2 } && self.view.is_wide {
            return vector::unpack(self.packed(j, 32), DataType::F32);
        }
        element::unpack::<T, S>(self.packed(j, T::BITS))
    }

    /// The request for each thread's vector `j`.
    #[inline(always)]
    pub(super) fn part(self, j: usize) -> Request<S::Part, T> {
        let (Line { tile, window, access }, [low, high]) = (self.line, self.codes(j));
        let line = Line { tile: tile.part(j), window, access };
        Request { line, view: self.view, halves: [low, high, high, high, high, high, high, high] }
    }

    /// The same request, if `zero` is 0. Compilers cannot tell, and so do not keep its values.
    #[inline(always)]
    pub(super) fn anew(mut self, zero: u32) -> Self {
        unrolled!(at below 8 => self.halves[at] ^= u32x4::splat(zero));
        self
    }

    /// Waits for the row.
    #[inline(always)]
    pub(crate) fn values(self) -> Values<S> {
        let mut values = Values::splat(0.0);
        unrolled!(j below S::VECTORS => values.set(j, self.vector(j)));
        values
    }
}

impl<S: Shape> Row<S> {
    /// How it reaches what no other row does.
    const OWN: Reuse = if S::STREAMS { Reuse::Streamed } else { Reuse::Once };

    #[inline(always)]
    pub(super) fn line<T: Element>(&self, view: View<T>, reuse: Reuse) -> Line<S> {
        let access = Access { aligned: !S::RAGGED || view.is_aligned, reuse };
        Line { tile: self.tile, window: self.columns(view), access }
    }

    /// A request for the row of `tensor`, which gives zeros until it is sent.
    #[inline(always)]
    pub(super) fn unsent<R: Readable>(&self, tensor: R) -> Request<S, <R as Source>::Element> {
        let reuse = if R::IS_SHARED { Reuse::Again } else { Self::OWN };
        Request {
            line: self.line(tensor.view(), reuse),
            view: tensor.view(),
            halves: [u32x4::splat(0); 8],
        }
    }

    /// Starts to load the row of `tensor`.
    #[inline(always)]
    pub(crate) fn request<R: Readable>(&self, tensor: R) -> Request<S, <R as Source>::Element> {
        if const { R::IS_WRITTEN && S::RAGGED } {
            // A neighbour may have stored some of this thread's bytes.
            arch::wave_barrier();
        }
        let mut request = self.unsent(tensor);
        unrolled!(j below S::VECTORS => request.start(j));
        request
    }

    /// The row of `tensor`, as f32. Once a `RowsMut` is loaded after any store, a reduction panics.
    #[inline(always)]
    pub fn load<R: Readable>(&self, tensor: R) -> Values<S> {
        if R::IS_WRITTEN {
            self.has_reloaded.set(self.has_stored);
        }
        let request = self.request(tensor);
        arch::keep_order();
        request.values()
    }

    /// Stores `values` as the row of `tensor`, rounded to nearest even.
    #[inline(always)]
    pub fn store<T: Float>(&mut self, tensor: RowsMut<T>, values: Values<S>) {
        self.has_stored = true;
        self.store_unfenced(tensor, values.fenced::<T>());
    }

    /// As [`Self::store`], for `values` that [`Values::fenced`] would not change.
    #[inline(always)]
    pub(crate) fn store_unfenced<T: Float>(
        &mut self,
        RowsMut(view): RowsMut<T>,
        values: Values<S>,
    ) {
        if !self.is_storing() {
            return;
        }
        let line = self.line(view, Self::OWN);
        if const { T::BYTES == 2 } && view.is_wide {
            unrolled!(j below S::VECTORS => {
                line.store(j, 32, vector::pack(values.vector(j), DataType::F32, true));
            });
        } else {
            unrolled!(j below S::VECTORS => {
                line.store(j, T::BITS, vector::pack(values.vector(j), T::DTYPE, view.any_nan));
            });
        }
    }

    /// The first column of this thread's vector `j`, if that is in the row.
    #[inline(always)]
    pub(crate) fn column(&self, j: usize) -> Option<u32> {
        self.tile.holds(j).then_some(self.tile.column(j))
    }

    /// Stores this thread's vector `j`, of at most 16 bytes, as it is.
    #[inline(always)]
    pub(crate) fn store_codes<T: Element>(&mut self, tensor: RowsMut<T>, j: usize, codes: u32x4) {
        self.line(tensor.0, Reuse::Once).store(j, T::BITS, [codes; 2]);
    }

    /// This row's element of `tensor`.
    #[inline(always)]
    pub fn load_once<T: Element>(&self, PerRow(view): PerRow<T>) -> T::Value {
        // SAFETY: the tensor has an element for each row.
        unsafe { load_element::<T>(self.window(view), 0, self.tile.end > 0) }
    }

    /// Stores `value` as this row's element of `tensor`.
    #[inline(always)]
    pub fn store_once<T: Scalar>(&mut self, PerRowMut(view): PerRowMut<T>, value: T::Value) {
        if self.is_storing() && self.stream.start == 0 {
            let first = self.lane == 0 && self.tile.end > 0;
            // SAFETY: the tensor has an element for each row, and one thread of the row stores it.
            unsafe { store_element::<T>(self.window(view), 0, first, value) };
        }
    }

    /// The address of this row of `tensor`, for `unsafe` code. The row has [`Self::width`] elements.
    #[inline(always)]
    pub fn address<R: Readable>(&self, tensor: R) -> *mut <R as Source>::Element {
        let (base, start) = self.locate(tensor.view());
        base.wrapping_add(start as usize).cast()
    }

    /// Prefetches the row of a later workgroup, so that memory stays busy while this one computes.
    /// The first workgroups also fetch their own, while the launch before them ends.
    #[inline(always)]
    pub(super) fn prefetch<T: Element>(&self, view: View<T>, bits: u32) {
        let later =
            const { TARGET.spec().prefetch_distance / 16 / Run::THREADS / S::VECTORS as u32 };
        if later > 0 && arch::thread() == 0 && self.piece.number + later < self.piece.whole {
            // SAFETY: that piece of the run is whole.
            unsafe { self.prefetch_at(view, (later * self.piece.width * T::BYTES).into()) };
        }
        if TARGET.spec().starts_early && !S::STREAMS {
            // Then the loads follow the wait at once.
            self.columns(view).prepare();
            _ = (computed(self.tile.end), computed(self.tile.first));
        }
        let ahead = self.geometry.prefetch_rows;
        if ahead > 0 && bits > 0 && (arch::thread() == 0 || !TARGET.spec().has_copy_engine) {
            // Otherwise LLVM shares these products with the loads, and every thread pays for the branch.
            let (row, batch, piece) =
                (computed(arch::workgroup()[0]), computed(self.batch), computed(self.piece.number));
            let [step, batch_step] = view.place.steps;
            let own = u64::from(row) * step
                + u64::from(batch) * batch_step
                + u64::from(piece) * u64::from(self.piece.width * bits / 8);
            let window = Window::new(view.place.start, 0).only_if(view.is_present);
            let bytes = self.width() * bits / 8;
            // SAFETY: the workgroup has one row, and both of these are in its batch.
            unsafe {
                if TARGET.spec().starts_early && row < ahead {
                    window.prefetch(own, bytes);
                }
                if ahead < self.geometry.rows - row {
                    window.prefetch(own + u64::from(ahead) * step, bytes);
                }
            }
        }
    }

    /// Prefetches what all rows read, while the launch before this one ends. In a model's step, nothing has
    /// touched a weight since the step before.
    #[inline(always)]
    pub(super) fn prefetch_shared<T: Element>(&self, view: View<T>, bits: u32) {
        if TARGET.spec().starts_early && !S::STREAMS && arch::workgroup()[0] | arch::thread() == 0 {
            let window = Window::new(view.place.start, 0).only_if(view.is_present);
            // SAFETY: it has an element for each column.
            unsafe { window.prefetch(0, computed(self.width()) * bits / 8) };
        }
    }

    /// # Safety
    /// A row as wide as this one starts `distance` bytes after it.
    #[inline(always)]
    pub(super) unsafe fn prefetch_at<T: Element>(&self, view: View<T>, distance: u64) {
        // SAFETY: as the caller promises.
        unsafe { self.columns(view).prefetch(distance, view.bytes(self.width())) }
    }
}
