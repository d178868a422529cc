//! What `quantize` reads and copies, and what it leaves on the disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use crate::quantize::{UP, json_in, usual};
use crate::{Printed, Sandbox, f32_header};

const LINE: &str = "quantize m -o q --scheme fp8";

fn names(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn other_files_are_copied_and_the_source_is_unchanged() {
    let sandbox = usual();
    fs::create_dir(sandbox.path("q")).unwrap();
    let before = sandbox.listing();
    let printed = sandbox.succeeds(LINE);
    assert!(before == sandbox.listing());
    assert!(printed.err.contains("pytorch_model.bin is not copied"));
    let expected = ["config.json", "model.safetensors.index.json", "templates", "tokenizer.json"];
    assert_eq!(names(&sandbox, "q")[5..], expected);
    assert_eq!(sandbox.read("q/templates/chat.jinja"), b"other");
    assert!(!sandbox.path("q/tokenizer.json").is_symlink());
    sandbox.fails(LINE, "it is not empty");
    sandbox.fails("quantize q -o again --scheme fp8", "already quantised");
}

#[test]
fn only_what_a_loader_or_a_card_needs_is_copied() {
    let sandbox = usual();
    let private =
        ["token", "id_rsa", "optimizer.pkl", "data", "wandb", "ds_config.json", "train.py"];
    let needed = ["README.md", "LICENSE", "merges.txt", "1_Pooling/config.json", "parts.py"];
    let script = "cd m && mkdir data wandb 1_Pooling && touch data/vocab.txt wandb/config.json \
        templates/token && echo 'from .parts import Piece' > words.py && touch";
    Printed::by(sandbox.shell(&[&[script][..], &private, &needed].concat().join(" ")));
    let code = r#"{"auto_map": {"AutoTokenizer": ["words.Tokenizer", null]}}"#;
    fs::write(sandbox.path("m/tokenizer_config.json"), code).unwrap();
    let err = sandbox.succeeds(LINE).err;
    for name in private.into_iter().chain(["templates/token"]) {
        assert!(!sandbox.path("q").join(name).exists(), "{name}");
        assert!(err.contains(&format!("{name} is not copied")), "{err}");
    }
    for name in needed.into_iter().chain(["words.py"]) {
        assert_eq!(sandbox.read(&format!("q/{name}")), sandbox.read(&format!("m/{name}")));
    }
}

#[test]
fn nothing_is_more_open_than_its_source() {
    let names = ["", "0.safetensors", "config.json", "tokenizer.json", "templates"];
    for (before, expected) in [
        ("chmod 700 m m/templates; chmod 600 blob*", [0o700, 0o600, 0o600, 0o600, 0o700]),
        ("chmod 640 blob-0*; chmod 755 blob-tok*", [0o755, 0o640, 0o644, 0o644, 0o755]),
        ("chmod 750 m m/templates; mkdir q", [0o755, 0o640, 0o640, 0o640, 0o750]),
        ("chmod 777 m; chmod 666 blob*", [0o755, 0o644, 0o644, 0o644, 0o755]),
    ] {
        let sandbox = usual();
        let open = "umask 022; chmod 755 m m/templates; chmod 644 blob*";
        Printed::by(sandbox.shell(&format!("{open}; {before}; $0 {LINE}")));
        let mode = |name| fs::metadata(sandbox.path("q").join(name)).unwrap().mode() & 0o777;
        assert_eq!(names.map(mode), expected, "{before}");
    }
}

#[test]
fn pythons_json_is_kept() {
    let sandbox = usual();
    let values = "[0.0,Infinity,-Infinity,NaN,0.1,1000000000000000019884624838656,\"é\"]";
    let config = format!(r#"{{"model_type":"llama","limit":{values},"quantization_config":null}}"#);
    fs::write(sandbox.path("m/config.json"), config).unwrap();
    sandbox.succeeds(LINE);
    let text = String::from_utf8(sandbox.read("q/config.json")).unwrap().replace([' ', '\n'], "");
    assert!(text.contains(values) && text.matches("quantization_config").count() == 1, "{text}");
}

#[test]
fn a_stale_entry_leaves_the_index() {
    let sandbox = usual();
    let index = r#"{"weight_map": {"gone.weight": "0.safetensors"}}"#;
    fs::write(sandbox.path("m/model.safetensors.index.json"), index).unwrap();
    sandbox.succeeds(LINE);
    let places = json_in(&sandbox, "q/model.safetensors.index.json")["weight_map"].clone();
    let names: Vec<_> = places.as_object().unwrap().keys().cloned().collect();
    assert_eq!(names, ["weight", "weight_scale"].map(|it| format!("{UP}.{it}")));
}

#[test]
fn a_fifo_is_never_opened_and_a_huge_file_never_read() {
    let run = |script: &str| format!("{script}; timeout 20 $0 {LINE}");
    let sandbox = usual();
    let err = Printed::by(sandbox.shell(&run("mkfifo m/vocab.txt m/tokenizer_config.json"))).err;
    assert!(err.contains("vocab.txt is not copied"), "{err}");
    for (script, cause) in [
        ("rm m/config.json; mkfifo m/config.json", "config.json: it is not a regular file"),
        ("mkfifo m/model.safetensors", "model.safetensors: there is no such regular file"),
        ("rm m/config.json; truncate -s 600M m/config.json", "config.json: it has 600.00 MiB"),
    ] {
        let sandbox = usual();
        sandbox.refuses(sandbox.shell(&run(script)), cause);
    }
}

#[test]
fn a_reader_that_leaves_costs_nothing() {
    let sandbox = usual();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(sandbox.command(LINE).stdout(writer).output().unwrap().status.success());
    assert!(json_in(&sandbox, "q/config.json")["quantization_config"].is_object());
}

/// With the folder `m`, whose one layer is a sparse file of `rows` times 16 KiB.
fn large(rows: usize) -> Sandbox {
    let sandbox = usual();
    let (header, data) = f32_header(&[(&format!("{UP}.weight"), &[rows, 4096])]);
    let mut file = File::create(sandbox.path("m/model.safetensors")).unwrap();
    file.write_all(&header).unwrap();
    file.set_len((header.len() + data) as u64).unwrap();
    sandbox
}

#[test]
fn a_layer_may_be_larger_than_memory() {
    let sandbox = large(1 << 14);
    let mut command =
        sandbox.shell("ulimit -d 65536 && exec $0 quantize m -o q --scheme fp8-block");
    command.env("RAYON_NUM_THREADS", "2");
    assert!(Printed::by(command).out.contains("256.00 MiB became 64.02 MiB"));
}

/// A run that is writing `q`, and would take minutes. It is killed if a test fails.
struct Running(Child);

impl Running {
    fn start(sandbox: &Sandbox) -> Self {
        let mut child = sandbox.command(LINE).stderr(Stdio::null()).spawn().unwrap();
        while !sandbox.path("q").exists() || names(sandbox, "q").is_empty() {
            assert!(child.try_wait().unwrap().is_none());
        }
        Self(child)
    }

    fn stop(mut self, signal: libc::c_int) {
        // SAFETY: the call takes no pointer, and the child has not been reaped.
        assert_eq!(unsafe { libc::kill(self.0.id().cast_signed(), signal) }, 0);
        assert_eq!(self.0.wait().unwrap().signal(), Some(signal));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

#[test]
fn a_signal_leaves_no_folder() {
    let sandbox = large(1 << 22);
    let before = names(&sandbox, ".");
    Running::start(&sandbox).stop(libc::SIGTERM);
    assert_eq!(names(&sandbox, "."), before);
}

#[test]
fn a_second_run_fails_until_the_first_is_killed() {
    for is_made in [false, true] {
        let sandbox = large(1 << 22);
        if is_made {
            fs::create_dir(sandbox.path("q")).unwrap();
        }
        let first = Running::start(&sandbox);
        sandbox.fails(LINE, "cannot write q: another run is writing it");
        first.stop(libc::SIGKILL);
        fs::remove_file(sandbox.path("m/model.safetensors")).unwrap();
        sandbox.succeeds(LINE);
        assert_eq!(names(&sandbox, "q")[0], "0.safetensors");
    }
}
