//! Answers a question, as it is written: `cargo run --release -p ferrotile-models --example ask -- MODEL QUESTION`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use ferrotile::{Device, DeviceId};
use ferrotile_models::{Folder, Message, Model, Prompt, Session, Settings, Tokenizer};

fn main() -> Result<()> {
    let [_, name, question] = &Vec::from_iter(std::env::args())[..] else {
        bail!("give a model's folder or its name on Hugging Face, and a question")
    };
    let folder = Folder::find(name)?;
    let tokenizer = Tokenizer::open(&folder)?;
    let model = Model::load(&folder, &Device::open(DeviceId::Auto)?, &|_| ())?;

    let prompts = [Prompt { tokens: tokenizer.chat(&[Message::new("user", question)])?, seed: 0 }];
    let mut text = tokenizer.stream();
    Session::new(&model).generate(&prompts, &Settings::of(&folder)?, |_, token| {
        print!("{}", text.next(token)?);
        Ok(io::stdout().flush()?)
    })?;
    println!();
    Ok(())
}
