use std::{fmt::Display, io, sync::Arc};

use counter_core::{Error, Result};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio::net::TcpStream;

use super::{Mode, TlsSettings};

pub(crate) struct Client(ClientConfig);

fn unusable(option: &'static str) -> impl Fn(&dyn Display) -> Error {
    move |cause| Error::invalid(format!("the {option} file cannot be used: {cause}"))
}

fn certificates(option: &'static str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let all = all.map_err(|cause| unusable(option)(&cause))?;
    match all.is_empty() {
        true => Err(unusable(option)(&"it holds no certificate in PEM form")),
        false => Ok(all),
    }
}

impl Client {
    /// With `binds`, the login is tied to the certificate, so the server must prove that it owns it.
    pub(crate) fn new(settings: &TlsSettings, binds: bool) -> Result<Self> {
        #[allow(deprecated, reason = "it is the provider that sqlx brings")]
        let provider = crypto::ring::default_provider();
        let pems = settings.read_files()?;
        let verifies = settings.mode >= Mode::VerifyCa;
        let listed = match &pems.roots {
            Some(pem) => certificates("sslrootcert", pem)?,
            None if verifies => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        let verifier = Verifier {
            roots: verifies.then_some(roots),
            listed,
            checks_name: settings.checks_name(),
            needs_proof: verifies || binds,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::invalid(cause.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = pems.identity else {
            return Ok(Self(builder.with_no_client_auth()));
        };
        let key = PrivateKeyDer::from_pem_slice(&key);
        let key =
            key.map_err(|_| unusable("sslkey")(&"it holds no unencrypted key in PEM form"))?;
        let config = builder.with_client_auth_cert(certificates("sslcert", &certificate)?, key);
        config
            .map(Self)
            .map_err(|cause| unusable("sslcert")(&cause))
    }

    /// Shakes hands and hangs up.
    pub(crate) async fn verify(self, host: &str, stream: TcpStream) -> io::Result<()> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(self.0));
        connector.connect(name, stream).await.map(drop)
    }

    #[cfg(feature = "postgres")]
    pub(crate) async fn secure_postgres(
        mut self,
        host: &str,
        stream: TcpStream,
    ) -> io::Result<impl tokio_postgres::tls::TlsStream + Send + Unpin + use<>> {
        use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};

        self.0.alpn_protocols = vec![b"postgresql".into()];
        let mut maker = tokio_postgres_rustls::MakeRustlsConnect::new(self.0);
        let connector = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut maker, host);
        connector.map_err(io::Error::other)?.connect(stream).await
    }
}

/// Checks as much as the mode asks for, which may be nothing.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    listed: Vec<CertificateDer<'static>>,
    checks_name: bool,
    /// Where any certificate will do, it makes no difference whether the server owns it. Not asking
    /// lets us talk to a server whose certificate rustls cannot parse.
    needs_proof: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let (parsed, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms) {
            // A self-signed server is its own authority. Its dates are checked before this error.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.listed.contains(leaf) => {}
            verified => verified?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.needs_proof {
            true => crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms),
            false => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.needs_proof {
            true => crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms),
            false => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
