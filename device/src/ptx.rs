//! The form in which PTX is shipped. Each register's number is a signed step from the last one of its
//! kind in the kernel, which makes the compressed code two fifths smaller.

use std::prelude::v1::*;

/// What each kernel starts with.
pub const ENTRY: &str = ".visible .entry ";

/// A `kernel` with its steps as numbers, or if `to_steps` the other way round. What is already in that
/// form stays as it is.
pub fn renumbered(kernel: &str, to_steps: bool) -> String {
    let mut parts = kernel.split('%');
    let (mut text, mut last) =
        (String::from(parts.next().unwrap_or_default()), std::collections::HashMap::new());
    for part in parts {
        let (kind, rest) = part.split_at(part.bytes().take_while(u8::is_ascii_lowercase).count());
        let sign = usize::from(!to_steps && rest.starts_with(['+', '-']));
        let (number, after) =
            rest.split_at(sign + rest.bytes().skip(sign).take_while(u8::is_ascii_digit).count());
        let last: &mut i64 = last.entry(kind).or_default();
        let number = match number.parse::<i64>() {
            Ok(number) if to_steps => {
                std::format!("{:+}", number - std::mem::replace(last, number))
            }
            Ok(step) if sign > 0 => {
                *last += step;
                last.to_string()
            }
            _ => number.into(),
        };
        text.extend(["%", kind, &number, after]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::renumbered;

    #[test]
    fn steps_lose_nothing() {
        let plain = ".reg .b32 %r<12>; mov.u32 %r11, %tid.x; @%p1 ld.b32 %r9, [%rd10+-4]; neg.s32 %r9, %r11;";
        let steps = ".reg .b32 %r<12>; mov.u32 %r+11, %tid.x; @%p+1 ld.b32 %r-2, [%rd+10+-4]; neg.s32 %r+0, %r+2;";
        for either in [plain, steps] {
            assert_eq!([false, true].map(|to_steps| renumbered(either, to_steps)), [plain, steps]);
        }
    }
}
