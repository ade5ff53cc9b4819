use std::path::Path;

use redis::{
    Client, ClientTlsConfig, ConnectionInfo, TlsCertificates, cluster::ClusterClientBuilder,
};

use super::{
    address::TlsFiles,
    fault::Fault,
    files::{read_text, unusable},
};

type Result<T> = std::result::Result<T, Fault>;

pub(super) fn certificates(files: &TlsFiles) -> Result<TlsCertificates> {
    let client_tls = match (&files.cert, &files.key) {
        (None, None) => None,
        (Some(cert), Some(key)) => Some(ClientTlsConfig {
            client_cert: read_pem("cert_file", cert, "CERTIFICATE")?,
            client_key: read_pem("key_file", key, "PRIVATE KEY")?,
        }),
        _ => {
            let message = "the cache's cert_file and key_file go together";
            return Err(Fault::lasting("files", message, "give both"));
        }
    };
    let ca = files
        .ca
        .as_deref()
        .map(|ca| read_pem("ca_file", ca, "CERTIFICATE"));
    let root_cert = ca.transpose()?;
    #[cfg(feature = "tls-rustls")]
    let root_cert = {
        // Without a provider, rustls panics in a build that has both of them. If the application
        // has installed one, this changes nothing.
        #[allow(deprecated, reason = "one provider serves this and the SQL backend")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        static SYSTEM_ROOTS: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(system_roots);
        root_cert.or_else(|| Some(SYSTEM_ROOTS.clone()))
    };
    Ok(TlsCertificates {
        client_tls,
        root_cert,
    })
}

/// The same node, reached with these certificates.
pub(super) fn secure(node: ConnectionInfo, certs: &TlsCertificates) -> Result<ConnectionInfo> {
    let client = Client::build_with_tls(node, certs.clone());
    let unusable = |error| {
        let message = format!("the cache's TLS files are unusable: {error}");
        Fault::lasting("files", message, "correct ca_file, cert_file or key_file")
    };
    Ok(client.map_err(unusable)?.get_connection_info().clone())
}

#[cfg(feature = "tls-rustls")]
pub(super) fn secure_cluster(
    builder: ClusterClientBuilder,
    certs: TlsCertificates,
) -> Result<ClusterClientBuilder> {
    Ok(builder.certs(certs))
}

#[cfg(not(feature = "tls-rustls"))]
pub(super) fn secure_cluster(
    builder: ClusterClientBuilder,
    certs: TlsCertificates,
) -> Result<ClusterClientBuilder> {
    if certs.root_cert.is_none() && certs.client_tls.is_none() {
        return Ok(builder);
    }
    let message = "with `tls-native`, a Cluster takes no ca_file or cert_file";
    Err(Fault::lasting(
        "tls",
        message,
        "turn on the `tls-rustls` feature",
    ))
}

fn read_pem(option: &str, path: &Path, label: &str) -> Result<Vec<u8>> {
    let text = read_text(option, path)?;
    if !text.contains(&format!("{label}-----")) {
        return Err(unusable(option, path, &format!("it has no {label} in PEM")));
    }
    Ok(text.into_bytes())
}

/// The redis crate gives rustls no roots in a build that also has native-tls.
#[cfg(feature = "tls-rustls")]
fn system_roots() -> Vec<u8> {
    let roots = rustls_native_certs::load_native_certs().certs.into_iter();
    // One root that rustls cannot parse would make the redis crate refuse them all.
    let usable = roots.filter(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
    let blocks = usable.map(|root| pem::Pem::new("CERTIFICATE", root.to_vec()));
    pem::encode_many(&blocks.collect::<Vec<_>>()).into_bytes()
}
