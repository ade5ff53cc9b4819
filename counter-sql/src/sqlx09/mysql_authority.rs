//! Holds a MySQL server to the authority that the URL names.
//!
//! sqlx trusts the system's authorities beside that one, and offers no way to take them out. So
//! before it logs in, a handshake of our own checks the server against the named one alone.

use std::io;

use counter_core::{
    Error, ErrorKind,
    commit::{Failure, Step},
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    address::{Address, Host},
    tls::{Client, Mode, Roots, explain},
};

/// The packet that asks for TLS: its head, the flags for TLS and protocol 4.1, and utf8mb4.
const TLS_REQUEST: [u8; 13] = [32, 0, 0, 1, 0x00, 0x8a, 0, 0, 0, 0, 0, 1, 45];
const PROTOCOL_VERSION: u8 = 10;

/// A server bans a machine that breaks off a hundred handshakes with no login in between. So until
/// the next login, a host is not checked again against the same file.
#[derive(Default)]
pub(crate) struct MysqlAuthority(Mutex<Vec<Verdict>>);

struct Verdict {
    host: Host,
    roots: Option<Vec<u8>>,
    outcome: Step<()>,
    at: std::time::Instant,
}

/// A server whose certificate was refused may have been given another one by then.
const REFUSAL_LIFE: std::time::Duration = std::time::Duration::from_secs(30);

impl MysqlAuthority {
    pub(crate) async fn check(&self, address: &Address, host: &Host) -> Step<()> {
        let tls = &address.tls;
        if tls.mode < Mode::VerifyCa
            || !matches!(tls.roots, Roots::File(_))
            || host.socket().is_some()
        {
            return Ok(());
        }
        let roots = tls.read_files().map_err(Failure::Rejected)?.roots;
        {
            let mut verdicts = self.0.lock();
            verdicts.retain(|it| {
                it.roots == roots && (it.outcome.is_ok() || it.at.elapsed() < REFUSAL_LIFE)
            });
            if let Some(verdict) = verdicts.iter().find(|it| it.host == *host) {
                return verdict.outcome.clone();
            }
        }
        let failed = |why| Error::new(ErrorKind::NotApplied, why);
        let client = Client::new(tls, false).map_err(Failure::Rejected)?;
        let stream = ask_for_tls(host).await;
        let stream = stream.map_err(|cause| Failure::Lost(failed(cause.to_string())))?;
        let name = address.mysql.server_name.as_ref().unwrap_or(&host.name);
        let outcome = client.verify(name, stream).await;
        let outcome = outcome.map_err(|cause| Failure::Rejected(failed(explain(&cause))));
        self.0.lock().push(Verdict {
            host: host.clone(),
            roots,
            outcome: outcome.clone(),
            at: std::time::Instant::now(),
        });
        outcome
    }

    pub(crate) fn note_login(&self) {
        self.0.lock().clear();
    }
}

async fn ask_for_tls(host: &Host) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect((&*host.name, host.port)).await?;
    let mut greeting = vec![0; (stream.read_u32_le().await? & 0xffff) as usize];
    stream.read_exact(&mut greeting).await?;
    if greeting.first() != Some(&PROTOCOL_VERSION) {
        let complaint = String::from_utf8_lossy(greeting.get(3..).unwrap_or_default());
        return Err(io::Error::other(complaint.into_owned()));
    }
    stream
        .write_all(&[&TLS_REQUEST[..], &[0; 23]].concat())
        .await?;
    Ok(stream)
}
