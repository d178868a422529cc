//! A stream that belongs to the application.

use std::ffi::c_void;

use crate::{DeviceId, Error, Result};

/// An application's `hipStream_t` or `CUstream`, for [`Plan::run_on`](crate::Plan::run_on).
///
/// It is a plain handle, which neither owns the stream nor keeps it alive. The default is the null
/// handle, which names the runtime's default stream.
///
/// ```
/// use ferrotile::Stream;
///
/// assert_eq!(Stream::from_raw(std::ptr::null_mut()), Stream::default());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stream(usize);

impl Stream {
    /// Wraps a `hipStream_t`, `cudaStream_t` or `CUstream`.
    pub fn from_raw(handle: *mut c_void) -> Self {
        Self(handle.expose_provenance())
    }

    /// The `hipStream_t`, `cudaStream_t` or `CUstream`.
    pub fn as_raw(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    pub(crate) fn handle(self) -> usize {
        self.0
    }

    /// Refuses a device whose work cannot be ordered with this stream.
    pub(crate) fn check(self, device: DeviceId) -> Result<()> {
        match device {
            DeviceId::Cuda(_) | DeviceId::Hip(_) => Ok(()),
            DeviceId::Cpu if self.0 == 0 => Ok(()),
            _ => Err(Self::refusal(device)),
        }
    }

    #[cold]
    pub(crate) fn refusal(device: DeviceId) -> Error {
        Error::InvalidArgument(match device {
            DeviceId::Cpu => "the CPU cannot wait for a GPU's stream: synchronise that stream, \
                              then call `run` or pass `Stream::default()`"
                .into(),
            _ => format!(
                "{device} has a private queue, which cannot be ordered with an application's \
                 streams: open the GPU as hip[:N] (`DeviceId::Hip`), or call `run`"
            ),
        })
    }
}

/// Runs the examples in the manual's page on embedding.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
