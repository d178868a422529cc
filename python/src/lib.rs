//! `ferrotile._native`: runs the library's operations on PyTorch's tensors.
//!
//! It finds PyTorch's functions at run time, so it links to no libtorch and one wheel serves every
//! version and vendor. The Python side allocates the outputs.

mod call;
mod cast;
mod emulator;
mod gemm;
mod gradient;
mod norm;
mod quantize;
mod rope;
mod shim;
mod threads;
mod torch;
mod view;

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        cast::cast, emulator::enter_emulator, emulator::forget_emulators, emulator::leave_emulator,
        gemm::gemm, gradient::act_mul_backward, gradient::norm_backward, norm::norm,
        quantize::convert_fp8, quantize::dequantize, quantize::quantize, rope::rope,
        threads::forget_threads, torch::is_fnuz, torch::route,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

/// The Python exception for one of the library's errors.
fn exception(error: ferrotile::Error) -> PyErr {
    match error {
        ferrotile::Error::InvalidArgument(message) => PyValueError::new_err(message),
        ferrotile::Error::OutOfMemory(message) => PyMemoryError::new_err(message),
        other => PyRuntimeError::new_err(other.to_string()),
    }
}
