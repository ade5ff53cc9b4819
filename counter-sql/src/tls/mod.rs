//! How private a connection must be, and a TLS client that holds it to that.

#[cfg(feature = "tls-native")]
mod native;
#[cfg(all(feature = "tls-rustls", not(feature = "tls-native")))]
mod rustls;
mod settings;

#[cfg(feature = "tls-native")]
pub(crate) use self::native::Client;
#[cfg(all(feature = "tls-rustls", not(feature = "tls-native")))]
pub(crate) use self::rustls::Client;
pub(crate) use self::settings::{AVAILABLE, Mode, Roots, TlsSettings, explain};
