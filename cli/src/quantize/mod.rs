//! The `quantize` command, which rewrites a model's folder with its linear layers quantised.

mod family;
mod files;
mod layers;
mod model;
mod names;
mod scheme;
mod shard;
mod stacks;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ferrotile_models::files::{CONFIG, Entry, INDEX, QUANTIZATION, read_text};
use indicatif::HumanBytes;
use serde_json::json;

use self::family::{Family, TABLE};
use self::files::{Folders, folder_mode};
use self::layers::Layers;
use self::model::Model;
use self::names::Ignored;
use self::scheme::Scheme;
use self::shard::Shard;
use crate::console;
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
    /// The table of families to use, by which the sweep tries a row before it keeps it
    #[arg(long, hide = true)]
    families: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let model = Model::open(&args.model)?;
    let table = args.families.as_deref().map(read_text).transpose()?;
    let family = Family::find(table.as_deref().unwrap_or(TABLE), &model, args.scheme)?;
    args.scheme.require_type(&model.float())?;
    let layers = Layers::choose(&model, &family, args.scheme, &args.skip)?;
    let folder = Temporary::folder(&args.output, folder_mode(&args.model)?)
        .with_context(|| cannot_write(&args.output))?;
    let folders = Folders { from: &args.model, to: folder.path() };

    let size = model.entries().map(Entry::bytes).sum();
    let progress = console::progress(size)?;
    let (mut report, mut places, mut new_size) = (Vec::new(), BTreeMap::new(), 0);
    for (name, header) in &model.shards {
        progress.set_message(name.clone());
        let shard = Shard::lay_out(header, &layers)?;
        report.extend(shard.write(&folders, name, &progress)?);
        places.extend(shard.targets().iter().map(|entry| (entry.name.clone(), name)));
        new_size += shard.targets().iter().map(Entry::bytes).sum::<u64>();
    }
    drop(progress);

    let save = |name: &str, text: String| {
        let saved = folders.create(name)?.write_all((text + "\n").as_bytes());
        saved.with_context(|| cannot_write(&args.output.join(name)))
    };
    let Ignored { names, expressions } = &layers.ignored;
    let [names, expressions] =
        [names, expressions].map(|it| Vec::from_iter(it.iter().map(|it| &**it)));
    let described = serde_json::from_str(&layers.layout.config(&names, &expressions)?)?;
    save(CONFIG, model.config.with(QUANTIZATION, &described))?;
    if model.has_index {
        let index = json!({ "metadata": { "total_size": new_size }, "weight_map": places });
        save(INDEX, format!("{index:#}"))?;
    }
    folders.copy_others(&model)?;
    folder.persist().with_context(|| cannot_write(&args.output))?;

    let printed = print_table(&mut report).and_then(|()| {
        console::print(format_args!(
            "quantised {} layers to {}: {} became {}",
            report.len(),
            args.scheme,
            HumanBytes(size),
            HumanBytes(new_size)
        ))
    });
    match printed {
        // A reader such as `head` has all that it wants.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => {
            Ok(())
        }
        _ => printed.with_context(|| format!("{} is complete", args.output.display())),
    }
}

fn print_table(layers: &mut [(Entry, f64)]) -> Result<()> {
    // Layer 2 comes before layer 10.
    layers.sort_by_cached_key(|(entry, _)| {
        Vec::from_iter(entry.name.split('.').map(|it| (it.parse::<u64>().ok(), it.to_owned())))
    });
    let width = layers.iter().map(|(entry, _)| entry.name.len()).max().unwrap_or(0);
    console::print(format_args!("{:width$} {:>15} {:>15}", "layer", "shape", "relative error"))?;
    layers.iter().try_for_each(|(entry, error)| {
        let shape = Vec::from_iter(entry.shape.iter().map(usize::to_string)).join(" x ");
        console::print(format_args!("{:width$} {shape:>15} {error:15.4}", entry.name))
    })
}
