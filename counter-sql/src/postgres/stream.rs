//! A socket to the server, with TLS if that was agreed.

use std::{future, io, net::SocketAddr, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use crate::address::{Address, Host};

/// Keeps firewalls from forgetting an idle connection.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(super) struct Opened {
    pub(super) stream: Box<dyn Io>,
    pub(super) negotiated: Negotiated,
    /// A second handle on a TCP socket, which shows when the server has closed it.
    pub(super) twin: Option<std::net::TcpStream>,
}

/// Where one connection goes. A request to cancel its statement goes the same way.
#[derive(Clone)]
pub(super) struct Route {
    pub(super) host: Host,
    /// The address that the host's name led to.
    pub(super) peer: Option<SocketAddr>,
    pub(super) wants_tls: bool,
}

pub(super) enum Unreachable {
    Network(io::Error),
    Tls(String),
    /// The files that the URL names cannot be used.
    SetUp(counter_core::Error),
}

impl From<io::Error> for Unreachable {
    fn from(cause: io::Error) -> Self {
        Self::Network(cause)
    }
}

impl Route {
    pub(super) async fn open(&mut self, address: &Address) -> Result<Opened, Unreachable> {
        let (Host { name, port }, options) = (&self.host, &address.postgres);
        #[cfg(unix)]
        if let Some(folder) = self
            .host
            .socket()
            .filter(|_| options.host_address.is_none())
        {
            let stream = tokio::net::UnixStream::connect(folder.join(format!(".s.PGSQL.{port}")));
            return Ok(Opened::plain(stream.await?, None));
        }
        let stream = match self
            .peer
            .or(options.host_address.map(|ip| (ip, *port).into()))
        {
            Some(peer) => TcpStream::connect(peer).await?,
            None => TcpStream::connect((&**name, *port)).await?,
        };
        self.peer = Some(stream.peer_addr()?);
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        if !options.no_keepalives {
            let mut probes =
                TcpKeepalive::new().with_time(options.keepalive_idle.unwrap_or(KEEPALIVE_IDLE));
            if let Some(interval) = options.keepalive_interval {
                probes = probes.with_interval(interval);
            }
            if let Some(count) = options.keepalive_count.filter(|count| *count > 0) {
                probes = probes.with_retries(count);
            }
            socket.set_tcp_keepalive(&probes)?;
        }
        let twin = Some(socket.try_clone()?.into());
        #[cfg(any(feature = "tls-native", feature = "tls-rustls"))]
        if self.wants_tls {
            return secure(stream, twin, name, address).await;
        }
        Ok(Opened::plain(stream, twin))
    }
}

impl Opened {
    pub(super) fn plain(stream: impl Io + 'static, twin: Option<std::net::TcpStream>) -> Self {
        Self {
            stream: Box::new(stream),
            negotiated: Negotiated(ChannelBinding::none()),
            twin,
        }
    }
}

#[cfg(any(feature = "tls-native", feature = "tls-rustls"))]
async fn secure(
    mut stream: TcpStream,
    twin: Option<std::net::TcpStream>,
    host: &str,
    address: &Address,
) -> Result<Opened, Unreachable> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use crate::tls::{Client, Mode, explain};

    const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

    if !address.postgres.direct_tls {
        stream.write_all(&TLS_REQUEST).await?;
        match stream.read_u8().await? {
            b'S' => {}
            b'N' if address.tls.mode < Mode::Require => return Ok(Opened::plain(stream, twin)),
            _ => {
                let why = "the URL requires TLS, and the server does not offer it";
                return Err(Unreachable::Tls(why.to_owned()));
            }
        }
    }
    let binds = address.postgres.channel_binding == Some(true);
    let client = Client::new(&address.tls, binds).map_err(Unreachable::SetUp)?;
    let secured = client.secure_postgres(host, stream).await;
    let secured = secured.map_err(|cause| Unreachable::Tls(explain(&cause)))?;
    Ok(Opened {
        negotiated: Negotiated(secured.channel_binding()),
        stream: Box::new(secured),
        twin,
    })
}

/// Stands in for the driver's TLS handshake, which [`Route::open`] has done already.
pub(super) struct Negotiated(ChannelBinding);

impl<S: Io> TlsConnect<S> for Negotiated {
    type Stream = Bound<S>;
    type Error = io::Error;
    type Future = future::Ready<io::Result<Bound<S>>>;

    fn connect(self, stream: S) -> Self::Future {
        let binding = Some(self.0).into();
        future::ready(Ok(Bound { stream, binding }))
    }
}

/// A stream with the value that ties a login to its certificate. The driver asks for that once.
pub(super) struct Bound<S> {
    stream: S,
    binding: std::cell::Cell<Option<ChannelBinding>>,
}

impl<S: Io> TlsStream for Bound<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

mod delegate {
    use std::{
        io::Result,
        pin::Pin,
        task::{Context, Poll},
    };

    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    use super::{Bound, Io};

    impl<S: Io> AsyncRead for Bound<S> {
        fn poll_read(
            mut self: Pin<&mut Self>,
            task: &mut Context<'_>,
            buffer: &mut ReadBuf<'_>,
        ) -> Poll<Result<()>> {
            Pin::new(&mut self.stream).poll_read(task, buffer)
        }
    }

    impl<S: Io> AsyncWrite for Bound<S> {
        fn poll_write(
            mut self: Pin<&mut Self>,
            task: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<Result<usize>> {
            Pin::new(&mut self.stream).poll_write(task, bytes)
        }

        fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
            Pin::new(&mut self.stream).poll_flush(task)
        }

        fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
            Pin::new(&mut self.stream).poll_shutdown(task)
        }
    }
}
