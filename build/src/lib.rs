//! Compiles GPU kernels that are written in Rust, from a build script.
//!
//! ```no_run
//! // In build.rs's `main`:
//! ferrotile_build::kernels("src/kernels.rs");
//! ```
//!
//! The application then takes them with `ferrotile::include_kernels!("kernels")`. The manual's page
//! on writing kernels has a whole example.

mod audit;
mod bindings;
mod compile;
mod folder;
mod rewrite;
mod script;
mod std_source;
mod survey;

use std::path::Path;

/// Compiles the `#[kernel]` functions in the file at `path`, and in its modules, for every GPU.
///
/// The file is not a module of the application: it is `no_std`, and can use `core` and
/// `ferrotile_device`. The code is audited and left in `OUT_DIR`, with a function that calls each
/// kernel, under the file's name.
///
/// If anything fails, this prints why and ends the build script.
pub fn kernels(path: impl AsRef<Path>) {
    let path = path.as_ref();
    if let Err(error) = script::build(path) {
        eprintln!("error: cannot build the kernels in {}: {error:#}", path.display());
        std::process::exit(1);
    }
}

/// What the command needs, and `cargo xtask` to build ferrotile's own kernels. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::audit::elf::{Resources, most_vgprs, resources};
    pub use crate::audit::{Entry, audit};
    pub use crate::compile::Compiler;
    pub use crate::folder::shared;
    pub use crate::script::compile;
}
