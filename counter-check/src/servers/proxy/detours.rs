//! Keeps a client behind the proxy when Redis names other servers to it.

const HOST: &[u8] = b"127.0.0.1";
/// What stands between a host and its port: in a redirection or a URL, in `CLUSTER SLOTS`, and in a
/// Sentinel's answer.
const JOINTS: [&[u8]; 3] = [b":", b"\r\n:", b"\r\n$5\r\n"];

/// Each server's port and the proxy's port for it. Both have five digits, so no length changes.
#[derive(Default)]
pub(super) struct Detours(Vec<[[u8; 5]; 2]>);

impl Detours {
    pub fn new(ports: impl IntoIterator<Item = [u16; 2]>) -> Option<Self> {
        let digits = |port: u16| port.to_string().into_bytes().try_into().ok();
        let pair = |[server, proxy]: [u16; 2]| Some([digits(server)?, digits(proxy)?]);
        ports.into_iter().map(pair).collect::<Option<_>>().map(Self)
    }

    /// An address that straddles two pieces is missed, and its client goes round the proxy.
    pub fn rewrite(&self, mut piece: &mut [u8]) {
        while !self.0.is_empty()
            && let Some(at) = piece.windows(HOST.len()).position(|it| it == HOST)
        {
            piece = &mut piece[at + HOST.len()..];
            if let Some(joint) = JOINTS.iter().find(|joint| piece.starts_with(joint))
                && let Some(port) = piece[joint.len()..].first_chunk_mut()
                && let Some([_, proxy]) = self.0.iter().find(|[server, _]| server == port)
            {
                *port = *proxy;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Detours;

    #[test]
    fn only_the_servers_addresses_change() {
        let text = |port| {
            format!(
                "-ASK 7 127.0.0.1:{port}\r\n:12000\r\n127.0.0.1\r\n:{port}\r\n\
                 127.0.0.1\r\n$5\r\n{port}\r\n127.0.0.1:12001 127.0.0.1:120"
            )
        };
        let mut piece = text(12_000).into_bytes();
        let detours = Detours::new([[12_000, 40_000]]).unwrap();
        detours.rewrite(&mut piece);
        assert_eq!(String::from_utf8(piece).unwrap(), text(40_000));
    }
}
