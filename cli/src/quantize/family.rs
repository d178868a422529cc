//! What transformers is known to load, from the table that python/tests/sweep.py fills.

use anyhow::{Context, Result, bail, ensure};

use super::model::Model;
use super::names::Pattern;
use super::scheme::Scheme;
use super::stacks::Stacks;

pub const TABLE: &str = include_str!("families.txt");

/// Where a configuration holds a model that may be of any family.
const PARTS: [&str; 3] = ["text_config", "encoder", "decoder"];

/// What a family's loader needs of one scheme.
pub struct Family {
    pub name: String,
    /// Patterns of the layers that are left, both by the checkpoint's names and by the loader's.
    pub left: Vec<String>,
    /// Patterns of the layers that the loader cannot be told to leave.
    pub fixed: Vec<String>,
    pub stacks: Stacks,
}

impl Family {
    /// Fails unless `table` has the model's family, and those of its parts, with `scheme`.
    pub fn find(table: &str, model: &Model, scheme: Scheme) -> Result<Self> {
        let config = &model.config;
        let name: String =
            config.get("model_type").context("the model's config.json has no model_type")?;
        let rows = table.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let rows: Vec<_> = rows.filter(|row| row.len() > 1 && row[0] != "#").collect();
        let mut words = notes(&rows, &name, scheme)?.to_vec();
        let mut stacks = stacks_in(&words);
        // A family that may nest any other was tried with one of them.
        let tried: Vec<_> = values(&words, "part").collect();
        let parts = PARTS.iter().filter_map(|key| config.part(key).get::<String>("model_type"));
        for part in parts.filter(|part| !tried.is_empty() && !tried.contains(&&**part)) {
            let own = notes(&rows, &part, scheme)?;
            words.extend(own);
            stacks = stacks_in(own);
        }
        let classes: Vec<String> = config.get("architectures").unwrap_or_default();
        for pattern in values(&words, "not").map(Pattern::new) {
            let mut names = classes.iter().chain(model.entries().map(|entry| &entry.name));
            if let Some(found) = names.find(|it| pattern.matches(it)) {
                bail!("{name} with {found} is not known to load in transformers as {scheme}");
            }
        }
        let patterns = |key| values(&words, key).map(String::from).collect();
        Ok(Self { name, left: patterns("left"), fixed: patterns("fixed"), stacks })
    }
}

fn stacks_in(notes: &[&str]) -> Stacks {
    match values(notes, "stacks").next() {
        Some("split") => Stacks::Split,
        Some("transposed") => Stacks::Transposed,
        Some("blocks") => Stacks::Blocks,
        _ => Stacks::Left,
    }
}

fn values<'a>(notes: &[&'a str], key: &str) -> impl Iterator<Item = &'a str> {
    notes.iter().filter_map(move |note| note.strip_prefix(key)?.strip_prefix(':'))
}

/// The words that follow a family's schemes.
fn notes<'a>(rows: &'a [Vec<&'a str>], name: &str, scheme: Scheme) -> Result<&'a [&'a str]> {
    let own = || rows.iter().filter(|row| row[0] == name);
    if let Some(row) = own().find(|row| row[1].split(',').any(|it| it == scheme.to_string())) {
        return Ok(&row[2..]);
    }
    let others: Vec<_> = own().flat_map(|row| row[1].split(',')).collect();
    let unknown = format!("the family {name} is not known to load in transformers");
    ensure!(!others.is_empty(), "{unknown} when it is quantised");
    bail!("{unknown} as {scheme}: use {}", others.join(" or "))
}
