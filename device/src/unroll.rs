//! Loops over registers.
//!
//! An array stays in registers only if every index into it is a constant, and LLVM gives up on
//! unrolling a loop with a large body. Closures that capture a reference do not help: on gfx942,
//! LLVM compares the reference with null, and so keeps what it points to in scratch memory.

/// `[body(0), body(1), ..]` as straight-line code, for `$len` from 1 to 8.
macro_rules! unrolled {
    ($index:ident in $len:expr => $body:expr) => {
        unrolled!(@expand $index, $len, $body, 1 2 3 4 5 6 7)
    };
    (@expand $index:ident, $len:expr, $body:expr, $($value:literal)*) => {{
        const { assert!(matches!($len, 1..=8)) };
        // The call hides the constant from lints about copies that are never compiled.
        let $index: usize = core::convert::identity(0);
        let mut array = [$body; $len];
        $(if const { $value < $len } {
            let $index: usize = core::convert::identity($value);
            let element = $body;
            array[$index] = element;
        })*
        array
    }};
}
