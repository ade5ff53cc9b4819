//! The common and combined formats of web servers' logs.

use anyhow::{Context, Result};

/// The last two are only in the combined format.
pub const FIELDS: [&str; 11] = [
    "ip", "user", "time", "request", "method", "url", "path", "status", "bytes", "referer", "agent",
];
pub const COMMON_FIELDS: usize = 9;

/// A line's fields as they are written, with their escapes.
pub struct Hit<'a> {
    ip: &'a str,
    user: &'a str,
    time: &'a str,
    request: &'a str,
    status: &'a str,
    bytes: &'a str,
    referer: &'a str,
    agent: &'a str,
}

impl<'a> Hit<'a> {
    /// Whatever follows the format's last field is passed over, as many servers add their own.
    pub fn parse(line: &'a str, is_combined: bool) -> Option<Self> {
        // The user is a client's own text and may hold a bracket, but its quotes are escaped.
        let (start, rest) = line.split_once("] \"")?;
        let (start, time) = start.rsplit_once(" [")?;
        let (ip, start) = start.split_once(' ')?;
        let (_identity, user) = start.split_once(' ')?;
        let (request, rest) = up_to_quote(rest)?;
        let (status, rest) = rest.strip_prefix(' ')?.split_once(' ')?;
        let (bytes, rest) = rest.split_once(' ').unwrap_or((rest, ""));
        let (mut referer, mut agent) = ("", "");
        if is_combined {
            let after;
            (referer, after) = up_to_quote(rest.strip_prefix('"')?)?;
            (agent, _) = up_to_quote(after.strip_prefix(" \"")?)?;
        }
        let is_number = |text: &str| text == "-" || text.parse::<u64>().is_ok();
        (is_number(status) && is_number(bytes)).then_some(Self {
            ip,
            user,
            time,
            request,
            status,
            bytes,
            referer,
            agent,
        })
    }

    pub fn field(&self, name: &str) -> Result<&'a str> {
        Ok(match name {
            "ip" => self.ip,
            "user" => self.user,
            "time" => self.time,
            "request" => self.request,
            "method" => self.method_and_url()?.0,
            "url" => self.method_and_url()?.1,
            "path" => {
                let url = self.method_and_url()?.1;
                url.split_once('?').map_or(url, |(path, _)| path)
            }
            "status" => self.status,
            "bytes" if self.bytes == "-" => "0",
            "bytes" => self.bytes,
            "referer" => self.referer,
            "agent" => self.agent,
            _ => anyhow::bail!("a web log has no field {name:?}"),
        })
    }

    fn method_and_url(&self) -> Result<(&'a str, &'a str)> {
        let request = self.request;
        let start = request.rsplit_once(" HTTP/").map_or(request, |it| it.0);
        let is_method = |word: &str| {
            word.bytes()
                .all(|it| it.is_ascii_alphabetic() || it == b'-')
        };
        (start.split_once(' '))
            .filter(|(method, _)| is_method(method))
            .context("its request is not a method and a URL")
    }
}

/// The text before and after the first quote that has no backslash.
fn up_to_quote(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    let end = text.bytes().position(|byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    })?;
    Some((&text[..end], &text[end + 1..]))
}
