//! What can go wrong.

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. The variant says what a program can do about it, and the message names the cause.
///
/// ```
/// use ferrotile::{Error, Tensor};
///
/// let outcome = Tensor::from_slice(&[0.0f32; 5], &[2, 3]);
/// assert!(matches!(outcome, Err(Error::InvalidArgument(why)) if why.contains("has 6 elements")));
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A shape, type or option is wrong, or past a limit. Nothing was launched.
    #[error("{0}")]
    InvalidArgument(String),
    /// The device's runtime is not installed, or has no supported GPU.
    #[error("{0}")]
    Unavailable(String),
    /// Memory or another resource ran out. The device is still usable.
    #[error("{0}")]
    OutOfMemory(String),
    /// The runtime refused a call.
    #[error("{0}")]
    Runtime(String),
    /// The device faulted or stopped answering. Every later call on it fails too.
    #[error("{0}")]
    DeviceLost(String),
}

/// Returns [`Error::InvalidArgument`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::InvalidArgument(format!($($message)+)));
        }
    }};
}
pub(crate) use require;
