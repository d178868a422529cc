//! An output file that replaces the old one only when it is complete.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::{env, mem};

use anyhow::{Context, Result, ensure};

use crate::console;
use crate::temporary::Temporary;

/// A file being written. Dropping it without [`Output::commit`] leaves its path as it was.
pub struct Output {
    path: PathBuf,
    file: File,
    position: u64,
    kind: Kind,
    old: Option<Metadata>,
}

/// What `file` is.
enum Kind {
    Replacement(Temporary),
    /// Standard output, a pipe or a device, which renaming would destroy.
    Stream,
    /// A file with no name, which holds the rest of this stream until the end.
    Spool(File),
}

impl Output {
    /// Fails now, before any work, if `path` cannot be written. If it is `-` or otherwise names
    /// standard output, all that is printed from now on goes to standard error.
    pub fn create(path: &Path) -> Result<Self> {
        let (file, kind) = open(path).with_context(|| cannot_write(path))?;
        let old = if matches!(kind, Kind::Stream) { file.metadata() } else { fs::metadata(path) };
        Ok(Self { path: path.into(), file, position: 0, kind, old: old.ok() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is written where it is, and not replaced.
    pub fn is_stream(&self) -> bool {
        !matches!(self.kind, Kind::Replacement(_))
    }

    /// The regular file that it replaces or writes into, if there is one.
    pub fn old_file(&self) -> Option<&Metadata> {
        self.old.as_ref().filter(|old| old.is_file())
    }

    /// Sends nothing more to a stream before [`Output::commit`].
    pub fn hold_back(&mut self) -> Result<()> {
        // A character device that seeks, such as /dev/null, has no reader to keep waiting.
        let is_sink = |mut file: &File| {
            file.metadata().is_ok_and(|metadata| metadata.file_type().is_char_device())
                && file.stream_position().is_ok()
        };
        if matches!(self.kind, Kind::Stream) && !is_sink(&self.file) {
            let spool = tempfile::tempfile().with_context(|| cannot_spool(&self.path))?;
            self.kind = Kind::Spool(mem::replace(&mut self.file, spool));
        }
        Ok(())
    }

    /// Writes a part that has not been written yet. Parts may come in any order.
    pub fn write_at(&mut self, position: u64, bytes: &[u8]) -> Result<()> {
        if position != self.position && !bytes.is_empty() {
            self.hold_back()?;
            let distance = position.wrapping_sub(self.position).cast_signed();
            self.file.seek_relative(distance).with_context(|| self.failure())?;
            self.position = position;
        }
        Ok(self.write_all(bytes)?)
    }

    /// Puts the file in place.
    pub fn commit(self) -> Result<()> {
        let mut file = self.file;
        match self.kind {
            // Synchronised first, or a crash could leave an empty file where the old one was.
            Kind::Replacement(temporary) => file.sync_data().and_then(|()| temporary.persist()),
            Kind::Stream => Ok(()),
            Kind::Spool(mut stream) => {
                file.rewind().and_then(|()| io::copy(&mut file, &mut stream)).map(drop)
            }
        }
        .with_context(|| cannot_write(&self.path))
    }

    fn failure(&self) -> String {
        match self.kind {
            Kind::Spool(_) => cannot_spool(&self.path),
            _ => cannot_write(&self.path),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes);
        written
            .inspect(|&count| self.position += count as u64)
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.failure())))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn open(path: &Path) -> Result<(File, Kind)> {
    let (stdout, stderr) = (duplicate(io::stdout())?, duplicate(io::stderr())?);
    let is_dash = path.as_os_str() == "-";
    let old = match if is_dash { stdout.metadata() } else { fs::metadata(path) } {
        Err(error) if error.kind() == ErrorKind::NotFound => return replace(path, None),
        old => old?,
    };
    // A terminal or /dev/null keeps nothing that a message could corrupt.
    let is_shared_with = |stream: &File| {
        !old.file_type().is_char_device()
            && stream.metadata().is_ok_and(|other| is_same_file(&other, &old))
    };
    ensure!(!is_shared_with(&stderr), "standard error goes there too, and would corrupt it");
    if is_dash || is_shared_with(&stdout) {
        console::give_up_stdout();
        return Ok((stdout, Kind::Stream));
    }
    // A rename would replace even a file that may not be written.
    let file = File::options().write(true).open(path)?;
    if old.is_file() { replace(path, Some(&old)) } else { Ok((file, Kind::Stream)) }
}

pub fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

/// A standard stream, as a file with no buffer.
pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// Starts the file that is to take the place of `old`, at the end of any links from `path`.
fn replace(path: &Path, old: Option<&Metadata>) -> Result<(File, Kind)> {
    let Some(old) = old else {
        // The chain ends, or the lookup that found nothing would have reported a loop.
        let mut target = std::path::absolute(path)?;
        while let Ok(next) = fs::read_link(&target) {
            target.pop();
            target.push(next);
        }
        if path.is_symlink() {
            // A cache would take the new file for the one that it lacks.
            let folder = fs::canonicalize(target.parent().unwrap_or(&target))?;
            ensure_outside_caches(&folder.join(target.file_name().unwrap_or_default()))?;
        }
        let (file, temporary) = Temporary::beside(target)?;
        return Ok((file, Kind::Replacement(temporary)));
    };
    let (name, target) = (path.display(), fs::canonicalize(path)?);
    ensure_outside_caches(&target)?;
    // A name such as /dev/fd/3 is a link too, but to a file that the caller opened for this.
    let folder = fs::canonicalize(std::path::absolute(path)?.with_file_name(""))?;
    ensure!(
        !path.is_symlink() || folder.starts_with("/proc"),
        "it is a link to {}, which others may share. Remove the link, or give that path to replace \
         the file for them all",
        target.display()
    );
    let (file, temporary) = Temporary::beside(target)?;
    if old.nlink() > 1 {
        console::warn(format_args!("{name} has other hard links, which keep the old contents"));
    }
    // One at a time, since a user who cannot give a file away may still choose its group.
    for (what, user, group) in [("group", None, Some(old.gid())), ("owner", Some(old.uid()), None)]
    {
        if let Err(error) = fchown(&file, user, group) {
            console::warn(format_args!("{name} cannot keep its {what}: {error}"));
        }
    }
    // Last, since a change of owner clears some bits.
    file.set_permissions(old.permissions())?;
    Ok((file, Kind::Replacement(temporary)))
}

/// Fails if the real path `file` is a part of a Hugging Face cache, which never checks its files.
fn ensure_outside_caches(file: &Path) -> Result<()> {
    const PARTS: [&str; 2] = ["blobs", "snapshots"];
    let is_part = |folder: &Path| {
        PARTS.iter().any(|part| folder.ends_with(part))
            && PARTS.iter().all(|part| folder.with_file_name(part).is_dir())
    };
    ensure!(
        !file.ancestors().any(is_part),
        "it is {}, in a model cache that other programs read. Choose another output",
        file.display()
    );
    Ok(())
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Says that the part of a stream that had to wait could not be stored.
pub fn cannot_spool(path: &Path) -> String {
    let directory = env::temp_dir();
    format!("cannot hold {} in {} (TMPDIR chooses where)", path.display(), directory.display())
}
