//! ferrotile's kernels, compiled for one target. The `ferrotile` crate embeds and loads them.

/// A bundle for each family of kernels, under the family's name.
pub static BUNDLES: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/bundles");
