//! Keeps passwords out of messages that quote a misplaced argument.

use std::{
    cmp::Reverse,
    env,
    path::{Path, PathBuf},
};

const HIDDEN: &str = "(hidden)";

/// For a usage error, where an argument may be any piece of a URL that the shell has split.
pub fn hide_in_usage(message: &str) -> String {
    hide(message, |text| {
        text.contains("://") || may_hold_password(text)
    })
}

/// For any other message, where an id that is a plain URL or a mail address should stay readable.
pub fn hide_in(message: &str) -> String {
    hide(message, |text| {
        may_hold_password(text)
            && (text.contains("://") || may_hold_password(&text.replace('@', "")))
    })
}

fn may_hold_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["@", "password=", "pwd="]
        .iter()
        .any(|sign| text.contains(sign))
}

fn hide(message: &str, is_secret: fn(&str) -> bool) -> String {
    let ours = env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"COUNTER_"));
    let given = env::args_os().skip(1).chain(ours.map(|(_, value)| value));
    let mut secrets = Vec::new();
    for text in given {
        let text = text.to_string_lossy();
        // The parser quotes an option's name and its value apart.
        let halves = text.split_once('=').filter(|_| text.starts_with('-'));
        let pieces = halves.map_or([&*text, ""], <[_; 2]>::from);
        for piece in pieces.into_iter().filter(|piece| is_secret(piece)) {
            secrets.extend([piece.to_owned(), piece.escape_debug().to_string()]);
            // As a path, it loses its repeated slashes.
            secrets.push(PathBuf::from_iter(Path::new(piece)).display().to_string());
        }
    }
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    (secrets.iter()).fold(message.to_owned(), |rest, secret| {
        rest.replace(secret, HIDDEN)
    })
}
