//! The options that only PostgreSQL's URLs have.

use super::{
    libpq::{self, split_search_path},
    reader::{Conventions, Reader},
    values::{Refused, flag, fold, must_be, number, one_of, span, time},
};
use crate::tls::Mode;

pub(crate) const CONVENTIONS: Conventions = Conventions {
    usual_port: 5432,
    local_host: libpq::local_host,
    read_option,
    fill_in,
    fill_in_tls: libpq::read_default_files,
};

fn fill_in(
    reader: &mut Reader,
    url: &str,
    has_option: &dyn Fn(&str) -> bool,
) -> Result<(), String> {
    // PostgreSQL's Java driver verifies the server unless `sslmode` says otherwise.
    let is_java = url.starts_with("jdbc:") && has_option("ssl") && !has_option("sslmode");
    if is_java && reader.modes.contains(&Mode::Require) {
        reader.modes.insert(Mode::VerifyFull);
    }
    libpq::read_environment(reader)?;
    let options = &reader.address.postgres;
    if options.channel_binding == Some(true) || options.direct_tls {
        reader.modes.insert(Mode::Require);
    }
    // The store sets the server's timer itself, so the URL's becomes the deadline of a call.
    for setting in options.start_up.clone() {
        if let Some(value) = setting.strip_prefix("--statement_timeout=") {
            let limit = time(value, 1).or_else(|_| span(value).map(Some));
            reader
                .address
                .limit_calls(limit.map_err(|why| format!("has a statement_timeout {why}"))?);
        }
    }
    Ok(())
}

fn read_option(reader: &mut Reader, name: &str, value: &str) -> Result<bool, Refused> {
    let options = &mut reader.address.postgres;
    let setting = name
        .strip_prefix("options[")
        .and_then(|it| it.strip_suffix(']'));
    if let Some(setting) = setting.or((name == "statement_timeout").then_some(name)) {
        libpq::set_at_start_up(options, setting, value);
        return Ok(true);
    }
    match &*fold(name) {
        "options" => libpq::read_start_up(options, value),
        "currentschema" | "searchpath" => options.search_path = Some(split_search_path(value)),
        "hostaddr" => {
            let address = value.parse().map_err(|_| must_be("one IP address"))?;
            options.host_address = Some(address);
        }
        "channelbinding" => {
            let choice = one_of(value, &["disable", "prefer", "require"])?;
            options.channel_binding = [Some(false), None, Some(true)][choice];
        }
        "sslnegotiation" => options.direct_tls = one_of(value, &["postgres", "direct"])? == 1,
        "gssencmode" => drop(one_of(value, &["disable", "prefer"])?),
        "sslminprotocolversion" => drop(one_of(value, &["TLSv1", "TLSv1.1", "TLSv1.2"])?),
        "sslsni" => drop(one_of(value, &["1"])?),
        "sslcompression" => drop(one_of(value, &["0"])?),
        "keepalives" => options.no_keepalives = !flag(value)?,
        "keepalivesidle" => options.keepalive_idle = time(value, 1000)?,
        "keepalivesinterval" => options.keepalive_interval = time(value, 1000)?,
        "keepalivescount" => options.keepalive_count = Some(number(value)?),
        "pgbouncer" => reader.address.unprepared |= flag(value)?,
        "fallbackapplicationname" => {
            (reader.address.application_name).get_or_insert_with(|| value.to_owned());
        }
        // A standby's answers are stale, so only the primary is ever used.
        "targetsessionattrs" | "targetservertype" => {
            let choice = one_of(value, &["read-write", "primary", "master", "any"])?;
            reader.address.needs_writes = choice == 0;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
