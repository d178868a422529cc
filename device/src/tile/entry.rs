//! A kernel's side of an entry point. [`crate::entry`] has the host's.

use super::{Pass, Row, Shape};
use crate::arch;
use crate::entry::{Argument, Kind, Kinds, MAX_ARGS};

/// One of an entry point's scalars. A pointer stays one, so that LLVM knows which memory it is in.
#[derive(Clone, Copy)]
pub struct Word {
    pointer: *mut u8,
    bits: u64,
}

/// All of them.
pub type Words = [Word; MAX_ARGS];

/// What arguments take their turns at.
pub struct Context {
    /// Five bits for each tensor whose type is chosen at run time.
    pub(super) sizes: u64,
    /// The first word of LDS that is free.
    pub(super) lds: u32,
}

/// The position with this [code](Kinds::code).
pub struct Slot<const CODE: u8>;

/// What an entry point takes there. Past its last argument that is `()`, which takes no room.
pub trait Takes {
    /// Its type.
    type Scalar;

    /// What [`read`] takes for it.
    fn word(scalar: Self::Scalar) -> Word;
}

const NO_WORD: Word = Word { pointer: core::ptr::null_mut(), bits: 0 };

macro_rules! slots {
    ($($code:expr, $type:ty: |$scalar:pat_param| $word:expr;)*) => {$(
        impl Takes for Slot<{ $code as u8 }> {
            type Scalar = $type;

            #[inline(always)]
            fn word($scalar: $type) -> Word {
                $word
            }
        }
    )*};
}

slots! {
    0, (): |()| NO_WORD;
    Kind::Pointer, *mut u8: |pointer| Word { pointer, ..NO_WORD };
    Kind::TensorMap, *mut u8: |_| NO_WORD;
    Kind::U64, u64: |bits| Word { bits, ..NO_WORD };
    Kind::U32, u32: |bits| Word { bits: bits.into(), ..NO_WORD };
    Kind::F32, f32: |value| Word { bits: value.to_bits().into(), ..NO_WORD };
}

macro_rules! scalars {
    ($($type:ty: $kind:ident |$word:ident| $value:expr;)*) => {$(
        impl Argument for $type {
            const KINDS: Kinds = Kinds::one(Kind::$kind);

            #[inline(always)]
            unsafe fn read(words: &Words, at: usize, _: &mut Context) -> Self {
                let $word = words[at];
                $value
            }
        }
    )*};
}

scalars! {
    *mut u8: Pointer |word| word.pointer;
    u64: U64 |word| word.bits;
    u32: U32 |word| word.bits as u32;
    f32: F32 |word| Self::from_bits(word.bits as u32);
}

impl<A: Argument, const N: usize> Argument for [A; N] {
    const KINDS: Kinds = A::KINDS.repeated(N);

    #[inline(always)]
    unsafe fn read(words: &Words, at: usize, context: &mut Context) -> Self {
        // SAFETY: the host has written each in turn.
        unrolled!(index in N => unsafe { A::read(words, at + index * const { A::KINDS.len }, context) })
    }
}

/// The argument `at` a position, which moves past it.
#[doc(hidden)]
#[macro_export]
macro_rules! read_next {
    ($type:ty, $words:ident, $at:ident, $context:ident) => {{
        // SAFETY: the host has written the fields in this order.
        let field = unsafe { <$type as $crate::entry::Argument>::read($words, $at, $context) };
        $at += const { <$type as $crate::entry::Argument>::KINDS.len };
        field
    }};
}

/// [`Argument::read`] for what is made of a `$plain`, which may rely on the host's checks.
#[doc(hidden)]
#[macro_export]
macro_rules! read_as {
    ($plain:ty, |$given:pat_param, $context:pat_param| $make:expr) => {
        #[inline(always)]
        unsafe fn read(
            words: &$crate::entry::Words,
            at: usize,
            context: &mut $crate::entry::Context,
        ) -> Self {
            // SAFETY: the host has checked what it gives against this type.
            unsafe {
                let $given = <$plain as $crate::entry::Argument>::read(words, at, context);
                let $context = context;
                $make
            }
        }
    };
}

/// Makes each view an [`Argument`], given what the host gives for it.
macro_rules! given_as {
    ($([$($generics:tt)*] $type:ty as $plain:ty: |$given:pat_param, $context:pat_param| $make:expr $(=> $prefetch:item)?;)*) => {$(
        impl<$($generics)*> $crate::entry::Argument for $type {
            const KINDS: $crate::entry::Kinds = <$plain as $crate::entry::Argument>::KINDS;

            $crate::read_as!($plain, |$given, $context| $make);
            $($prefetch)?
        }
    )*};
}
pub(crate) use given_as;

/// What a kernel's function can return.
#[diagnostic::on_unimplemented(message = "a kernel returns `Pass` or nothing, not `{Self}`")]
pub trait Outcome {}

impl Outcome for () {}
impl Outcome for Pass {}

