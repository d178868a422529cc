//! The switches of the norm pipeline.

/// A set of the pipeline's switches. An [`Instance`](super::Instance) fixes each at compile time,
/// or leaves it to a wave-uniform branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Traits(pub u32);

passed_as! {
    Traits as u32: |Traits(word)| word, |word| Traits(word);
}

impl Traits {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// Every switch.
    pub const ALL: Self = Self(u32::MAX);

    /// N need not fill the tile (kPadN).
    pub const PAD_N: Self = Self(1 << 0);
    /// Rows may start at any element, and end inside a vector.
    pub const RAGGED: Self = Self(1 << 1);
    /// The per-column tensors too may start at any element. It goes with `RAGGED`.
    pub const LOOSE_COLUMNS: Self = Self(1 << 2);
    /// Read the row again in place of keeping it in registers (kTwoPass).
    pub const TWO_PASS: Self = Self(1 << 3);
    /// Store the mean or inv_std, whichever has a pointer (kSaveMeanInvStd).
    pub const SAVE_STATS: Self = Self(1 << 4);
    /// The hardware's reciprocals in place of division (kFastFDiv).
    pub const FAST_FDIV: Self = Self(1 << 5);
    /// Statistics by Welford's merge, not from sums of powers (kWelford).
    pub const WELFORD: Self = Self(1 << 6);
    /// Take the mean as 0.
    pub const RMS: Self = Self(1 << 7);

    /// Add a per-column bias to x (kXbias).
    pub const X_BIAS: Self = Self(1 << 8);
    /// Add the residual (kFusedAdd).
    pub const ADD: Self = Self(1 << 9);
    /// Store the sum (kFusedAdd's storing form).
    pub const STORE_SUM: Self = Self(1 << 10);
    /// Normalise the sum as rounded to x's type.
    pub const ROUND_SUM: Self = Self(1 << 11);

    /// Load a weight. Without one, the offset is the whole factor.
    pub const WEIGHT: Self = Self(1 << 12);
    /// Add a constant to the weight.
    pub const OFFSET: Self = Self(1 << 13);
    /// Round the normalised value to x's type before the weight.
    pub const ROUND_NORMALISED: Self = Self(1 << 14);
    /// Add a bias.
    pub const BIAS: Self = Self(1 << 15);
    /// Multiply by a per-column scale (kFusedQuant's smooth form).
    pub const SMOOTH: Self = Self(1 << 16);

    /// x_bias is f32 and x is not.
    pub const WIDE_X_BIAS: Self = Self(1 << 17);
    /// The residual and the stored sum are f32 and x is not.
    pub const WIDE_RESIDUAL: Self = Self(1 << 18);
    /// The weight is f32 and x is not.
    pub const WIDE_WEIGHT: Self = Self(1 << 19);
    /// The bias is f32 and x is not.
    pub const WIDE_BIAS: Self = Self(1 << 20);
    /// The smoothing scale is f32 and x is not.
    pub const WIDE_SMOOTH: Self = Self(1 << 21);
    /// All five of these.
    pub const WIDE: Self = Self(0b11111 << 17);

    /// Quantise y (kFusedQuant): s8 with one dynamic f32 scale a row, but for the following.
    pub const QUANT: Self = Self(1 << 22);
    /// The scale is an input.
    pub const STATIC_SCALE: Self = Self(1 << 23);
    /// There is a scale for each group of columns.
    pub const GROUP_SCALES: Self = Self(1 << 24);
    /// y is fp8: the target's native e4m3, but for the following.
    pub const FP8: Self = Self(1 << 25);
    /// y is e5m2.
    pub const E5M2: Self = Self(1 << 26);
    /// y is FNUZ on a target whose hardware is OCP, or the other way round.
    pub const FOREIGN_FP8: Self = Self(1 << 27);
    /// y is fp4.
    pub const FP4: Self = Self(1 << 28);
    /// The dynamic scales are E8M0.
    pub const POWER_SCALES: Self = Self(1 << 29);
    /// v is `s * weight * inv_std`, in that order, so that its peak can be found with the statistics.
    /// It goes with `RMS` and `QUANT`, where there is no other step.
    pub const WEIGHT_FIRST: Self = Self(1 << 30);
    /// Read the mean, if it has a pointer, and inv_std, in place of computing them.
    pub const GIVEN_STATS: Self = Self(1 << 31);

    /// The union of `sets`.
    pub const fn of(sets: &[Self]) -> Self {
        match sets {
            [] => Self::NONE,
            [first, rest @ ..] => first.with(Self::of(rest)),
        }
    }

    /// These switches and `other`'s.
    #[inline(always)]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// These switches but not `other`'s.
    #[inline(always)]
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether all of `other`'s switches are in the set.
    #[inline(always)]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// Which switches a kernel has on, and which it reads at run time. The rest are off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(gpu, derive(core::marker::ConstParamTy))]
pub struct Variant {
    /// Always on.
    pub on: Traits,
    /// Read from the launch's arguments.
    pub open: Traits,
    /// Whether its workgroups have at most half the threads, each with twice the registers.
    pub is_roomy: bool,
}

impl Variant {
    /// The variant with every switch off.
    pub const PLAIN: Self = Self { on: Traits::NONE, open: Traits::NONE, is_roomy: false };

    /// The variant that takes every combination, for rows of whole, aligned vectors that fit in registers.
    pub const ANY: Self = Self::PLAIN.open(&[Traits::ALL]).off(&[Traits::RAGGED, Traits::LOOSE_COLUMNS, Traits::TWO_PASS]);

    /// The same for any rows that fit.
    pub const RAGGED: Self = Self::ANY.on(&[Traits::RAGGED]).open(&[Traits::LOOSE_COLUMNS]);

    /// This variant with `switches` always on.
    pub const fn on(self, switches: &[Traits]) -> Self {
        let switches = Traits::of(switches);
        Self { on: self.on.with(switches), open: self.open.without(switches), ..self }
    }

    /// This variant with `switches` read at run time.
    pub const fn open(self, switches: &[Traits]) -> Self {
        let switches = Traits::of(switches);
        Self { on: self.on.without(switches), open: self.open.with(switches), ..self }
    }

    /// This variant with `switches` always off.
    pub const fn off(self, switches: &[Traits]) -> Self {
        let switches = Traits::of(switches);
        Self { on: self.on.without(switches), open: self.open.without(switches), ..self }
    }

    /// Whether some launch can have all of `switches` on.
    #[inline(always)]
    pub const fn allows(self, switches: Traits) -> bool {
        self.on.with(self.open).contains(switches)
    }

    /// Whether some launch can have one of `switches` on.
    pub const fn allows_any(self, switches: Traits) -> bool {
        self.on.with(self.open).0 & switches.0 != 0
    }

    /// Whether it can run with exactly the `wanted` switches on.
    pub const fn serves(self, wanted: Traits) -> bool {
        self.allows(wanted) && wanted.contains(self.on)
    }
}
