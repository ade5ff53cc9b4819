//! The conventions of PostgreSQL's own client: its variables, its files and its `options`.

use std::{env, path::Path};

use super::{parts::PostgresOptions, reader::Reader};
use crate::tls::{Mode, Roots, TlsSettings};

/// Fills in what the URL leaves out.
pub(super) fn read_environment(reader: &mut Reader) -> Result<(), String> {
    let Reader { address, hosts, .. } = &*reader;
    let (tls, options) = (&address.tls, &address.postgres);
    let has_port = !reader.ports.is_empty() || hosts.iter().any(|(_, port)| port.is_some());
    let has_options = !options.start_up.is_empty() || options.search_path.is_some();
    let defaults = [
        (
            "PGHOST",
            "host",
            hosts.iter().any(|(name, _)| !name.is_empty()),
        ),
        ("PGHOSTADDR", "hostaddr", options.host_address.is_some()),
        ("PGPORT", "port", has_port),
        ("PGUSER", "user", address.user.is_some()),
        ("PGPASSWORD", "password", address.password.is_some()),
        ("PGDATABASE", "dbname", address.database.is_some()),
        (
            "PGAPPNAME",
            "application_name",
            address.application_name.is_some(),
        ),
        ("PGOPTIONS", "options", has_options),
        (
            "PGCONNECT_TIMEOUT",
            "connect_timeout",
            address.connect_timeout.is_some(),
        ),
        ("PGSSLMODE", "sslmode", !reader.modes.is_empty()),
        ("PGSSLROOTCERT", "sslrootcert", tls.roots != Roots::Unnamed),
        ("PGSSLCERT", "sslcert", tls.certificate.is_some()),
        ("PGSSLKEY", "sslkey", tls.key.is_some()),
        ("PGREQUIRESSL", "requiressl", !reader.modes.is_empty()),
        (
            "PGSERVICE",
            "service",
            hosts.iter().any(|(name, _)| !name.is_empty()),
        ),
        ("PGGSSENCMODE", "gssencmode", false),
        ("PGREQUIREAUTH", "require_auth", false),
        ("PGREQUIREPEER", "requirepeer", false),
        ("PGSSLCRL", "sslcrl", false),
        ("PGSSLCRLDIR", "sslcrldir", false),
        ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version", false),
        ("PGSSLNEGOTIATION", "sslnegotiation", options.direct_tls),
        (
            "PGTARGETSESSIONATTRS",
            "target_session_attrs",
            address.needs_writes,
        ),
        (
            "PGCHANNELBINDING",
            "channel_binding",
            options.channel_binding.is_some(),
        ),
    ];
    for (variable, option, is_given) in defaults {
        if let Some(value) = env::var(variable)
            .ok()
            .filter(|it| !is_given && !it.is_empty())
        {
            let read = reader.read(option, &value);
            read.map_err(|why| format!("{why} (it comes from {variable})"))?;
        }
    }
    Ok(())
}

/// Where TLS is required and the user keeps an authority's file in the usual place, it is used.
pub(super) fn read_default_files(tls: &mut TlsSettings) {
    let file = env::home_dir().map(|home| home.join(".postgresql/root.crt"));
    if tls.mode >= Mode::Require
        && tls.roots == Roots::Unnamed
        && let Some(file) = file.filter(|file| file.is_file())
    {
        tls.roots = Roots::File(file.display().to_string());
        tls.mode = tls.mode.max(Mode::VerifyCa);
    }
}

/// The folder of a local server's socket, or else `localhost`.
pub(super) fn local_host(port: u16) -> String {
    let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    let folder = ["/var/run/postgresql", "/private/tmp", "/tmp"]
        .into_iter()
        .find(has_socket);
    folder.unwrap_or("localhost").to_owned()
}

/// Reads a value of `options`: words that spaces part, in which a backslash escapes.
pub(super) fn read_start_up(options: &mut PostgresOptions, text: &str) {
    let (mut words, mut characters) = (vec![String::new()], text.chars());
    while let Some(character) = characters.next() {
        let last = words.len() - 1;
        match character {
            '\\' => words[last].extend(characters.next()),
            _ if character.is_whitespace() => words.push(String::new()),
            _ => words[last].push(character),
        }
    }
    let mut words = words.into_iter().filter(|word| !word.is_empty());
    while let Some(word) = words.next() {
        let setting = match word.strip_prefix("-c").or(word.strip_prefix("--")) {
            Some("") => words.next(),
            attached => attached.map(str::to_owned),
        };
        match setting.as_deref().and_then(|it| it.split_once('=')) {
            Some((name, value)) => set_at_start_up(options, &name.replace('-', "_"), value),
            None => options.start_up.push(escape(&setting.unwrap_or(word))),
        }
    }
}

/// We resolve `search_path` ourselves, since a pooler would refuse it or drop it.
pub(super) fn set_at_start_up(options: &mut PostgresOptions, name: &str, value: &str) {
    match &*name.to_lowercase() {
        "search_path" => options.search_path = Some(split_search_path(value)),
        name => options.start_up.push(escape(&format!("--{name}={value}"))),
    }
}

fn escape(word: &str) -> String {
    word.replace('\\', "\\\\").replace(' ', "\\ ")
}

/// The names in a list such as `"$user", public`. Those without quotes fold to lower case.
pub(crate) fn split_search_path(list: &str) -> Vec<String> {
    let (mut names, mut is_quoted) = (vec![String::new()], false);
    let mut characters = list.chars().peekable();
    while let Some(character) = characters.next() {
        let last = names.len() - 1;
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => names[last].push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => names[last].push(character),
            ',' => names.push(String::new()),
            _ if character.is_whitespace() => {}
            _ => names[last].push(character.to_ascii_lowercase()),
        }
    }
    names.retain(|name| !name.is_empty());
    names
}
