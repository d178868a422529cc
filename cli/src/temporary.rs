//! Unfinished files and folders, which neither an error nor a signal leaves behind.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem, ptr, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// How a user, a terminal or a resource limit stops a process.
const STOPS: [c_int; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGXFSZ];

/// Locked while a file is made, renamed or removed, so that a stop comes before or after.
static UNFINISHED: Mutex<Unfinished> = Mutex::new(Unfinished { paths: Vec::new(), watched: false });

struct Unfinished {
    paths: Vec<PathBuf>,
    watched: bool,
}

/// A hidden file or folder that is removed unless it is persisted. Any number may exist at once.
pub struct Temporary {
    path: PathBuf,
    target: PathBuf,
}

impl Temporary {
    /// Makes an empty file in the directory of `target`, which is absolute.
    pub fn beside(target: PathBuf) -> io::Result<(File, Self)> {
        // `File::create_new` gives the ordinary permissions, where tempfile's own are private.
        Self::make(target.parent().unwrap_or(&target), &target, |path| File::create_new(path))
    }

    /// Makes an empty folder, whose files are to be those of `target`. That must hold none.
    pub fn folder(target: &Path) -> io::Result<Self> {
        let target = &std::path::absolute(target)?;
        let parent = match fs::read_dir(target).map(|mut entries| entries.next()) {
            Ok(Some(entry)) => {
                let name = entry?.file_name();
                return Err(io::Error::other(format!("it is not empty: it holds {name:?}")));
            }
            // It may be a mount point or a link, which a rename cannot replace.
            Ok(None) => target,
            Err(error) if error.kind() == ErrorKind::NotFound && !target.is_symlink() => {
                target.parent().unwrap_or(target)
            }
            Err(error) => return Err(error),
        };
        Ok(Self::make(parent, target, |path| fs::create_dir(path))?.1)
    }

    fn make<T>(
        parent: &Path,
        target: &Path,
        create: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, Self)> {
        let mut unfinished = lock();
        if !unfinished.watched {
            watch()?;
            unfinished.watched = true;
        }
        let (made, path) =
            tempfile::Builder::new().prefix(".ferrotile-").make_in(parent, create)?.keep()?;
        unfinished.paths.push(path.clone());
        Ok((made, Self { path, target: target.into() }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Renames it over its target. If it lies in that, its contents move there.
    pub fn persist(self) -> io::Result<()> {
        let mut unfinished = lock();
        if self.path.starts_with(&self.target) {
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
        if unfinished.forget(&self.path) {
            remove(&self.path);
        }
    }
}

fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        // After a signal, other threads may still be adding files.
        let has_more = |error: io::Error| error.kind() == ErrorKind::DirectoryNotEmpty;
        while fs::remove_dir_all(path).is_err_and(has_more) {}
    }
}

impl Unfinished {
    /// Whether `path` was listed.
    fn forget(&mut self, path: &Path) -> bool {
        self.paths.extract_if(.., |listed| listed == path).count() > 0
    }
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
            unfinished.paths.iter().for_each(|path| remove(path));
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
