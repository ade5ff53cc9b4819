//! Makes connections, with the present password and certificates.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ProtocolVersion, PushInfo,
    PushKind, aio::MultiplexedConnection,
};

use super::setup::Setup;
use crate::server::{
    fault::Fault,
    files::Files,
    greeting::{hello, moved},
};

/// A host and a port, or `None` for the Unix socket in the URL.
pub(super) type Place = Option<(String, u16)>;

pub(super) fn place_of(node: &ConnectionInfo) -> Place {
    match node.addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            Some((host.clone(), *port))
        }
        _ => None,
    }
}

pub(super) fn shown(place: &Place) -> String {
    (place.as_ref()).map_or("the Unix socket".into(), |(host, port)| {
        format!("{host}:{port}")
    })
}

pub(super) struct Dialer {
    pub(super) setup: Setup,
    files: Files,
}

impl Dialer {
    pub(super) fn new(setup: Setup) -> Self {
        let files = Files::new(setup.address.clone());
        Self { setup, files }
    }

    /// The transport and the data servers' login, at this place.
    pub(super) async fn node(&self, place: &Place) -> Result<ConnectionInfo, Fault> {
        let mut node = self.files.read().await?.nodes.swap_remove(0);
        if let Some(source) = &self.setup.settings.password {
            let password = source.fetch().await;
            let password = password.map_err(|it| Fault::unreachable(it.message()))?;
            let login = node.redis_settings().clone().set_password(password);
            node = node.set_redis_settings(login);
        }
        Ok(place
            .clone()
            .into_iter()
            .fold(node, |node, it| moved(&node, it)))
    }

    /// `is_broken` is set as soon as the server hangs up. Otherwise the first write after a restart or an
    /// idle timeout would have an unknown outcome. Only RESP3 tells of that.
    pub(super) async fn connect(
        &self,
        node: &ConnectionInfo,
        is_broken: Arc<AtomicBool>,
    ) -> Result<MultiplexedConnection, Fault> {
        let login = node.redis_settings().clone().set_skip_set_lib_name();
        let login = login.set_protocol(ProtocolVersion::RESP3);
        let on_push = move |push: PushInfo| {
            is_broken.fetch_or(push.kind == PushKind::Disconnection, Relaxed);
            Ok::<_, ()>(())
        };
        // Each caller has a time limit of its own.
        let config = (AsyncConnectionConfig::new().set_push_sender(on_push))
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let client = Client::open(node.clone().set_redis_settings(login))?;
        let mut connection = (client.get_multiplexed_async_connection_with_config(&config)).await?;
        let hello = hello(ProtocolVersion::RESP3, &self.setup.address.client_name);
        hello.exec_async(&mut connection).await?;
        Ok(connection)
    }

    pub(super) async fn in_time<T>(
        &self,
        place: &Place,
        steps: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let limit = self.setup.timeout;
        let silent =
            |_| Fault::unreachable(format!("{} gave no answer within {limit:?}", shown(place)));
        tokio::time::timeout(limit, steps).await.map_err(silent)?
    }
}
