//! Downloads, from a server that stands in for Hugging Face.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use crate::generate::{RUN, model};
use crate::{Printed, Sandbox};

const COMMIT: &str = "0123abcd";

/// Serves the folder `m` as `our/model`, but ends its first weights early. Gives its address, and each request's head.
fn serve(sandbox: &Sandbox) -> (String, Receiver<String>) {
    let (listener, folder, (heads, asked)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), sandbox.path("m"), mpsc::channel());
    let (address, mut has_failed) = (format!("http://{}", listener.local_addr().unwrap()), false);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|it| !it.is_empty()),
            );
            let path = head[0].split(' ').nth(1).unwrap();
            let start = head.iter().find_map(|it| {
                it.strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok()
            });
            let file = path
                .starts_with("/our/model/")
                .then(|| fs::read(folder.join(path.rsplit('/').next()?)).ok())
                .flatten();
            let status = match (&file, start) {
                _ if path.starts_with("/our/gated/") => 401,
                (None, _) => 404,
                (_, None) => 200,
                (_, Some(_)) => 206,
            };
            let mut body = file.unwrap_or_default().split_off(start.unwrap_or(0));
            let answer = format!(
                "HTTP/1.1 {status} \r\nx-repo-commit: {COMMIT}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                body.len()
            );
            if head[0].starts_with("HEAD") {
                body.clear();
            } else if path.ends_with(".safetensors") && !std::mem::replace(&mut has_failed, true) {
                body.truncate(1000);
            }
            heads.send(head.join("\n")).unwrap();
            stream.write_all(&[answer.as_bytes(), &body].concat()).unwrap();
        }
    });
    (address, asked)
}

#[test]
fn a_model_is_downloaded_once_and_a_broken_download_goes_on() {
    let sandbox = model();
    let (address, asked) = serve(&sandbox);
    let named = |name: &str| -> Command {
        let mut command = sandbox.command(&RUN.replace(" m ", &format!(" {name} --prompt a ")));
        command
            .env_clear()
            .env("HF_HOME", sandbox.path("m/home"))
            .env("HF_ENDPOINT", &address)
            .env("HF_TOKEN", "ours");
        command
    };
    sandbox.refuses(named("our/model"), "cannot download model.safetensors of our/model");
    let expected = sandbox.succeeds(&format!("{RUN} --prompt a")).json();
    assert_eq!(Printed::by(named("our/model")).json(), expected);
    let heads = Vec::from_iter(asked.try_iter());
    assert!(heads.iter().all(|it| it.contains("authorization: Bearer ours")), "{heads:?}");
    assert!(
        heads[1..].iter().all(|it| it.contains(COMMIT)) && heads.concat().contains("bytes=999-"),
        "{heads:?}"
    );

    assert_eq!(Printed::by(named("our/model")).json(), expected);
    let mut offline = named("our/other");
    offline.env("HF_HUB_OFFLINE", "1");
    sandbox.refuses(offline, "HF_HUB_OFFLINE is set");
    for path in ["m/typo", "our/../model", "our/model?x", "typo"] {
        sandbox.refuses(named(path), "cannot read");
    }
    assert_eq!(asked.try_iter().count(), 0);
    sandbox.refuses(named("our/other"), "has no such model");
    sandbox.refuses(named("our/gated"), "set HF_TOKEN");
}
