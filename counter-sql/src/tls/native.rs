use std::io;

use counter_core::{Error, Result};
use native_tls::{Certificate, Identity, TlsConnector};
use tokio::net::TcpStream;

use super::{Mode, TlsSettings};

pub(crate) struct Client(TlsConnector);

impl Client {
    /// The system's library always makes the server prove that it owns its certificate.
    pub(crate) fn new(settings: &TlsSettings, _binds: bool) -> Result<Self> {
        let unusable = |cause| Error::invalid(format!("the TLS files cannot be used: {cause}"));
        let (pems, mut builder) = (settings.read_files()?, TlsConnector::builder());
        builder.danger_accept_invalid_certs(settings.mode < Mode::VerifyCa);
        builder.danger_accept_invalid_hostnames(!settings.checks_name());
        if let Some(pem) = &pems.roots {
            builder.disable_built_in_roots(true);
            for root in Certificate::stack_from_pem(pem).map_err(unusable)? {
                builder.add_root_certificate(root);
            }
        }
        if let Some((certificate, key)) = &pems.identity {
            builder.identity(Identity::from_pkcs8(certificate, key).map_err(unusable)?);
        }
        #[cfg(feature = "postgres")]
        postgres_native_tls::set_postgresql_alpn(&mut builder);
        builder.build().map(Self).map_err(unusable)
    }

    /// Shakes hands and hangs up.
    pub(crate) async fn verify(self, host: &str, stream: TcpStream) -> io::Result<()> {
        let connector = tokio_native_tls::TlsConnector::from(self.0);
        let secured = connector.connect(host, stream).await;
        secured.map(drop).map_err(io::Error::other)
    }

    #[cfg(feature = "postgres")]
    pub(crate) async fn secure_postgres(
        self,
        host: &str,
        stream: TcpStream,
    ) -> io::Result<impl tokio_postgres::tls::TlsStream + Send + Unpin + use<>> {
        use tokio_postgres::tls::TlsConnect;

        let connector = postgres_native_tls::TlsConnector::new(self.0, host);
        connector.connect(stream).await.map_err(io::Error::other)
    }
}
