//! Devices, their memory, and the launches that back ends submit. It knows no operation.

pub(crate) mod allocation;
pub(crate) mod backend;
pub(crate) mod buffer;
pub(crate) mod cache;
pub(crate) mod device;
pub(crate) mod device_id;
pub(crate) mod launch;
pub(crate) mod module;
pub(crate) mod stream;
pub(crate) mod tensor;
