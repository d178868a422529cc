//! The shipped code objects.

use crate::{Error, Result};

/// A GPU that kernels are built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// AMD's MI300 series.
    Gfx942,
    /// NVIDIA's Hopper.
    Sm90,
}

/// A kernel's position in the catalogue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelId(pub usize);

impl KernelId {
    /// The number of kernels.
    pub const COUNT: usize = 0;

    /// The entry point's name.
    pub fn name(self) -> &'static str {
        ""
    }
}

/// The linked ELF that holds every gfx942 kernel, aligned to 8 bytes.
pub fn gfx942_elf() -> Result<&'static [u8]> {
    Err(Error::Unavailable("no kernels are built".into()))
}

/// A PTX module that holds `kernel` alone, so that the driver compiles no more than is used.
pub fn ptx_module(kernel: KernelId) -> Result<String> {
    Err(Error::Unavailable(format!("{} is not built", kernel.name())))
}
