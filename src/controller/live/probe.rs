//! A TCP connection to a kubelet's port. Nothing is sent on it.

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use tokio::net::TcpStream;

use crate::{
    clock::Clock,
    observe::{Probe, Reply},
};

/// A kernel answers in milliseconds, however loaded its machine is.
const PATIENCE: Duration = Duration::from_secs(1);
/// On a fast clock the network is no faster.
const LEAST_PATIENCE: Duration = Duration::from_millis(200);

/// What the port does.
pub(super) async fn probe(address: SocketAddr, clock: Clock) -> Probe {
    let patience = clock.in_real_time(PATIENCE).max(LEAST_PATIENCE);
    let reply = match tokio::time::timeout(patience, TcpStream::connect(address)).await {
        Ok(Ok(_)) => Reply::Accepted,
        Err(_) => Reply::Silent,
        Ok(Err(error)) => reply_to(error.kind()),
    };
    Probe { address, reply }
}

fn reply_to(error: ErrorKind) -> Reply {
    match error {
        ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => Reply::Refused,
        // A network policy or a missing route blocks a healthy node's probe too, so it never comes to count.
        ErrorKind::HostUnreachable
        | ErrorKind::NetworkUnreachable
        | ErrorKind::TimedOut
        | ErrorKind::PermissionDenied => Reply::Silent,
        _ => Reply::NotSent,
    }
}

#[test]
fn running_out_of_local_ports_is_no_silence() {
    assert_eq!(reply_to(ErrorKind::AddrNotAvailable), Reply::NotSent);
}
