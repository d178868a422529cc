//! Text, and a conversation, to tokens and back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions};

use crate::Folder;
use crate::files::{Json, cannot_read, read_text};

/// Where a message has a special token's text, this cuts it in two. Unicode keeps these characters for such use.
const CUT: &str = "\u{fdd0}\u{fdd1}";

/// Some hundred times the instructions that a template takes for a long conversation.
const FUEL: u64 = 100_000_000;

/// One turn of a conversation.
#[derive(Clone, Debug)]
pub struct Message {
    role: String,
    content: String,
}

impl Message {
    /// The `role` is "system", "user" or "assistant".
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// A model's tokenizer and its chat template.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    template: Option<String>,
    /// What templates call the special tokens, such as `bos_token`.
    names: BTreeMap<&'static str, String>,
}

impl Tokenizer {
    /// It needs a tokenizer.json.
    pub fn open(folder: &Folder) -> Result<Self> {
        Self::find(folder)?.with_context(|| {
            format!("{folder} has no tokenizer.json: save its tokenizer with transformers")
        })
    }

    /// The same, if the model has one.
    pub fn find(folder: &Folder) -> Result<Option<Self>> {
        let Some(path) = folder.file("tokenizer.json")? else { return Ok(None) };
        let inner = read_text(&path)
            .and_then(|text| tokenizers::from_str(&text).map_err(|error| anyhow!(error)));
        let json = |name| anyhow::Ok(folder.json(name)?.unwrap_or_default());
        let config = json("special_tokens_map.json")?.merged(json("tokenizer_config.json")?);
        let template = match folder.file("chat_template.jinja")? {
            Some(path) => Some(read_text(&path).with_context(|| cannot_read(&path))?),
            None if config.has("chat_template") => template(&config),
            None => template(&json("chat_template.json")?),
        };
        let token =
            |name| Some((name, config.get(name).or_else(|| config.part(name).get("content"))?));
        let names = ["bos_token", "eos_token", "unk_token", "pad_token"]
            .into_iter()
            .filter_map(token)
            .collect();
        Ok(Some(Self { inner: inner.with_context(|| cannot_read(&path))?, template, names }))
    }

    /// Whether it has a chat template. A base model has none.
    pub fn can_chat(&self) -> bool {
        self.template.is_some()
    }

    /// The tokens of a `text` that is to be continued, after any that starts a text. A special token's text stays text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokens(text, EncodeOptions::default().with_encode_special_tokens(true))
    }

    /// The tokens of a conversation, up to where the assistant's next turn starts. A special token's text in a message
    /// stays text, so no message can end its turn.
    pub fn chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let turn = |it: &Message| {
            Ok(context! { role => it.role.as_str(), content => self.cut(&it.content)? })
        };
        let turns: Vec<_> = messages.iter().map(turn).collect::<Result<_>>()?;
        let text = self.render(turns).context("cannot apply the chat template")?;
        let pieces = text.split(CUT).map(|piece| self.tokens(piece, EncodeOptions::no_specials()));
        Ok(pieces.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The text of these `tokens`, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, &DecodeOptions::default()).map_err(|error| anyhow!(error))
    }

    /// Decodes tokens as they come.
    pub fn stream(&self) -> TextStream {
        TextStream(self.inner.decode_stream(Vec::new(), DecodeOptions::default()))
    }

    fn tokens(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        let encodings =
            self.inner.encode(text, &options.without_padding().without_truncation()).wait();
        Ok(encodings
            .map_err(|error| anyhow!(error))?
            .iter()
            .flat_map(|it| it.ids())
            .copied()
            .collect())
    }

    fn cut(&self, text: &str) -> Result<String> {
        let tokens = BTreeSet::from_iter(self.tokens(text, EncodeOptions::no_specials())?);
        let is_special =
            |&token: &u32| self.inner.decode_tokens(&[token], &DecodeOptions::default()).is_empty();
        let specials =
            tokens.into_iter().filter(is_special).filter_map(|it| self.inner.id_to_token(it));
        Ok(specials.fold(text.into(), |text: String, special| {
            let (first, rest) = special.split_at(special.ceil_char_boundary(1));
            text.replace(&special, &[first, CUT, rest].concat())
        }))
    }

    /// As transformers does.
    fn render(&self, messages: Vec<Value>) -> Result<String> {
        let mut source = self.template.clone().context("the model has none")?;
        // These tags only mark text for training.
        for end in [" %}", " -%}"] {
            source = source.replace(&format!(" endgeneration{end}"), &format!(" endif{end}"));
            source = source.replace(&format!(" generation{end}"), &format!(" if true{end}"));
        }
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(FUEL));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        // As in Jinja, where none is not.
        jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        jinja.add_function("raise_exception", |text: String| -> Result<Value, _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, text))
        });
        jinja.add_function("strftime_now", |form: String| {
            jiff::fmt::strtime::format(form, &jiff::Zoned::now()).map_err(|error| {
                minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string())
            })
        });
        self.names.iter().for_each(|(&name, token)| jinja.add_global(name, token.as_str()));
        let none = Value::from(());
        Ok(jinja.render_str(&source, context! { messages, add_generation_prompt => true, tools => none.clone(), documents => none })?)
    }
}

/// It is a text, or a list of named ones.
fn template(json: &Json) -> Option<String> {
    json.get("chat_template").or_else(|| {
        let named: Vec<BTreeMap<String, String>> = json.get("chat_template")?;
        named
            .into_iter()
            .find(|it| it.get("name").is_some_and(|name| name == "default"))?
            .remove("template")
    })
}

/// The text of a reply, a token at a time.
pub struct TextStream(DecodeStream);

impl TextStream {
    /// What this `token` adds. It is empty while a character is incomplete.
    pub fn next(&mut self, token: u32) -> Result<String> {
        Ok(self.0.step(&[token]).map_err(|error| anyhow!(error))?.unwrap_or_default())
    }
}
