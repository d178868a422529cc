//! Drives the `ferrotile` binary as a user would.

mod bad_input;
mod cast;
mod damage;
mod files;
mod gemm;
mod generate;
mod hub;
mod memory;
mod norm;
mod quantize;
mod quantize_files;
mod stops;
mod streams;
mod tools;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ferrotile::DataType;
use ferrotile_suite::{Array, file};
use serde_json::json;
use tempfile::TempDir;

/// An empty directory that commands run in.
struct Sandbox(TempDir);

/// What a command printed.
struct Printed {
    out: String,
    err: String,
}

impl Sandbox {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With the file `in`, which holds `tensors`.
    fn with(tensors: &[(&str, Array)]) -> Self {
        let sandbox = Self::new();
        let contents = file::serialize(tensors.iter().map(|(name, array)| (*name, array)));
        fs::write(sandbox.path("in"), contents.unwrap()).unwrap();
        sandbox
    }

    /// With the file `in`, a copy of a GPT-2 sample.
    fn with_sample(name: &str) -> Self {
        let sandbox = Self::new();
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../samples");
        let contents = fs::read(samples.join(format!("gpt2-{name}.safetensors"))).unwrap();
        fs::write(sandbox.path("in"), contents).unwrap();
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferrotile"));
        command.args(line.split_whitespace()).current_dir(&self.0);
        command
    }

    /// A shell script, in which `$0` is the binary.
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script, env!("CARGO_BIN_EXE_ferrotile")]).current_dir(&self.0);
        command
    }

    #[track_caller]
    fn succeeds(&self, line: &str) -> Printed {
        Printed::by(self.command(line))
    }

    #[track_caller]
    fn fails(&self, line: &str, cause: &str) {
        self.refuses(self.command(line), cause);
    }

    /// Expects exit code 1 or 2, `cause` in the message, and every file as it was, `out` included.
    #[track_caller]
    fn refuses(&self, mut command: Command, cause: &str) {
        fs::write(self.path("out"), "precious").unwrap();
        let before = self.listing();
        let output = command.output().unwrap();
        let err = Printed::of(&output).err;
        assert!(
            matches!(output.status.code(), Some(1 | 2)),
            "{command:?}: {}: {err}",
            output.status
        );
        assert!(err.contains(cause), "{command:?} does not mention {cause:?}: {err}");
        assert!(before == self.listing(), "{command:?} failed, but changed a file");
    }

    /// Each entry, and its contents if it is a file.
    fn listing(&self) -> Vec<(PathBuf, Option<Vec<u8>>)> {
        let paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        let mut listing: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).ok())).collect();
        listing.sort();
        listing
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn tensors(&self, name: &str) -> Vec<(String, Array)> {
        file::parse(&self.read(name)).unwrap()
    }

    /// The values of a tensor in the file `out`.
    fn values(&self, name: &str) -> Vec<f64> {
        let (_, array) = self.tensors("out").into_iter().find(|(found, _)| found == name).unwrap();
        array.values().unwrap()
    }
}

impl Printed {
    /// Runs a command that must succeed.
    #[track_caller]
    fn by(mut command: Command) -> Self {
        let output = command.output().unwrap();
        let printed = Self::of(&output);
        assert!(output.status.success(), "{command:?} failed: {}{}", printed.out, printed.err);
        printed
    }

    fn of(output: &Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { out: text(&output.stdout), err: text(&output.stderr) }
    }

    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// A tensor that repeats `values`.
fn tensor(dtype: DataType, dims: &[usize], values: &[f64]) -> Array {
    Array::cycling(dtype, dims, values).unwrap()
}

/// A safetensors file with exactly this header.
fn raw_file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// The header of a file of f32 tensors with these shapes, and the length of their data.
fn f32_header(tensors: &[(&str, &[usize])]) -> (Vec<u8>, usize) {
    let (mut header, mut end) = (serde_json::Map::new(), 0);
    for &(name, shape) in tensors {
        let start = end;
        end += 4 * shape.iter().product::<usize>();
        let info = json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, end] });
        header.insert(name.into(), info);
    }
    (raw_file(&json!(header).to_string(), &[]), end)
}

/// The commands that turn the tensors of one file into another, each with a sample that it reads.
const FILTERS: [(&str, &str); 4] = [
    ("cast --to bf16 --device cpu", "fused"),
    ("norm --device cpu --quant s8 --save-stats", "fused"),
    ("norm --device cpu --check --explain", "layernorm"),
    ("gemm --device cpu --check", "linear"),
];
