//! A UDP socket to one BMC, which sends a request again when no answer comes.
//!
//! If a BMC is only slow, each copy of a request gives it more work, and a copy of a login message cancels
//! the answer to the one before. So the waits grow to fit the time that the BMC has been seen to take.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    net::UdpSocket,
    time::{Instant, timeout_at},
};

use crate::bmc::registry::lock;

/// How long to wait after each copy of a request, in milliseconds, if the BMC is a quick one.
pub(super) type Waits = &'static [u64];
/// The shortest first wait in any [`Waits`]. A BMC that takes longer than this gets copies that it does not
/// need.
const QUICK: Duration = Duration::from_secs(1);
/// The longest wait after one copy, while nothing at all arrives.
const LONGEST_SILENCE: Duration = Duration::from_secs(12);
/// The longest wait after one copy, while answers to earlier ones keep coming.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// No message that we ask for comes near this. A longer datagram is cut, and so fails its checks.
const LONGEST_DATAGRAM: usize = 256;

/// An estimate of how long a BMC takes to answer, kept across sessions. It rises at once, and falls slowly.
#[derive(Default)]
pub(super) struct RoundTrip(Mutex<Duration>);

impl RoundTrip {
    fn note(&self, taken: Duration) {
        let mut estimate = lock(&self.0);
        *estimate = taken.max(*estimate * 3 / 4).min(LONGEST_SILENCE);
    }

    fn timeout(&self) -> Duration {
        (*lock(&self.0) * 2).min(LONGEST_SILENCE)
    }
}

pub(super) struct Socket {
    udp: UdpSocket,
    round_trip: Arc<RoundTrip>,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    /// When the oldest request was sent that has had no answer, even if it has been given up.
    since: Option<Instant>,
    got_late_answer: bool,
}

impl Socket {
    pub(super) async fn connect(peer: SocketAddr, round_trip: Arc<RoundTrip>) -> io::Result<Self> {
        let local: IpAddr = match peer.ip() {
            ip @ IpAddr::V6(_) if ip.is_loopback() => ip,
            ip if ip.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let udp = UdpSocket::bind((local, 0)).await?;
        udp.connect(peer).await?;
        Ok(Self { udp, round_trip, backlog: Mutex::default() })
    }

    /// Whether an answer has come too late to be used. If so, an earlier timeout meant a slow BMC and not a
    /// refusal.
    pub(super) fn got_late_answer(&self) -> bool {
        lock(&self.backlog).got_late_answer
    }

    /// Sends a copy of the request before each wait, until `accept` takes a datagram. Other datagrams are
    /// dropped. Returns what was taken, and how many copies were sent.
    pub(super) async fn exchange<S, T>(
        &self,
        waits: Waits,
        state: &mut S,
        request: impl Fn(&mut S) -> Vec<u8>,
        accept: impl Fn(&mut S, &[u8]) -> Option<T>,
    ) -> io::Result<(T, usize)> {
        let (mut buffer, began) = ([0; LONGEST_DATAGRAM], Instant::now());
        let unanswered_since = *lock(&self.backlog).since.get_or_insert(began);
        for (resent, wait) in waits.iter().enumerate() {
            self.udp.send(&request(state)).await?;
            let sent = Instant::now();
            let mut deadline = sent + Duration::from_millis(*wait).max(self.round_trip.timeout());
            while let Ok(length) = timeout_at(deadline, self.udp.recv(&mut buffer)).await {
                if let Some(answer) = accept(state, &buffer[..length?]) {
                    self.round_trip.note(began.elapsed());
                    lock(&self.backlog).since = None;
                    return Ok((answer, resent + 1));
                }
                let now = Instant::now();
                if now - unanswered_since >= QUICK {
                    // The BMC is working through our earlier datagrams, and this copy's turn will come.
                    lock(&self.backlog).got_late_answer = true;
                    self.round_trip.note(now - unanswered_since);
                    deadline = deadline.max(now + self.round_trip.timeout()).min(sent + LONGEST_WAIT);
                }
                // A timeout never fires while there is more to read.
                if now >= deadline {
                    break;
                }
            }
            // Lower the estimate. Otherwise a BMC that was slow and then died would get the long waits for
            // ever.
            self.round_trip.note(Duration::ZERO);
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "the BMC stopped answering over IPMI"))
    }

    /// Sends a datagram that ends a session, and does not wait. If it is lost, the BMC frees the session
    /// after about a minute.
    pub(super) fn post(&self, datagram: &[u8]) {
        let _ = self.udp.try_send(datagram);
    }
}
