//! `ferrotile._native`: runs the library's operations on PyTorch's tensors.
//!
//! It finds PyTorch's functions at run time, so it links to no libtorch and one wheel serves every
//! version and vendor. The Python side allocates the outputs.

mod arguments;
mod call;
mod checkpoint;
mod emulator;
mod shim;
mod threads;
mod torch;
mod view;
mod weights;
mod written;

/// Each function takes one dictionary of [`arguments`](crate::arguments), and launches.
mod ops {
    pub(crate) mod attention;
    pub(crate) mod cast;
    pub(crate) mod experts;
    pub(crate) mod gemm;
    pub(crate) mod gradient;
    pub(crate) mod norm;
    pub(crate) mod quantize;
    pub(crate) mod rope;
    pub(crate) mod tokens;
}

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::ops::{
        attention::{attention, attention_backward},
        cast::cast,
        experts::{experts, route_tokens},
        gemm::{gemm, packed_gemm, widen},
        gradient::{act_mul_backward, norm_backward},
        norm::{fused_norm, norm},
        quantize::{act_mul, convert_fp8, dequantize, quantize},
        rope::rope,
        tokens::{embed, linear_cross_entropy, prefetch, sample},
    };
    #[pymodule_export]
    use crate::{
        checkpoint::Layout,
        emulator::{enter_emulator, forget_emulators, leave_emulator},
        threads::forget_threads,
        torch::{is_fnuz, route},
        weights::{pack, quantize_weight, unpack},
        written::load_kernels,
    };

    #[pymodule_export]
    const MOST_PREFETCH_TRAFFIC: usize = ferrotile::Prefetch::MOST_TRAFFIC;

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
