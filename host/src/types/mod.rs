//! Plain descriptions of errors, elements and tensors, which know nothing of devices.

pub(crate) mod coding;
pub(crate) mod desc;
pub(crate) mod element;
pub(crate) mod error;
