//! Unfinished files and folders, which neither an error nor a signal leaves behind.

use std::ffi::c_int;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem, ptr, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// How a user, a terminal or a resource limit stops a process.
const STOPS: [c_int; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGXFSZ];

const FILE: &str = ".ferrotile-";
const FOLDER: &str = ".ferrotile-folder-";

/// Locked while a file is made, renamed or removed, so that a stop comes before or after.
static UNFINISHED: Mutex<Unfinished> = Mutex::new(Unfinished { paths: Vec::new(), watched: false });

struct Unfinished {
    /// Each path, and whether its parent was made for it.
    paths: Vec<(PathBuf, bool)>,
    watched: bool,
}

/// A hidden file or folder that is removed unless it is persisted. Any number may exist at once.
pub struct Temporary {
    path: PathBuf,
    target: PathBuf,
    /// A target that is a folder, locked against other runs.
    claim: Option<File>,
}

impl Temporary {
    /// Makes an empty file in the directory of `target`, which is absolute.
    pub fn beside(target: PathBuf) -> io::Result<(File, Self)> {
        let mut unfinished = watched()?;
        // `File::create_new` gives the ordinary permissions, where tempfile's own are private.
        let parent = target.parent().unwrap_or(&target);
        let (file, path) = make(FILE, parent, |path| File::create_new(path))?;
        unfinished.paths.push((path.clone(), false));
        Ok((file, Self { path, target, claim: None }))
    }

    /// Makes an empty folder in `target`, whose files it is to become. That must hold none, and if it
    /// is new it gets `mode`. It may be a mount point or a link, which a rename could not replace.
    pub fn folder(target: &Path, mode: u32) -> io::Result<Self> {
        let mut unfinished = watched()?;
        let target = std::path::absolute(target)?;
        let is_new = match DirBuilder::new().mode(mode).create(&target) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|()| true)?,
        };
        // This fails for a FIFO, which `open` would wait for.
        fs::read_dir(&target)?;
        let claim = File::open(&target)?;
        claim.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another run is writing it"),
            TryLockError::Error(error) => error,
        })?;
        for entry in fs::read_dir(&target)? {
            let name = entry?.file_name();
            if !name.as_encoded_bytes().starts_with(FOLDER.as_bytes()) {
                return Err(io::Error::other(format!("it is not empty: it holds {name:?}")));
            }
            // No run has the lock, so this one's was killed.
            fs::remove_dir_all(target.join(name))?;
        }
        let ((), path) = make(FOLDER, &target, |path| fs::create_dir(path))?;
        unfinished.paths.push((path.clone(), is_new));
        Ok(Self { path, target, claim: Some(claim) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Renames it over its target. A folder's contents move there.
    pub fn persist(self) -> io::Result<()> {
        let mut unfinished = lock();
        if self.claim.is_some() {
            for entry in fs::read_dir(&self.path)?.collect::<io::Result<Vec<_>>>()? {
                fs::rename(entry.path(), self.target.join(entry.file_name()))?;
            }
            fs::remove_dir(&self.path)?;
        } else {
            fs::rename(&self.path, &self.target)?;
        }
        unfinished.forget(&self.path);
        Ok(())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let mut unfinished = lock();
        unfinished.forget(&self.path).iter().for_each(remove);
    }
}

fn make<T>(
    prefix: &str,
    parent: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, PathBuf)> {
    Ok(tempfile::Builder::new().prefix(prefix).make_in(parent, create)?.keep()?)
}

fn remove((path, has_new_parent): &(PathBuf, bool)) {
    if fs::remove_file(path).is_err() {
        // After a signal, other threads may still be adding files.
        let has_more = |error: io::Error| error.kind() == ErrorKind::DirectoryNotEmpty;
        while fs::remove_dir_all(path).is_err_and(has_more) {}
    }
    if let Some(parent) = path.parent().filter(|_| *has_new_parent) {
        let _ = fs::remove_dir(parent);
    }
}

impl Unfinished {
    fn forget(&mut self, path: &Path) -> Option<(PathBuf, bool)> {
        self.paths.extract_if(.., |(listed, _)| listed == path).next()
    }
}

/// The list, once a stop would empty it.
fn watched() -> io::Result<MutexGuard<'static, Unfinished>> {
    let mut unfinished = lock();
    if !unfinished.watched {
        watch()?;
        unfinished.watched = true;
    }
    Ok(unfinished)
}

fn lock() -> MutexGuard<'static, Unfinished> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread that answers a stop by removing the files and then dying of that signal.
fn watch() -> io::Result<()> {
    let mut signals = Signals::new(STOPS.into_iter().filter(|&signal| !is_ignored(signal)))?;
    thread::Builder::new().spawn(move || {
        for signal in &mut signals {
            let unfinished = lock();
            unfinished.paths.iter().for_each(remove);
            let _ = emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

/// `nohup` and a script's `&` protect a command by having it ignore some signals.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
