//! A password that may change while the store is open.

use std::{fmt, path::PathBuf, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use serde::Deserialize;

use crate::{Error, ErrorKind, Result};

type Cause = Box<dyn std::error::Error + Send + Sync>;
type Fetch = dyn Fn() -> BoxFuture<'static, Result<String, Cause>> + Send + Sync;

/// Where a store gets the password for each new connection, so that one from IAM or Vault can be
/// replaced without a restart. Through serde it is the path of a [file](Self::file).
#[derive(Clone, Deserialize)]
#[serde(from = "PathBuf")]
pub struct PasswordSource(Arc<Fetch>);

impl PasswordSource {
    /// The contents of this file, without a line end.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::function(move || {
            let text = std::fs::read_to_string(&path)
                .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
                .map_err(|cause| format!("cannot read {}: {cause}", path.display()));
            std::future::ready(text)
        })
    }

    /// Whatever this function gives.
    pub fn function<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Cause>,
    {
        Self(Arc::new(move || {
            fetch().map(|it| it.map_err(E::into)).boxed()
        }))
    }

    /// The present password.
    pub async fn fetch(&self) -> Result<String> {
        self.0().await.map_err(|cause| {
            let message = format!("cannot get the database's password: {cause}");
            Error::new(ErrorKind::NotApplied, message)
        })
    }
}

impl From<PathBuf> for PasswordSource {
    fn from(path: PathBuf) -> Self {
        Self::file(path)
    }
}

impl fmt::Debug for PasswordSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordSource")
    }
}
