//! What a URL asks of TLS.

use counter_core::{Error, Result};

/// Whether this build can speak TLS.
pub(crate) const AVAILABLE: bool = cfg!(any(feature = "tls-native", feature = "tls-rustls"));

/// From the least strict to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Disable,
    /// Only if the server insists.
    Allow,
    /// If it works.
    #[default]
    Prefer,
    /// With any certificate.
    Require,
    /// With a certificate that one of the roots has signed.
    VerifyCa,
    /// With such a certificate, for the host's name.
    VerifyFull,
}

/// Who may sign the server's certificate.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Roots {
    #[default]
    Unnamed,
    System,
    /// Those of this file and no others.
    File(String),
}

impl Roots {
    pub(crate) fn of(value: &str) -> Self {
        match value {
            "" => Self::Unnamed,
            "system" => Self::System,
            file => Self::File(file.to_owned()),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct TlsSettings {
    pub(crate) mode: Mode,
    pub(crate) roots: Roots,
    pub(crate) certificate: Option<String>,
    pub(crate) key: Option<String>,
}

/// The contents of the files, which are read for each connection because they get replaced.
pub(crate) struct Pems {
    pub(crate) roots: Option<Vec<u8>>,
    /// The client's certificate and its key.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsSettings {
    /// Whoever names an authority expects it to be used, as psql and mysql do.
    pub(crate) fn settle(&mut self, asked: Option<Mode>) {
        self.mode = match (asked, &self.roots) {
            (Some(mode), _) if mode < Mode::Require => mode,
            (_, Roots::System) => Mode::VerifyFull,
            (_, Roots::File(_)) => asked.unwrap_or_default().max(Mode::VerifyCa),
            (None, Roots::Unnamed) if self.key.is_some() => Mode::Require,
            _ => asked.unwrap_or_default(),
        };
    }

    /// A public authority signs for anybody, so its word counts only together with the name.
    pub(crate) fn checks_name(&self) -> bool {
        let has_file = matches!(self.roots, Roots::File(_));
        self.mode == Mode::VerifyFull || (self.mode == Mode::VerifyCa && !has_file)
    }

    pub(crate) fn read_files(&self) -> Result<Pems> {
        let roots = match &self.roots {
            Roots::File(file) if self.mode >= Mode::VerifyCa => Some(read("sslrootcert", file)?),
            _ => None,
        };
        let identity = match self.certificate.as_ref().zip(self.key.as_ref()) {
            Some((certificate, key)) => Some((read("sslcert", certificate)?, read("sslkey", key)?)),
            None => None,
        };
        Ok(Pems { roots, identity })
    }
}

/// A variable may hold the text itself in place of a path.
fn read(option: &str, source: &str) -> Result<Vec<u8>> {
    if source.contains("-----BEGIN") {
        return Ok(source.into());
    }
    std::fs::read(source)
        .map_err(|cause| Error::invalid(format!("cannot read the {option} file {source}: {cause}")))
}

/// A failed handshake in words, with the remedy where there is one.
pub(crate) fn explain(cause: &dyn std::fmt::Display) -> String {
    let cause = cause.to_string();
    let remedy = if cause.contains("UnsupportedCertVersion") {
        "; the server has an X.509 version 1 certificate: give it one of version 3, or build with the feature `tls-native`"
    } else if cause.contains("UnknownIssuer") {
        "; name the authority that signed it with the URL option `sslrootcert`"
    } else {
        ""
    };
    format!("TLS failed: {cause}{remedy}")
}
