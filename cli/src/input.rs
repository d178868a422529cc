//! A safetensors file or pipe, whose data is read a part at a time.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ferrotile::DataType;
use ferrotile_models::files::{Entry, Header, cannot_read, require_length};
use ferrotile_suite::{Array, file};
use safetensors::Dtype;

use crate::output::{Output, cannot_spool, cannot_write, duplicate, is_same_file};

pub struct Input {
    path: PathBuf,
    file: File,
    /// Whether `file` can only be read in order.
    is_stream: bool,
    position: u64,
    /// The length that the header gives the file.
    end: u64,
    /// Each tensor's name and position.
    layout: Vec<(String, u64)>,
}

impl Input {
    /// Reads the header alone. `-` is standard input.
    pub fn open(path: &Path) -> Result<(Self, Header)> {
        Self::start(path).with_context(|| cannot_read(path))
    }

    fn start(path: &Path) -> Result<(Self, Header)> {
        let is_dash = path.as_os_str() == "-";
        let mut file = if is_dash { duplicate(io::stdin()) } else { File::open(path) }?;
        let kind = file.metadata()?.file_type();
        ensure!(!kind.is_dir(), "it is a directory: give one .safetensors file in it");
        let (header, position) = Header::read(&mut file)?;
        let end = position + header.data_bytes();
        let layout = header.entries.iter().map(|it| (it.name.clone(), it.position)).collect();
        let mut input =
            Self { path: path.into(), file, is_stream: !kind.is_file(), position, end, layout };
        input.check_length()?;
        Ok((input, header))
    }

    /// Whether reading out of order costs a copy of the rest.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// Fails if writing `output` would destroy this input, whatever names the two have.
    pub fn ensure_apart_from(&self, output: &Output) -> Result<()> {
        let Some(old) = output.old_file() else { return Ok(()) };
        // A pipe does not say where it comes from, so a file with its header is taken for that.
        let is_piped_in = || {
            Self::start(output.path())
                .is_ok_and(|(other, _)| (other.end, &other.layout) == (self.end, &self.layout))
        };
        let is_lost = if self.is_stream && !output.is_stream() {
            is_piped_in()
        } else {
            is_same_file(old, &self.file.metadata()?)
        };
        ensure!(
            !is_lost,
            "{}: it holds the inputs, which would be lost. Choose another output",
            cannot_write(output.path())
        );
        Ok(())
    }

    /// Replaces `bytes` with these `elements` of `entry`, which have not been read before.
    pub fn read(
        &mut self,
        entry: &Entry,
        elements: Range<usize>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let position = entry.position + entry.bytes_of(elements.start);
        self.read_at(position, entry.bytes_of(elements.len()), bytes)
            .with_context(|| cannot_read(&self.path))
    }

    fn read_at(&mut self, position: u64, len: u64, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.clear();
        if len == 0 {
            return Ok(());
        }
        if position != self.position {
            if self.is_stream {
                self.spool().with_context(|| cannot_spool(&self.path))?;
                self.check_length()?;
            }
            self.file.seek_relative(position.wrapping_sub(self.position).cast_signed())?;
        }
        bytes.try_reserve_exact(usize::try_from(len)?)?;
        self.position = position + (&self.file).take(len).read_to_end(bytes)? as u64;
        if self.position < position + len {
            return require_length(self.end, self.position);
        }
        if self.is_stream { self.check_length() } else { Ok(()) }
    }

    /// Moves the rest of the stream, and one byte more if it is too long, to a file with no name.
    fn spool(&mut self) -> io::Result<()> {
        let mut spool = tempfile::tempfile()?;
        io::copy(&mut (&self.file).take(self.end - self.position + 1), &mut spool)?;
        spool.rewind()?;
        (self.file, self.is_stream) = (spool, false);
        Ok(())
    }

    /// A file's length is known at once, and a stream's when all that it promised has been read.
    fn check_length(&mut self) -> Result<()> {
        let left = if !self.is_stream {
            self.file.metadata()?.len().saturating_sub(self.file.stream_position()?)
        } else if self.position == self.end {
            io::copy(&mut (&self.file).take(1), &mut io::sink())?
        } else {
            return Ok(());
        };
        require_length(self.end, self.position + left)
    }
}

/// An `entry`'s type, or an error if no operation takes that.
pub fn data_type(entry: &Entry) -> Result<DataType> {
    ensure!(entry.dtype != Dtype::I64, "{} has type I64, which no operation takes", entry.name);
    file::data_type(&entry.name, entry.dtype)
}

/// Its type and shape, in an array whose bytes are yet to be read.
pub fn unread(entry: &Entry) -> Result<Array> {
    Ok(Array { dtype: data_type(entry)?, dims: entry.shape.clone(), bytes: Vec::new() })
}
