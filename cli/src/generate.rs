//! The `generate` command.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ferrotile::Sampling;
use ferrotile_models::{
    Config, Finish, Folder, Message, Model, Output, Prompt, Session, Settings, Tokenizer,
};
use serde_json::json;

use crate::{console, device};

#[derive(clap::Args)]
pub struct Args {
    /// A model's folder, or its name on Hugging Face
    model: PathBuf,
    /// What to answer, or for a model with no chat template what to continue. Without it, each line of standard input is
    /// a turn of a chat
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Continue these tokens, separated by commas. They need no tokenizer
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with_all = ["prompt", "system"])]
    tokens: Vec<u32>,
    /// A system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt, with no chat template
    #[arg(long, requires = "prompt", conflicts_with = "system")]
    raw: bool,
    /// The most new tokens [default: the model's setting, or else until it stops]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// 0 takes the likeliest token. This and the next four default to the model's settings
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Draw only from so many of the likeliest tokens, or with 0 from all
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw only from the fewest that have this share of the probability
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Draw only from those that have this share of the likeliest one's
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Above 1, makes the tokens so far less likely
    #[arg(long, value_name = "R")]
    repetition_penalty: Option<f32>,
    /// Take none of the model's generation settings but its stop tokens
    #[arg(long)]
    plain: bool,
    /// The same seed gives the same draws [default: a random one]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    #[command(flatten)]
    device: device::Choice,
    /// Print each reply as one JSON object, with its tokens, logprobs and text
    #[arg(long)]
    json: bool,
}

impl Args {
    fn settings(&self, folder: &Folder) -> Result<Settings> {
        let own = match self.plain {
            true => Settings::plain(folder)?,
            false => {
                Settings::of(folder).context("--plain would leave out the model's settings")?
            }
        };
        let sampling = Sampling {
            repetition_penalty: self.repetition_penalty.unwrap_or(own.sampling.repetition_penalty),
            temperature: self.temperature.unwrap_or(own.sampling.temperature),
            top_k: self.top_k.unwrap_or(own.sampling.top_k),
            top_p: self.top_p.unwrap_or(own.sampling.top_p),
            min_p: self.min_p.unwrap_or(own.sampling.min_p),
        };
        sampling.check()?;
        Ok(Settings { sampling, max_tokens: self.max_tokens.unwrap_or(own.max_tokens), ..own })
    }
}

pub fn run(args: &Args) -> Result<()> {
    // All that can be refused is, before the weights are fetched.
    let folder = Folder::find(&args.model)?;
    Config::of(&folder)?;
    let settings = args.settings(&folder)?;
    let mut messages = Vec::from_iter(args.system.iter().map(|text| Message::new("system", text)));
    let (tokenizer, prompt) = if args.tokens.is_empty() {
        let tokenizer = Tokenizer::open(&folder)?;
        ensure!(
            tokenizer.can_chat() || args.prompt.is_some() && args.system.is_none(),
            "{folder} has no chat template: give a text to continue with --prompt, and no --system"
        );
        let prompt = args.prompt.as_ref().map(|text| match tokenizer.can_chat() && !args.raw {
            true => tokenizer.chat(&[&messages[..], &[Message::new("user", text)]].concat()),
            false => tokenizer.encode(text),
        });
        (Some(tokenizer), prompt.transpose()?)
    } else {
        let tokenizer =
            Tokenizer::find(&folder).inspect_err(|error| console::warn(format_args!("{error:#}")));
        (tokenizer.unwrap_or_default(), Some(args.tokens.clone()))
    };
    let device = args.device.open()?;
    let model = console::loading(|progress| Model::load(&folder, &device, progress))?;

    let seed = args.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32);
    let mut session = Session::new(&model);
    let mut reply = |tokens| {
        answer(&mut session, Prompt { tokens, seed }, &settings, tokenizer.as_ref(), args.json)
    };
    let (None, Some(tokenizer)) = (&prompt, &tokenizer) else {
        return reply(prompt.unwrap_or_default()).map(drop);
    };
    while let Some(line) = read_turn()? {
        messages.push(Message::new("user", &line));
        let text = reply(tokenizer.chat(&messages)?)?;
        messages.push(Message::new("assistant", &text.unwrap_or_default()));
    }
    Ok(())
}

/// The next line that is not blank.
fn read_turn() -> Result<Option<String>> {
    let ask = || console::ask(if io::stdin().is_terminal() { "> " } else { "" });
    ask();
    for line in io::stdin().lines() {
        let line = line.context("cannot read standard input")?;
        match line.trim_start_matches('\u{feff}') {
            text if text.trim().is_empty() => ask(),
            text => return Ok(Some(text.into())),
        }
    }
    Ok(None)
}

/// Prints a reply and its rates, and gives its text.
fn answer(
    session: &mut Session<'_>,
    prompt: Prompt,
    settings: &Settings,
    tokenizer: Option<&Tokenizer>,
    is_json: bool,
) -> Result<Option<String>> {
    let (mut stream, mut comma, seed) = (tokenizer.map(Tokenizer::stream), "", prompt.seed);
    let output = session.generate(&[prompt], settings, |_, token| match &mut stream {
        _ if is_json => Ok(()),
        Some(stream) => console::write(stream.next(token)?),
        None => console::write(format_args!("{}{token}", std::mem::replace(&mut comma, ","))),
    })?;
    let Output { replies, prefilled, prefill, decoding, .. } = output;
    let reply = &replies[0];
    let text = tokenizer.map(|it| it.decode(&reply.tokens)).transpose()?;
    match is_json {
        true => console::print(
            json!({ "tokens": reply.tokens, "logprobs": reply.logprobs, "text": text }),
        )?,
        false => console::print("")?,
    }

    if reply.finish == Finish::Context {
        console::warn("the reply ends because the model's context is full");
    }
    let rate = |tokens: usize, seconds: f64| match tokens {
        0 => String::new(),
        _ => format!(" at {:.0} a second", tokens as f64 / seconds),
    };
    console::note(format_args!(
        "{prefilled} tokens read{}, {} written{}{}",
        rate(prefilled, prefill.as_secs_f64()),
        reply.tokens.len(),
        rate(reply.tokens.len().saturating_sub(1), decoding.as_secs_f64()),
        if settings.sampling.temperature > 0.0 {
            format!(", with seed {seed}")
        } else {
            String::new()
        },
    ));
    Ok(text)
}
