//! An output file that replaces the old one only when it is complete.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

/// A file being written. Dropping it without [`Output::commit`] leaves its path as it was.
pub struct Output {
    path: PathBuf,
    file: File,
    /// The temporary file and what it will replace; none for a pipe or a device, which renaming
    /// would destroy.
    rename: Option<(TempPath, PathBuf)>,
}

impl Output {
    /// Fails now, before any work, if `path` cannot be written.
    pub fn create(path: &Path) -> Result<Self> {
        Self::open(path).with_context(|| cannot_write(path))
    }

    fn open(path: &Path) -> io::Result<Self> {
        let (target, permissions) = match OpenOptions::new().write(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => {
                return Ok(Self { path: path.into(), file, rename: None });
            }
            // Through any symbolic link, so that the link survives.
            Ok(file) => (fs::canonicalize(path)?, Some(file.metadata()?.permissions())),
            Err(error) if error.kind() == ErrorKind::NotFound => (std::path::absolute(path)?, None),
            Err(error) => return Err(error),
        };
        // `File::create_new` gives the ordinary permissions, where tempfile's own are private.
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".ferrotile-")
            .make_in(target.parent().unwrap_or(&target), |path| File::create_new(path))?
            .into_parts();
        if let Some(permissions) = permissions {
            file.set_permissions(permissions)?;
        }
        Ok(Self { path: path.into(), file, rename: Some((temporary, target)) })
    }

    /// Puts the file in place.
    pub fn commit(self) -> Result<()> {
        let Some((temporary, target)) = self.rename else { return Ok(()) };
        // Synchronised first, or a crash could leave an empty file where the old one was.
        let renamed = self.file.sync_data().and_then(|()| Ok(temporary.persist(target)?));
        renamed.with_context(|| cannot_write(&self.path))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", cannot_write(&self.path)))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
