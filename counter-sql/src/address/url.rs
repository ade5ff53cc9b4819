//! Takes a URL apart.

use counter_core::{
    Error, Result,
    protocol::{Scheme, redact_url},
};
use percent_encoding::percent_decode_str;

use super::{
    parts::Address,
    reader::{Conventions, Reader},
};

pub(crate) fn parse(conventions: &'static Conventions, url: &str) -> Result<Address> {
    let shown = redact_url(url);
    let address = read(conventions, url)
        .map_err(|why| Error::invalid(format!("the database URL {shown} {why}")))?;
    Ok(Address { shown, ..address })
}

/// An error never quotes a value, or a name that could be a piece of a password.
fn read(conventions: &'static Conventions, url: &str) -> Result<Address, String> {
    let rest = Scheme::split(url)
        .ok()
        .and_then(|(_, rest)| rest.strip_prefix("//"));
    let rest = rest.ok_or(MALFORMED)?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let options = Vec::from_iter(url::form_urlencoded::parse(query.as_bytes()));
    if [hosts, database]
        .iter()
        .any(|part| part.contains(['=', '@', '#']))
        || options.iter().any(|(name, _)| name.contains(['@', '/']))
    {
        return Err(MALFORMED.into());
    }
    let mut reader = Reader::new(conventions);
    for (name, text) in [("user", user), ("password", password), ("dbname", database)] {
        if !text.is_empty() {
            reader.read(name, &decode(text)?)?;
        }
    }
    for host in hosts.split(',').filter(|host| !host.is_empty()) {
        let (name, port) = split_port(host)?;
        reader.hosts.push((decode(name)?, port));
    }
    let mut follows_password = false;
    for (name, value) in options.iter().filter(|(name, _)| !name.is_empty()) {
        // After `user:?` or `password=`, what looks like an option may be the rest of a password.
        let is_torn = follows_password || (login.is_empty() && query.contains('@'));
        follows_password |= name == "password";
        (reader.read(name, value)).map_err(|why| if is_torn { MALFORMED.into() } else { why })?;
    }
    let has_option = |name: &str| options.iter().any(|(it, _)| it == name);
    (conventions.fill_in)(&mut reader, url, &has_option)?;
    reader.finish()
}

const MALFORMED: &str = "is malformed: write it as scheme://user:password@host:port/database?option=value, \
     and percent-encode any / ? # & or @ in the password";

fn decode(text: &str) -> Result<String, &'static str> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| MALFORMED)
}

fn split_port(host: &str) -> Result<(&str, Option<u16>), &'static str> {
    let (name, port) = match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        Some((name, "")) => (name, None),
        Some((name, port)) => (name, Some(port.parse().map_err(|_| MALFORMED)?)),
        None => (host, None),
    };
    Ok((name.trim_matches(['[', ']']), port))
}
