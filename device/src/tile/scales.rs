//! Which values share a scale, and where the scales are.

use core::simd::u32x4;

use super::entry::given_as;
use super::views::{ELEMENT, View, load_element};
use super::{Code, PerGroupMut, PerRowMut, Row, Scale, Shape};
use crate::abi::{self, Place};
use crate::arch::{self, Window};
use crate::format::DataType;
use crate::scale::{ScaleRule, Scaler};

/// A tensor of scales, of a type that may be chosen at run time.
#[derive(Clone, Copy)]
pub(crate) struct Scales {
    view: View<u8>,
    pub(crate) scaler: Scaler,
    /// Whether there is one for each `group` of columns, a power of two that the row's threads cover.
    /// If not, a row has one.
    pub(super) is_grouped: bool,
    pub(super) group: u32,
    /// The bytes from one group's to the next.
    step: u32,
    /// The same for pieces.
    piece_step: u64,
}

given_as! {
    [] Scales as abi::Scales: |abi::Scales { place, piece_step, group_step: step, group, scaler }, _|
        Self { view: View::new(place), scaler, is_grouped: group > 0, group, step, piece_step };
}

impl Scales {
    /// The columns that share a scale, or 0 for all of a piece.
    #[inline(always)]
    pub(crate) fn group(self) -> u32 {
        self.group
    }

    /// The same scales, for a kernel that has these compiled in. They are absent if it is wrong.
    #[inline(always)]
    pub(crate) fn known(self, scaler: Scaler, is_grouped: bool, group: u32) -> Self {
        let is_right = scaler == self.scaler && self.group == if is_grouped { group } else { 0 };
        Self { view: self.view.only_if(is_right), scaler, is_grouped, group, ..self }
    }
}

/// How [`Row::quantise`] scales a row. It comes from a [`PerRowMut<f32>`] or a [`PerGroupMut`], to
/// which the scales are written, or from an `f32` that is the scale.
#[derive(Clone, Copy)]
pub struct Scaling {
    /// Whether each vector's scale is `given`, as a code of the scales' type. If not, they are
    /// written there.
    pub(crate) is_given: bool,
    pub(crate) given: [u32; 8],
    pub(crate) scales: Scales,
    /// The row's peak, if that is known already.
    pub(crate) peak: Option<u32>,
    /// 0, or the workgroup's threads if all its rows share a scale.
    pub(crate) sharers: u32,
    /// Whether only the scales may be wanted, and so the codes are worth skipping.
    pub(crate) may_lack_codes: bool,
    dtype: DataType,
    rule: ScaleRule,
}

impl Scaling {
    /// Scales that are computed, and written to `scales`.
    #[inline(always)]
    pub(crate) fn to(scales: Scales) -> Self {
        let (dtype, rule) = (DataType::F32, ScaleRule::RoundUp);
        Self {
            is_given: false,
            given: [0; 8],
            scales,
            peak: None,
            sharers: 0,
            may_lack_codes: false,
            dtype,
            rule,
        }
    }

    #[inline(always)]
    fn of<T: Scale>(view: View<T>, group: u32) -> Self {
        // SAFETY: `Self::scales_for` names the type again.
        let (view, step) = (unsafe { view.cast() }, T::BYTES);
        let scales =
            Scales { view, scaler: Scaler::F32, is_grouped: group > 0, group, step, piece_step: 0 };
        Self { dtype: T::DTYPE, ..Self::to(scales) }
    }

    /// Its scales, for codes of type `T`.
    #[inline(always)]
    pub(super) fn scales_for<T: Code>(self) -> Scales {
        let scaler = Scaler::new(self.dtype, self.rule, T::DTYPE, const { T::DTYPE.max_f32() });
        Scales { scaler, ..self.scales }
    }
}

impl From<PerRowMut<f32>> for Scaling {
    #[inline(always)]
    fn from(PerRowMut(scales): PerRowMut<f32>) -> Self {
        Self::of(scales, 0)
    }
}

impl<const GROUP: u32, T: Scale> From<PerGroupMut<GROUP, T>> for Scaling {
    #[inline(always)]
    fn from(PerGroupMut(scales): PerGroupMut<GROUP, T>) -> Self {
        Self::of(scales, GROUP)
    }
}

impl<const GROUP: u32> PerGroupMut<GROUP, super::E8M0> {
    /// Scales by `rule`, in place of rounding up.
    #[inline(always)]
    pub fn by(self, rule: ScaleRule) -> Scaling {
        Scaling { rule, ..self.into() }
    }
}

impl From<f32> for Scaling {
    #[inline(always)]
    fn from(given: f32) -> Self {
        // SAFETY: with a given scale, nothing is stored there.
        let nowhere = unsafe { View::new(Place { start: core::ptr::null_mut(), steps: [0; 2] }) };
        Self { is_given: true, given: [given.to_bits(); 8], ..Self::of::<f32>(nowhere, 0) }
    }
}

impl<S: Shape> Row<S> {
    #[inline(always)]
    fn scales(&self, Scales { mut view, piece_step, .. }: Scales) -> Window {
        let skipped = u64::from(self.piece.number) * piece_step;
        view.place.start = view.place.start.wrapping_add(skipped as usize);
        self.window(view)
    }

    /// The code of the row's one f32 scale, for each vector.
    #[inline(always)]
    pub(crate) fn load_scale(&self, scales: Scales) -> [u32; 8] {
        let window = self.scales(scales).only_if(scales.scaler == Scaler::F32);
        // SAFETY: a row that exists has a scale.
        [unsafe { load_element::<f32>(window, 0, self.tile.end > 0) }.to_bits(); 8]
    }

    /// The offset of the scale of vector `j`.
    #[inline(always)]
    fn scale_offset(&self, Scales { is_grouped, group, step, .. }: Scales, j: usize) -> u32 {
        if is_grouped { (self.tile.column(j) >> (group.trailing_zeros() & 31)) * step } else { 0 }
    }

    /// Starts to load the code of each vector's scale.
    #[inline(always)]
    pub(crate) fn request_scales(&self, scales: Scales) -> [u32; 8] {
        let (window, mut codes) = (self.scales(scales), [0; 8]);
        let places = unrolled!(j in 8 => (self.scale_offset(scales, j), self.tile.holds(j)));
        macro_rules! load {
            ($bytes:literal) => {
                // SAFETY: each column of the row has a scale.
                unrolled!(j below S::VECTORS => unsafe {
                    codes[j] = window.load($bytes, places[j].0, places[j].1, ELEMENT)[0];
                })
            };
        }
        match scales.scaler.bytes() {
            1 => load!(1),
            2 => load!(2),
            _ => load!(4),
        }
        codes
    }

    /// Stores the `code` of the scale of vector `j`, if this thread is the first that it covers.
    /// It covers all the workgroup's rows if it `is_shared`.
    #[inline(always)]
    pub(super) fn store_scale(&self, scales: Scales, j: usize, is_shared: bool, code: u32) {
        let is_first = if scales.is_grouped {
            self.tile.holds(j) && self.tile.first & (scales.group - 1) == 0
        } else {
            (if is_shared { arch::thread() } else { self.lane }) == 0 && self.tile.end > 0
        };
        let (window, offset) = (self.scales(scales), self.scale_offset(scales, j));
        let code = u32x4::splat(code);
        // SAFETY: each column of the row has a scale, and one thread stores it.
        unsafe {
            match scales.scaler.bytes() {
                1 => window.store(1, offset, is_first, ELEMENT, code),
                2 => window.store(2, offset, is_first, ELEMENT, code),
                _ => window.store(4, offset, is_first, ELEMENT, code),
            }
        }
    }
}
