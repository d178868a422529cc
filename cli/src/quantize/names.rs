//! Layers' names, and how to tell a loader of the layers that are left.
//!
//! A loader matches them against its own names for its modules, which may not be the checkpoint's.

use std::collections::BTreeSet;

use wildmatch::WildMatch;

/// Whole parts of a name, such as `down_proj`, `layers.1*.mlp`, or at its end `output.weight`.
pub struct Pattern(WildMatch);

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self(WildMatch::new(&format!("*.{}.*", text.trim_matches('.'))))
    }

    pub fn matches(&self, layer: &str) -> bool {
        self.0.matches(&format!(".{layer}.weight."))
    }
}

/// The module of experts that has this tensor or layer. Loaders keep all its weights together.
pub fn experts_of(name: &str) -> Option<&str> {
    name.find(".experts.").map(|at| &name[..at + ".experts".len()])
}

/// The module that a loader has for a layer.
pub fn module_of(layer: &str) -> &str {
    experts_of(layer).unwrap_or(layer)
}

pub fn is_numbered(name: &str) -> bool {
    name.split('.').any(|part| part.parse::<u64>().is_ok())
}

/// The modules that are not quantised.
pub struct Ignored {
    /// As the checkpoint has them.
    pub names: BTreeSet<String>,
    /// Python's regular expressions, which find them under other names too.
    pub expressions: BTreeSet<String>,
}

impl Ignored {
    /// Lists the modules `left` and all that match `patterns`, and none of those `chosen`.
    pub fn new(left: &BTreeSet<&str>, chosen: &BTreeSet<&str>, patterns: &[String]) -> Self {
        let ending =
            |parts: &str| format!("(.*\\.)?{}", parts.replace('.', "\\.").replace('*', ".*"));
        let within = |parts: &str| ending(parts) + "(\\.|$)";
        let expression = |pattern: &String| match pattern.strip_suffix(".weight") {
            Some(parts) => ending(parts) + "$",
            None => within(pattern),
        };
        let mut expressions: BTreeSet<_> = patterns.iter().map(expression).collect();
        let patterns: Vec<_> = patterns.iter().map(|it| Pattern::new(it)).collect();
        let mut names = BTreeSet::new();
        // Loaders read names as expressions too, and none has a module with other characters.
        let is_plain =
            |name: &str| name.chars().all(|it| it.is_alphanumeric() || "._-".contains(it));
        for &name in left.iter().filter(|name| is_plain(name)) {
            // One loader takes a name for a suffix and a prefix as well.
            let prefix = format!("{name}.");
            if chosen.iter().any(|it| it.ends_with(name) || it.starts_with(&prefix)) {
                expressions.insert(name.replace('.', "\\.") + "$");
            } else {
                names.insert(name.into());
            }
            if !patterns.iter().any(|pattern| pattern.matches(name)) {
                expressions.extend(own_suffix(name, chosen).map(|suffix| {
                    if name.ends_with(".experts") { within(suffix) } else { ending(suffix) + "$" }
                }));
            }
        }
        Self { names, expressions }
    }
}

/// The shortest end of `name` that has all its numbers, and that no name in `others` has.
fn own_suffix<'a>(name: &'a str, others: &BTreeSet<&str>) -> Option<&'a str> {
    let starts = name.rmatch_indices('.').map(|(at, _)| at + 1).chain([0]);
    let mut suffixes = starts.filter(|&at| !is_numbered(&name[..at])).map(|at| &name[at..]);
    suffixes.find(|suffix| {
        let mut rests = others.iter().filter_map(|other| other.strip_suffix(suffix));
        !rests.any(|rest| rest.is_empty() || rest.ends_with('.'))
    })
}
