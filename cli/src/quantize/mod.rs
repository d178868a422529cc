//! The `quantize` command, which rewrites a model's folder with its linear layers quantised.

mod layers;
mod model;
mod scheme;
mod shard;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use serde_json::json;
use serde_json::value::to_raw_value;

use self::layers::Layers;
use self::model::{CONFIG, INDEX, Model};
use self::scheme::Scheme;
use self::shard::Shard;
use crate::console;
use crate::header::Entry;
use crate::output::cannot_write;
use crate::temporary::Temporary;

#[derive(clap::Args)]
pub struct Args {
    /// A folder with config.json and safetensors weights, as transformers saves or caches it
    #[arg(value_name = "MODEL_DIR")]
    model: PathBuf,
    /// The folder to write, which must be new or empty
    #[arg(short, long, value_name = "OUT_DIR")]
    output: PathBuf,
    /// How the weights are stored
    #[arg(long, value_enum, ignore_case = true)]
    scheme: Scheme,
    /// Also leave alone the layers that have these whole parts in their names, such as down_proj or
    /// 'layers.0.*'
    #[arg(long, value_name = "PATTERN")]
    skip: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let model = Model::open(&args.model)?;
    let layers = Layers::choose(&model, args.scheme, &args.skip)?;
    let folder = Temporary::folder(&args.output).with_context(|| cannot_write(&args.output))?;

    let size = model.entries().map(Entry::bytes).sum();
    let progress = console::progress(size)?;
    let (mut report, mut places, mut new_size) = (Vec::new(), BTreeMap::new(), 0);
    for (name, header) in &model.shards {
        progress.set_message(name.clone());
        let shard = Shard::lay_out(header, &layers, args.scheme)?;
        report.extend(shard.write(&args.model.join(name), &folder.path().join(name), &progress)?);
        places.extend(shard.targets().iter().map(|entry| (entry.name.clone(), name)));
        new_size += shard.targets().iter().map(Entry::bytes).sum::<u64>();
    }
    drop(progress);

    let mut config = model.config.clone();
    config.insert("quantization_config".into(), to_raw_value(&args.scheme.config(&layers.left))?);
    save(&folder.path().join(CONFIG), &config)?;
    if model.has_index {
        let index = json!({ "metadata": { "total_size": new_size }, "weight_map": places });
        save(&folder.path().join(INDEX), &index)?;
    }
    model.copy_other_files(folder.path())?;

    print_table(&mut report)?;
    console::print(format_args!(
        "quantised {} layers to {}: {} became {}",
        report.len(),
        args.scheme,
        HumanBytes(size),
        HumanBytes(new_size)
    ))?;
    folder.persist().with_context(|| cannot_write(&args.output))
}

fn save(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    fs::write(path, serde_json::to_string_pretty(value)? + "\n").with_context(|| cannot_write(path))
}

fn print_table(layers: &mut [(&Entry, f64)]) -> Result<()> {
    // Layer 2 comes before layer 10.
    layers.sort_by_cached_key(|(entry, _)| {
        entry.name.split('.').map(|part| (part.parse::<u64>().ok(), part)).collect::<Vec<_>>()
    });
    let width = layers.iter().map(|(entry, _)| entry.name.len()).max().unwrap_or(0);
    console::print(format_args!("{:width$} {:>15} {:>15}", "layer", "shape", "relative error"))?;
    layers.iter().try_for_each(|(entry, error)| {
        let shape = format!("{} x {}", entry.shape[0], entry.shape[1]);
        console::print(format_args!("{:width$} {shape:>15} {error:15.4}", entry.name))
    })
}
