//! Whole language models on [`ferrotile`]'s kernels, with nothing but the GPU's driver.
//!
//! ```no_run
//! use ferrotile::{Device, DeviceId};
//! use ferrotile_models::{Folder, Message, Model, Prompt, Session, Settings, Tokenizer};
//!
//! let folder = Folder::find("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let model = Model::load(&folder, &Device::open(DeviceId::Auto)?, &|_| ())?;
//! let tokenizer = Tokenizer::open(&folder)?;
//! let tokens = tokenizer.chat(&[Message::new("user", "What is a GPU?")])?;
//! let prompts = [Prompt { tokens, seed: 0 }];
//! let output = Session::new(&model).generate(&prompts, &Settings::of(&folder)?, |_, _| Ok(()))?;
//! println!("{}", tokenizer.decode(&output.replies[0].tokens)?);
//! # Ok::<(), anyhow::Error>(())
//! ```
//!
//! The AMD path has run on an emulator and not yet on AMD hardware.

mod array;
mod batch;
mod cache;
mod config;
mod decoder;
#[doc(hidden)]
pub mod files;
mod session;
mod settings;
mod step;
mod text;
mod weights;

pub use config::Config;
pub use files::Folder;
pub use session::{Finish, Output, Prompt, Reply, Session};
pub use settings::Settings;
pub use text::{Message, TextStream, Tokenizer};
pub use weights::{Model, Progress};
