//! The bundles in the data crates, which hold each family's code for each target.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ferrotile_device::bundle::{self, Part, Shipped};
use ferrotile_device::family::Family;
use ferrotile_device::ptx::{ENTRY, renumbered};
use ferrotile_device::target::{Target, Vendor};

use crate::{root, shell};

/// PTX is cut into parts of about this size. Smaller ones are quicker to inflate, and compress less.
const PART_BYTES: usize = 2 << 20;

/// One family's code for one target.
#[derive(Clone, Copy)]
pub struct Bundle {
    pub family: &'static Family,
    pub target: Target,
}

/// The name of a kernel's PTX.
fn name(kernel: &str) -> &str {
    kernel.split('(').next().unwrap_or_default()
}

impl Bundle {
    pub fn path(self) -> PathBuf {
        root().join("kernels").join(self.target.spec().name).join("bundles").join(self.family.name)
    }

    /// Whether it is compressed as far as it goes, unless it is missing or is not of today's source.
    pub fn tightness(self) -> Option<bool> {
        let bytes = fs::read(self.path()).ok()?;
        let Shipped { fingerprint, is_tight, .. } = bundle::read(&bytes).ok()?;
        (fingerprint == self.family.fingerprint).then_some(is_tight)
    }

    /// The ELF, or PTX whose kernels are in the order of their tables.
    pub fn code(self) -> Result<Vec<u8>> {
        ensure!(
            self.tightness().is_some(),
            "{} is stale: run `cargo xtask build-kernels`",
            self.path().display()
        );
        let bytes = fs::read(self.path())?;
        let parts = bundle::read::<Shipped<'_>>(&bytes)?
            .parts
            .into_iter()
            .map(|part| zstd::decode_all(part.code));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        if self.target.spec().vendor == Vendor::Amd {
            return Ok(parts.concat());
        }
        let mut texts = Vec::new();
        for (at, part) in parts.iter().enumerate() {
            texts.extend(
                str::from_utf8(part)?
                    .split(ENTRY)
                    .skip(at.min(1))
                    .map(|text| renumbered(text, false)),
            );
        }
        Ok(texts.join(ENTRY).into())
    }

    /// What the compiler has made, as [`Self::code`] would give it.
    pub fn ordered(self, code: Vec<u8>) -> Result<Vec<u8>> {
        if self.target.spec().vendor == Vendor::Amd {
            return Ok(code);
        }
        let mut texts = Vec::from_iter(str::from_utf8(&code)?.split(ENTRY));
        texts[1..].sort_by_key(|text| {
            self.family.entries(self.target).position(|(entry, _)| entry == name(text))
        });
        Ok(texts.join(ENTRY).into())
    }

    pub fn write(self, code: &[u8], is_tight: bool) -> Result<()> {
        let mut parts = vec![(Vec::new(), code.to_vec())];
        if self.target.spec().vendor == Vendor::Nvidia {
            let mut texts = str::from_utf8(code)?.split(ENTRY);
            let empty = (Vec::new(), texts.next().context("it has no header")?.as_bytes().to_vec());
            parts = vec![empty.clone()];
            for text in texts {
                if parts.last().is_some_and(|(_, part)| part.len() > PART_BYTES) {
                    parts.push(empty.clone());
                }
                let (names, part) = parts.last_mut().context("it has no part")?;
                names.push(name(text));
                part.extend([ENTRY, &renumbered(text, true)].concat().bytes());
            }
        }
        let frames =
            parts.iter().map(|(_, part)| zstd::bulk::compress(part, if is_tight { 19 } else { 3 }));
        let frames = frames.collect::<Result<Vec<_>, _>>()?;
        let parts =
            parts.into_iter().zip(&frames).map(|((names, _), code)| Part { names, code }).collect();
        let shell = shell()?;
        shell.write_file(
            self.path(),
            bundle::write(&Shipped { fingerprint: self.family.fingerprint, is_tight, parts })?,
        )?;
        // Cargo does not see a new file in the folder.
        Ok(fs::File::open(root().join("kernels/lib.rs"))?
            .set_modified(std::time::SystemTime::now())?)
    }
}
