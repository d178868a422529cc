//! Downloads from Hugging Face, into the cache that its own library keeps.

use std::env;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::CONFIG;

/// One commit of a model, so that no two files are of different ones.
pub(super) struct Hub {
    name: String,
    commit: String,
    /// The model's part of the cache.
    root: PathBuf,
    token: Option<String>,
    agent: Agent,
}

/// Whether it can stand in a URL and in a path as it is.
fn is_word(word: &str) -> bool {
    word.starts_with(|it: char| it.is_ascii_alphanumeric())
        && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
}

/// The model that `path` names, unless it is meant as a path: a mistyped one goes to no server.
pub(super) fn name_of(path: &Path) -> Option<&str> {
    let (owner, model) = path.to_str()?.split_once('/')?;
    (is_word(owner) && is_word(model) && !Path::new(owner).exists()).then_some(path.to_str()?)
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|it| !it.is_empty())
}

fn is_offline() -> bool {
    setting("HF_HUB_OFFLINE")
        .is_some_and(|it| matches!(&*it.to_lowercase(), "1" | "on" | "yes" | "true"))
}

impl Hub {
    /// The commit that the cache has, or else the latest.
    pub fn open(name: &str) -> Result<Self> {
        let caches = setting("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")));
        let home =
            setting("HF_HOME").map(PathBuf::from).or(caches.map(|it| it.join("huggingface")));
        let home = home.context("there is no home folder: set HF_HOME")?;
        let cache = setting("HF_HUB_CACHE").map_or(home.join("hub"), PathBuf::from);
        let agent = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_recv_response(Some(Duration::from_secs(300)))
            .http_status_as_error(false);
        let mut hub = Self {
            name: name.into(),
            commit: "main".into(),
            root: cache.join(format!("models--{}", name.replace('/', "--"))),
            token: setting("HF_TOKEN").or_else(|| fs::read_to_string(home.join("token")).ok()),
            agent: agent.build().into(),
        };
        let latest = hub.root.join("refs/main");
        hub.commit = match fs::read_to_string(&latest).ok().filter(|it| is_word(it)) {
            Some(commit) => commit,
            None => {
                let commit = hub
                    .latest()
                    .with_context(|| format!("{name} is no folder, and cannot be downloaded"))?;
                create(&latest)?;
                fs::write(&latest, &commit).map(|()| commit)?
            }
        };
        Ok(hub)
    }

    /// Where its files go.
    pub fn folder(&self) -> PathBuf {
        self.root.join("snapshots").join(&self.commit)
    }

    /// Downloads a `file`, or says that there is none. Offline, the cache is all that there is.
    pub fn fetch(&self, file: &str) -> Result<bool> {
        let mark = self.root.join(".no_exist").join(&self.commit).join(file);
        if mark.exists() || is_offline() {
            return Ok(false);
        }
        let is_found = self
            .download(file)
            .with_context(|| format!("cannot download {file} of {}", self.name))?;
        if !is_found {
            // A cache that cannot be written only costs a question each time.
            let _ = create(&mark);
        }
        Ok(is_found)
    }

    fn latest(&self) -> Result<String> {
        ensure!(!is_offline(), "HF_HUB_OFFLINE is set");
        let response =
            self.ask(Method::HEAD, CONFIG, 0)?.context("Hugging Face has no such model")?;
        let commit = response.headers().get("x-repo-commit").and_then(|it| it.to_str().ok());
        Ok(commit.filter(|it| is_word(it)).context("the server names no commit")?.into())
    }

    /// It goes on where an earlier one stopped, and waits for one that is running.
    fn download(&self, name: &str) -> Result<bool> {
        let (path, partial) = (
            self.folder().join(name),
            self.root.join(format!("blobs/{}-{name}.incomplete", self.commit)),
        );
        // The last byte comes again, since a range cannot be empty.
        let held = partial.metadata().map_or(0, |it| it.len().saturating_sub(1));
        let Some(body) = self.ask(Method::GET, name, held)? else { return Ok(false) };
        let (mut file, start) = (create(&partial)?, if body.status() == 206 { held } else { 0 });
        file.lock()?;
        if path.exists() {
            return Ok(true);
        }
        ensure!(start <= file.metadata()?.len(), "another download has started it anew");
        file.set_len(start)?;
        file.seek(SeekFrom::Start(start))?;
        let style =
            ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes} {eta} {wide_msg}")?;
        let bar = ProgressBar::new(start + body.body().content_length().unwrap_or(0))
            .with_position(start);
        let bar = bar
            .with_style(style)
            .with_message(name.to_owned())
            .with_finish(ProgressFinish::AndClear);
        io::copy(&mut bar.wrap_read(body.into_body().into_reader()), &mut file)?;
        file.sync_all()?;
        fs::create_dir_all(self.folder())?;
        Ok(fs::rename(partial, path).map(|()| true)?)
    }

    /// The answer for a `file` from its `start` on, if there is such a file.
    fn ask(&self, method: Method, file: &str, start: u64) -> Result<Option<Response<Body>>> {
        ensure!(is_word(file), "its name is no plain one");
        let endpoint = setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let url = format!(
            "{}/{}/resolve/{}/{file}",
            endpoint.trim_end_matches('/'),
            self.name,
            self.commit
        );
        let token = self.token.iter().map(|it| ("authorization", format!("Bearer {}", it.trim())));
        let headers = token.chain((start > 0).then(|| ("range", format!("bytes={start}-"))));
        let request = headers
            .fold(Request::builder().method(method).uri(url), |all, (key, it)| all.header(key, it));
        let response = self.agent.run(request.body(())?)?;
        match response.status().as_u16() {
            200 | 206 => Ok(Some(response)),
            404 => Ok(None),
            401 | 403 => bail!(
                "Hugging Face refuses it: check the name, or accept the model's licence and set HF_TOKEN"
            ),
            _ => bail!("the server answers {}", response.status()),
        }
    }
}

/// Opens a file to be written, and makes it and its folders if it must.
fn create(path: &Path) -> Result<File> {
    let open = || File::options().write(true).create(true).truncate(false).open(path);
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| open()).with_context(|| format!("cannot write {}", path.display()))
}
