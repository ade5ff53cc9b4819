//! The options of a URL, in the spellings of the drivers and ORMs that hand URLs out.

use std::{collections::BTreeSet, str::FromStr, time::Duration};

use super::{Address, Host, libpq, split_search_path};
use crate::{
    sql::Family,
    tls::{Mode, Roots},
};

/// Options of other drivers that ask for nothing which we do not do anyway, whatever their value:
/// they govern dates, which we never read, reconnecting, a driver's own speed, or a host's book-keeping.
const WITHOUT_EFFECT: [&str; 20] = [
    "allowmultiqueries",
    "allowpublickeyretrieval",
    "autoreconnect",
    "cacheprepstmts",
    "interpolateparams",
    "loc",
    "multistatements",
    "parsetime",
    "prepstmtcachesize",
    "prepstmtcachesqllimit",
    "reconnect",
    "rewritebatchedstatements",
    "servertimezone",
    "supa",
    "uselegacydatetimecode",
    "uselibpqcompat",
    "useserverprepstmts",
    "useunicode",
    "workaround",
    "zerodatetimebehavior",
];

pub(super) struct Reader {
    family: Family,
    pub(super) address: Address,
    pub(super) hosts: Vec<(String, Option<u16>)>,
    /// From the option `port`: one for all hosts, or one for each.
    pub(super) ports: Vec<u16>,
    /// Every demand about TLS. The strictest holds.
    pub(super) modes: BTreeSet<Mode>,
}

/// Why an option is refused, as the end of a sentence that names it.
type Refused = String;

impl Reader {
    pub(super) fn new(family: Family) -> Self {
        Self {
            family,
            address: Address::default(),
            hosts: Vec::new(),
            ports: Vec::new(),
            modes: BTreeSet::new(),
        }
    }

    pub(super) fn read(&mut self, name: &str, value: &str) -> Result<(), String> {
        let known = self.read_tls_mode(&fold(name), value).and_then(|known| {
            Ok(known
                || self.read_common(name, value)?
                || match self.family {
                    Family::Postgres => self.read_postgres(name, value)?,
                    _ => self.read_mysql(&fold(name), value)?,
                })
        });
        match known {
            Ok(true) => Ok(()),
            Ok(false) => Err(format!(
                "has the option {name:?}, which counter-store cannot honour; remove it"
            )),
            Err(why) => Err(format!("has the option {name:?}, {why}")),
        }
    }

