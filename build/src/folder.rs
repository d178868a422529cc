//! The folder in which builds share `core` and the device crate, which take a minute for each target.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

/// The one that `FERROTILE_BUILD_DIR` names, or else `default`.
pub fn shared(default: PathBuf) -> io::Result<PathBuf> {
    let named = env::var_os("FERROTILE_BUILD_DIR").filter(|name| !name.is_empty());
    path::absolute(named.map_or(default, PathBuf::from))
}

/// Waits until nobody else uses `name` in `folder`, and keeps it until the result is dropped.
pub fn lock(folder: &Path, name: &str) -> Result<File> {
    let file = fs::create_dir_all(folder)
        .and_then(|()| File::create(folder.join(format!("{name}.lock"))))
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    // Like cargo, go on where the file system has no locks.
    _ = file.lock();
    Ok(file)
}
