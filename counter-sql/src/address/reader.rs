//! The options of a URL, in the spellings of the drivers and ORMs that hand URLs out.

use std::collections::BTreeSet;

use super::{
    parts::{Address, Host},
    values::{Refused, flag, fold, must_be, number, one_of, time},
};
use crate::tls::{Mode, Roots, TlsSettings};

/// What one database's URLs have of their own.
pub(crate) struct Conventions {
    pub(super) usual_port: u16,
    /// The host of a URL that names none, given its port.
    pub(super) local_host: fn(u16) -> String,
    /// Takes a name and a value, and tells whether it knows that option.
    pub(super) read_option: fn(&mut Reader, &str, &str) -> Result<bool, Refused>,
    pub(super) fill_in: FillIn,
    pub(super) fill_in_tls: fn(&mut TlsSettings),
}

/// Adds what the URL leaves out or implies, given the URL and a way to ask for its options.
type FillIn = fn(&mut Reader, &str, &dyn Fn(&str) -> bool) -> Result<(), String>;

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
    conventions: &'static Conventions,
    pub(super) address: Address,
    pub(super) hosts: Vec<(String, Option<u16>)>,
    /// From the option `port`: one for all hosts, or one for each.
    pub(super) ports: Vec<u16>,
    /// Every demand about TLS. The strictest holds.
    pub(super) modes: BTreeSet<Mode>,
}

impl Reader {
    pub(super) fn new(conventions: &'static Conventions) -> Self {
        Self {
            conventions,
            address: Address::default(),
            hosts: Vec::new(),
            ports: Vec::new(),
            modes: BTreeSet::new(),
        }
    }

    pub(super) fn read(&mut self, name: &str, value: &str) -> Result<(), String> {
        let known = self.read_tls_mode(&fold(name), value).and_then(|known| {
            Ok(known
                || (self.conventions.read_option)(self, name, value)?
                || self.read_common(name, value)?)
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
            "connecttimeout" => address.connect_timeout = time(value, 1000)?,
            "pooltimeout" | "sockettimeout" => address.limit_calls(time(value, 1000)?),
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

    pub(super) fn finish(mut self) -> Result<Address, String> {
        let (address, conventions) = (&mut self.address, self.conventions);
        let tls = &mut address.tls;
        // Prisma names the authority's file `sslcert`. A client's certificate comes with its key.
        if tls.key.is_none() && tls.roots == Roots::Unnamed {
            tls.roots = tls.certificate.take().map_or(Roots::Unnamed, Roots::File);
        }
        if tls.key.is_some() != tls.certificate.is_some() {
            return Err("needs both sslcert and sslkey, or neither".into());
        }
        if self.modes.len() > 1 && self.modes.contains(&Mode::Disable) {
            return Err("has options that turn TLS both off and on; remove one".into());
        }
        tls.settle(self.modes.last().copied());
        (conventions.fill_in_tls)(tls);

        if self.hosts.is_empty() {
            self.hosts.push((String::new(), None));
        }
        if self.ports.len() > 1 && self.ports.len() != self.hosts.len() {
            return Err("has several ports, but not one for each host".into());
        }
        for (index, (name, port)) in self.hosts.into_iter().enumerate() {
            let given = self.ports.get(index).or(self.ports.first()).copied();
            let port = given.or(port).unwrap_or(conventions.usual_port);
            let name = if name.is_empty() {
                (conventions.local_host)(port)
            } else {
                name
            };
            address.hosts.push(Host { name, port });
        }
        Ok(self.address)
    }
}