    fn read_tls_mode(&mut self, name: &str, value: &str) -> Result<bool, Refused> {
        use Mode::*;

        let mode = match (name, &*fold(value)) {
            // Go's driver, whose spelling this is, verifies the server.
            ("tls", "true" | "1") | ("sslaccept", "strict") => VerifyFull,
            ("ssl", r#"{"rejectunauthorized":true}"#) => VerifyFull,
            ("ssl", r#"{"rejectunauthorized":false}"#) => Require,
            ("sslaccept", "acceptinvalidcerts") => Require,
            ("sslaccept", _) => return Err(must_be("strict or accept_invalid_certs")),
            ("sslmode" | "ssl" | "tls" | "usessl", word) => match word {
                "disable" | "disabled" | "false" | "0" | "off" => Disable,
                "allow" => Allow,
                "prefer" | "preferred" => Prefer,
                "require" | "required" | "true" | "1" | "on" => Require,
                "noverify" | "skipverify" | "trust" => Require,
                "verifyca" => VerifyCa,
                "verifyfull" | "verifyidentity" => VerifyFull,
                _ => {
                    return Err(must_be(
                        "disable, prefer, require, verify-ca or verify-full",
                    ));
                }
            },
            ("requiressl", _) => return self.demand_if(value, Require),
            ("verifyservercertificate" | "sslverifycert", _) => {
                return self.demand_if(value, VerifyCa);
            }
            ("sslverifyidentity" | "sslverifyservercert", _) => {
                return self.demand_if(value, VerifyFull);
            }
            _ => return Ok(false),
        };
        self.modes.insert(mode);
        Ok(true)
    }

    fn demand_if(&mut self, value: &str, mode: Mode) -> Result<bool, Refused> {
        self.modes.extend(flag(value)?.then_some(mode));
        Ok(true)
    }

    fn read_common(&mut self, name: &str, value: &str) -> Result<bool, Refused> {
        let (address, text) = (&mut self.address, || Some(value.to_owned()));
        match &*fold(name) {
            "user" | "username" => address.user = text(),
            "password" => address.password = text(),
            "dbname" | "database" => address.database = text(),
            "isprimary" => address.is_primary = flag(value)?,
            "schema" => address.schema = text(),
            "sslrootcert" | "sslca" | "serversslcert" => address.tls.roots = Roots::of(value),
            "sslcert" => address.tls.certificate = Some(value.into()),
            "sslkey" => address.tls.key = Some(value.into()),
            "applicationname" | "programname" => address.application_name = text(),
            "host" | "socket" | "socketpath" | "unixsocket" => {
                let port = self.hosts.first().and_then(|(_, port)| *port);
                self.hosts = Vec::from_iter(value.split(',').map(|name| (name.to_owned(), port)));
            }
            "port" => self.ports = value.split(',').map(number).collect::<Result<_, _>>()?,
            // MySQL's Java and Node drivers count milliseconds, and all others seconds.
            _ if name == "connectTimeout" && self.family == Family::Mysql => {
                address.connect_timeout = time(value, 1)?;
            }
            "connecttimeout" => address.connect_timeout = time(value, 1000)?,
            "pooltimeout" | "sockettimeout" => {
                let unit = match (name, self.family) {
                    ("socketTimeout", Family::Mysql) => 1,
                    _ => 1000,
                };
                address.deadline = address.deadline.into_iter().chain(time(value, unit)?).min();
            }
            "connectionlimit" | "poolmaxconns" | "pool" => {
                address.max_connections = Some(number(value)?);
            }
            "statementcachecapacity" | "statementcachesize" | "preparethreshold" => {
                address.unprepared |= number::<u32>(value)? == 0;
            }
            "preparedstatements" => address.unprepared |= !flag(value)?,
            // Every one of these names means UTF-8 to a client, and we send all of it.
            "charset" | "encoding" | "clientencoding" | "characterencoding" => {
                one_of(value, &["utf8", "utf8mb3", "utf8mb4", "unicode"])?;
            }
            name => return Ok(WITHOUT_EFFECT.contains(&name)),
        }
        Ok(true)
    }

    fn read_postgres(&mut self, name: &str, value: &str) -> Result<bool, Refused> {
        let options = &mut self.address.postgres;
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
            "pgbouncer" => self.address.unprepared |= flag(value)?,
            "fallbackapplicationname" => {
                (self.address.application_name).get_or_insert_with(|| value.to_owned());
            }
            // A standby's answers are stale, so only the primary is ever used.
            "targetsessionattrs" | "targetservertype" => {
                let choice = one_of(value, &["read-write", "primary", "master", "any"])?;
                self.address.needs_writes = choice == 0;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read_mysql(&mut self, name: &str, value: &str) -> Result<bool, Refused> {
        let options = &mut self.address.mysql;
        match name {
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
            "timeout" => self.address.connect_timeout = Some(span(value)?),
            "tlssniservername" => options.server_name = Some(value.to_owned()),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn finish(mut self) -> Result<Address, String> {
        let (address, family) = (&mut self.address, self.family);
        let tls = &mut address.tls;
        // Prisma names the authority's file `sslcert`. A client's certificate comes with its key.
        if tls.key.is_none() && tls.roots == Roots::Unnamed {
            tls.roots = tls.certificate.take().map_or(Roots::Unnamed, Roots::File);
        }
        if tls.key.is_some() != tls.certificate.is_some() {
            return Err("needs both sslcert and sslkey, or neither".into());
        }
        if address.postgres.channel_binding == Some(true) || address.postgres.direct_tls {
            self.modes.insert(Mode::Require);
        }
        if self.modes.len() > 1 && self.modes.contains(&Mode::Disable) {
            return Err("has options that turn TLS both off and on; remove one".into());
        }
        tls.settle(self.modes.last().copied());
        if family == Family::Postgres {
            libpq::read_default_files(tls);
        }

        // The store sets the server's timer itself, so the URL's becomes the deadline of a call.
        for setting in &address.postgres.start_up {
            if let Some(value) = setting.strip_prefix("--statement_timeout=") {
                let limit = time(value, 1).or_else(|_| span(value).map(Some));
                let limit = limit.map_err(|why| format!("has a statement_timeout {why}"))?;
                address.deadline = address.deadline.into_iter().chain(limit).min();
            }
        }

        if self.hosts.is_empty() {
            self.hosts.push((String::new(), None));
        }
        if self.ports.len() > 1 && self.ports.len() != self.hosts.len() {
            return Err("has several ports, but not one for each host".into());
        }
        let usual_port = if family == Family::Postgres {
            5432
        } else {
            3306
        };
        for (index, (name, port)) in self.hosts.into_iter().enumerate() {
            let given = self.ports.get(index).or(self.ports.first()).copied();
            let port = given.or(port).unwrap_or(usual_port);
            let name = match (name.is_empty(), family) {
                (false, _) => name,
                (true, Family::Postgres) => libpq::local_host(port),
                (true, _) => "localhost".to_owned(),
            };
            address.hosts.push(Host { name, port });
        }
        Ok(self.address)
    }
}

/// `sslMode`, `ssl-mode` and `ssl_mode` are one name.
fn fold(word: &str) -> String {
    word.replace(['-', '_', ' '], "").to_lowercase()
}

fn must_be(what: &str) -> Refused {
    format!("whose value must be {what}")
}

/// The value's place among the words.
fn one_of(value: &str, words: &[&str]) -> Result<usize, Refused> {
    let place = words.iter().position(|word| fold(word) == fold(value));
    place.ok_or_else(|| must_be(&words.join(" or ")))
}

fn flag(value: &str) -> Result<bool, Refused> {
    Ok(one_of(value, &["true", "1", "false", "0"])? < 2)
}

fn number<T: FromStr>(value: &str) -> Result<T, Refused> {
    value.parse().map_err(|_| must_be("a whole number"))
}

/// By every driver's convention, 0 sets no limit.
fn time(value: &str, unit_ms: u64) -> Result<Option<Duration>, Refused> {
    let count = u64::from(number::<u32>(value)?);
    Ok((count > 0).then(|| Duration::from_millis(count * unit_ms)))
}

fn span(value: &str) -> Result<Duration, Refused> {
    let span = value.parse::<jiff::SignedDuration>().ok();
    let span = span.filter(|it| it.is_positive());
    (span.map(|it| it.unsigned_abs())).ok_or_else(|| must_be("a time, such as 5s"))
}
