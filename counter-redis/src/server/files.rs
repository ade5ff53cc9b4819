//! The files with a password and certificates. They are read at each connect, as they get rotated.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use redis::ConnectionInfo;

use super::{Address, fault::Fault};

const LARGEST_FILE: u64 = 4 << 20;

/// The nodes with the present password and certificates.
pub(super) struct Access {
    pub nodes: Vec<ConnectionInfo>,
    #[cfg(any(feature = "tls-rustls", feature = "tls-native"))]
    pub certificates: Option<redis::TlsCertificates>,
}

pub(super) struct Files {
    address: Arc<Address>,
    /// Held while files are read, so that a disk which hangs takes one thread, not one an attempt.
    reading: Arc<tokio::sync::Mutex<()>>,
}

impl Files {
    pub fn new(address: Arc<Address>) -> Self {
        let reading = Arc::default();
        Self { address, reading }
    }

    pub async fn read(&self) -> Result<Access, Fault> {
        let address = self.address.clone();
        if address.tls.is_none() && address.password_file.is_none() {
            return Access::read(&address);
        }
        let turn = self.reading.clone().lock_owned().await;
        let read = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            Access::read(&address)
        });
        let ended =
            |error| Fault::unreachable(format!("the files for Redis were not read: {error}"));
        read.await.map_err(ended)?
    }
}

impl Access {
    /// It blocks.
    fn read(address: &Address) -> Result<Self, Fault> {
        let password = address.password_file.as_deref().map(read_password);
        let password = password.transpose()?;
        let log_in = |node: &ConnectionInfo| {
            let login = node.redis_settings().clone();
            let names_a_user = login.username().is_some_and(|user| user != "default");
            node.clone().set_redis_settings(match &password {
                Some(password) => login.set_password(password),
                // Without a password, the redis crate would stay the default user.
                None if names_a_user && login.password().is_none() => login.set_password(""),
                None => login,
            })
        };
        Self::secured(address.nodes.iter().map(log_in).collect(), address)
    }

    #[cfg(any(feature = "tls-rustls", feature = "tls-native"))]
    fn secured(mut nodes: Vec<ConnectionInfo>, address: &Address) -> Result<Self, Fault> {
        let certificates = address.tls.as_ref().map(super::tls::certificates);
        let certificates = certificates.transpose()?;
        if let Some(certificates) = &certificates {
            let secure = |node| super::tls::secure(node, certificates);
            nodes = nodes.into_iter().map(secure).collect::<Result<_, _>>()?;
        }
        Ok(Self {
            nodes,
            certificates,
        })
    }

    #[cfg(not(any(feature = "tls-rustls", feature = "tls-native")))]
    fn secured(nodes: Vec<ConnectionInfo>, _: &Address) -> Result<Self, Fault> {
        Ok(Self { nodes })
    }
}

fn read_password(path: &Path) -> Result<String, Fault> {
    let text = read_text("password_file", path)?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err(unusable("password_file", path, "it is empty")),
        password => Ok(password.to_owned()),
    }
}

pub(super) fn read_text(option: &str, path: &Path) -> Result<String, Fault> {
    let mut text = String::new();
    let read = File::open(path).and_then(|it| it.take(LARGEST_FILE + 1).read_to_string(&mut text));
    match read {
        Ok(bytes) if bytes as u64 > LARGEST_FILE => Err(unusable(option, path, "it is over 4 MiB")),
        Ok(_) => Ok(text),
        Err(error) => Err(unusable(option, path, &error.to_string())),
    }
}

pub(super) fn unusable(option: &str, path: &Path, cause: &str) -> Fault {
    let message = format!("Redis's {option} {}: {cause}", path.display());
    Fault::lasting("files", message, "correct the path or the file")
}
