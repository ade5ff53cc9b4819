//! The options that only MySQL's URLs have.

use super::{
    reader::{Conventions, Reader},
    values::{Refused, fold, must_be, span, time},
};

pub(crate) const CONVENTIONS: Conventions = Conventions {
    usual_port: 3306,
    local_host: |_| "localhost".to_owned(),
    read_option,
    fill_in: |_, _, _| Ok(()),
    fill_in_tls: |_| {},
};

fn read_option(reader: &mut Reader, name: &str, value: &str) -> Result<bool, Refused> {
    let options = &mut reader.address.mysql;
    match &*fold(name) {
        // The Java and Node drivers count milliseconds, and all others seconds.
        _ if name == "connectTimeout" => reader.address.connect_timeout = time(value, 1)?,
        _ if name == "socketTimeout" => reader.address.limit_calls(time(value, 1)?),
        "collation" => {
            let rules = value
                .split_once('_')
                .filter(|(set, _)| set.starts_with("utf8"));
            let (_, rules) = rules.ok_or_else(|| must_be("a collation of utf8mb4"))?;
            options.collation = Some(format!("utf8mb4_{rules}"));
        }
        "timezone" => {
            // Servers know zones by name only once their tables have been loaded.
            let zone = if matches!(value, "UTC" | "Z") {
                "+00:00"
            } else {
                value
            };
            options.time_zone = Some(zone.replace(' ', "+"));
        }
        // Go's driver, which writes a unit.
        "timeout" => reader.address.connect_timeout = Some(span(value)?),
        "tlssniservername" => options.server_name = Some(value.to_owned()),
        _ => return Ok(false),
    }
    Ok(true)
}
