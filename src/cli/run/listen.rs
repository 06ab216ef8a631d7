//! Where the controller serves its health and metrics.

use std::{
    fmt, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

#[derive(Clone, Copy)]
pub(super) enum Listen {
    /// This port on every address, of whichever families the machine has.
    Everywhere(u16),
    At(SocketAddr),
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let listen = match text.strip_prefix(':') {
            Some(port) => port.parse().ok().map(Self::Everywhere),
            None => text.parse().ok().map(Self::At),
        };
        listen.ok_or("write it as :8080, 127.0.0.1:8080 or [::1]:8080")
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everywhere(port) => write!(f, ":{port}"),
            Self::At(address) => address.fmt(f),
        }
    }
}

impl Listen {
    pub(super) async fn bind(self) -> io::Result<TcpListener> {
        match self {
            Self::At(address) => TcpListener::bind(address).await,
            Self::Everywhere(port) => match on_both_families(port) {
                // A kernel without IPv6 fails in several ways. A port in use is a real error.
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await
                }
                result => result,
            },
        }
    }
}

fn on_both_families(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    // The default depends on the sysctl net.ipv6.bindv6only.
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(1024)
}