/// A way to share out a launch, which gives each thread a `Part` of it.
pub trait Work<Part>: Argument {
    /// Runs `body`, once the launch before this one has ended.
    ///
    /// # Safety
    /// The grid, the workgroups and their LDS are as `self` describes, and so are the `arguments`.
    unsafe fn run<O: Outcome>(self, arguments: impl Argument, body: impl Fn(&mut Part) -> O);
}

/// Work whose kernel itself waits for the launch before it, once it has made what needs no memory.
pub(crate) struct Unstarted<W>(pub(crate) W);

impl<W: Argument> Work<Unstarted<W>> for W {
    #[inline(always)]
    unsafe fn run<O: Outcome>(self, _: impl Argument, body: impl Fn(&mut Unstarted<W>) -> O) {
        body(&mut Unstarted(self));
    }
}

/// Lets `arguments` prefetch, and runs `body` as often as `row` needs.
#[inline(always)]
pub(super) fn run_row<S: Shape, O>(
    row: Row<S>,
    arguments: impl Argument,
    body: impl Fn(&mut Row<S>) -> O,
) {
    arguments.prefetch(&row);
    row.run(move |row| _ = body(row));
}

/// The arguments in `words`. Their LDS starts at byte `lds`.
///
/// # Safety
/// The host has written an `A`.
#[inline(always)]
pub unsafe fn read<A: Argument>(words: &Words, lds: u32) -> A {
    if arch::TARGET.spec().starts_early {
        // One word from each cache line of the arguments, so that no line is missed once the wait is over.
        let (mut all, last) = (0, const { A::KINDS.len });
        unrolled!(line below 8 => if 8 * line < last + 7 {
            let Word { pointer, bits } = words[last.saturating_sub(8 * line)];
            all ^= pointer.addr() as u32 ^ bits as u32;
        });
        arch::touch(all);
    }
    let mut context = Context { sizes: words[const { A::KINDS.len }].bits, lds: lds / 4 };
    // SAFETY: as the caller promises.
    unsafe { A::read(words, 0, &mut context) }
}

/// Whether a kernel is built. While tuning, `FERROTILE_ONLY=PREFIX` makes all others just trap.
pub const fn is_wanted(name: &str) -> bool {
    let Some(prefix) = option_env!("FERROTILE_ONLY") else { return true };
    let (name, prefix) = (name.as_bytes(), prefix.as_bytes());
    let mut at = 0;
    while at < prefix.len() && at < name.len() && name[at] == prefix[at] {
        at += 1;
    }
    at == prefix.len()
}

/// Exports `$body` under a name. It gets its `$part` of the `$work`, and the arguments.
#[doc(hidden)]
#[macro_export]
macro_rules! entry_point {
    ($name:expr, $is_wanted:expr, $lds:expr, $work:ty, $(ahead = $ahead:expr,)?
        |$part:ident: $part_type:ty, $given:ident: $arguments:ty| $body:expr) => {
        $crate::entry_point!(@ $name, $is_wanted, $lds, $work, $part, $part_type, $given, $arguments, $body, [$($ahead)?]
            a0 a1 a2 a3 a4 a5 a6 a7 b0 b1 b2 b3 b4 b5 b6 b7 c0 c1 c2 c3 c4 c5 c6 c7 d0 d1 d2 d3 d4 d5 d6 d7
            e0 e1 e2 e3 e4 e5 e6 e7 f0 f1 f2 f3 f4 f5 f6 f7 g0 g1 g2 g3 g4 g5 g6 g7 h0 h1 h2 h3 h4 h5 h6 h7);
    };
    (@ $name:expr, $is_wanted:expr, $lds:expr, $work:ty, $part:ident, $part_type:ty, $given:ident, $arguments:ty,
        $body:expr, [$($ahead:expr)?] $($scalar:ident)*) => {
        const _: () = {
            use $crate::entry::{Argument, Kinds, Launched};
            use $crate::tile::internal::{Slot, Takes, Work};

            const ENTRY_KINDS: Kinds = <Launched<$arguments, $work> as Argument>::KINDS.of_entry();
            $(#[allow(non_camel_case_types)] type $scalar = Slot<{ ENTRY_KINDS.code(${index()}) }>;)*

            #[cfg_attr(not(ferrotile_survey), unsafe(export_name = $name))]
            #[allow(dead_code, improper_ctypes_definitions, improper_gpu_kernel_arg, reason = "the audit checks the arguments")]
            unsafe extern "gpu-kernel" fn entry_point($($scalar: <$scalar as Takes>::Scalar),*) {
                core::assert!(const { $is_wanted });
                // SAFETY: the host checks the tensors against these types, and launches as the work says.
                unsafe {
                    let words = [$(<$scalar as Takes>::word($scalar)),*];
                    let Launched($given, work) = $crate::tile::internal::read::<Launched<$arguments, $work>>(&words, $lds);
                    if const { $is_wanted } {
                        let ahead = $given;
                        $(let ahead = (($ahead) as fn($arguments) -> $arguments)(ahead);)?
                        <$work as Work<$part_type>>::run(work, ahead, move |$part: &mut $part_type| $body);
                    }
                }
            }
        };
    };
}
