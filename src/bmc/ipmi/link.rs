//! One RMCP+ session: its login, its requests and its end.
//!
//! The BMC is told to free the session however the link ends, also after an error or a dropped future.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ipmi_rs_core::connection::{IpmiCommand, Message};

use super::{
    commands,
    handshake::{Account, Handshake, Refusal},
    packet::{Reply, Session, Suite},
    socket::{Socket, Waits},
};
use crate::model::{BmcFault, FaultKind};

const HANDSHAKE_WAITS: Waits = &[1000, 2000];
const REQUEST_WAITS: Waits = &[1000, 1000, 2000];
const CLOSE_WAITS: Waits = &[300, 300];
const BUSY_PAUSE: Duration = Duration::from_millis(200);

/// The level at which every session starts, which is enough to read power and the GUID.
pub(super) const USER: u8 = 2;

/// Why a session did not open.
pub(super) enum NotOpened {
    /// Another cipher suite may work, or another try.
    Suite(BmcFault),
    /// This cipher suite is not on offer.
    SuiteRefused,
    /// This cipher suite is not on offer at this privilege level.
    SuitePrivilege,
    /// The account may not have this privilege level.
    Privilege,
    /// Nothing else is worth trying now.
    Fault(BmcFault),
}

pub(super) struct Link {
    socket: Arc<Socket>,
    session: Session,
    /// The highest level that the login asked for, and the level now.
    ceiling: u8,
    level: u8,
    closed: bool,
}

/// A session that the BMC has set aside for us, but not yet activated.
struct HalfOpen<'a> {
    socket: &'a Socket,
    handshake: &'a mut Handshake,
    pending: bool,
}

impl Link {
    pub(super) async fn open(
        socket: Arc<Socket>,
        login: &Account<'_>,
        suite: Suite,
        ceiling: u8,
    ) -> Result<Self, NotOpened> {
        let mut random = [0; 20];
        getrandom::fill(&mut random).map_err(|error| NotOpened::Fault(unreachable(error)))?;
        let mut handshake = Handshake::new(login, suite, ceiling, random);
        let session =
            HalfOpen { socket: &socket, handshake: &mut handshake, pending: true }.authenticate().await?;

        let mut link = Self { socket, session, ceiling, level: USER, closed: false };
        let proved =
            link.socket.exchange(HANDSHAKE_WAITS, &mut handshake, Handshake::proof, Handshake::proved).await;
        let failure = match proved {
            Ok((Ok(()), _)) => return Ok(link),
            // If RAKP 4 was lost or corrupted, a signed reply shows just as well that the keys agree.
            Ok((Err(Refusal::WrongProof), _)) => NotOpened::Fault(BmcFault::new(
                FaultKind::LoginRefused,
                "the BMC knows the password but has another BMC key; set kg to match it",
            )),
            Ok((Err(refusal), _)) => refused(refusal),
            Err(error) => silent(&error, "the BMC fell silent at the end of the login; check kg"),
        };
        if link.exchange(&commands::set_privilege(USER), &[500, 1000]).await.is_ok() {
            return Ok(link);
        }
        if let Some(goodbye) = handshake.abandon() {
            link.socket.post(&goodbye);
        }
        Err(failure)
    }

    /// Raises the session to the level at which it may control power. False if the account may not.
    pub(super) async fn raise(&mut self) -> Result<bool, BmcFault> {
        if self.level < self.ceiling {
            let reply = self.request(&commands::set_privilege(self.ceiling)).await?;
            if !matches!(reply.code, 0x80 | 0x81 | 0xd4) {
                let granted = reply.success("raise the session's privilege")?;
                self.level = granted.first().map_or(self.ceiling, |level| level & 0x0f);
            }
        }
        Ok(self.level > USER)
    }

    /// Whether enough request numbers are left for any one operation and for closing.
    pub(super) fn is_fresh(&self) -> bool {
        self.session.requests() < Session::MOST_REQUESTS / 2
    }

    /// Sends a command that only reads, and parses its answer. `doing` completes an error's message, after
    /// the word "to".
    pub(super) async fn ask<C: IpmiCommand>(
        &mut self,
        command: C,
        doing: &str,
    ) -> Result<C::Output, BmcFault> {
        self.request(&command.into()).await?.parse::<C>(doing)
    }

    /// Asks for something that a BMC may lack. `shown` remembers whether this BMC has ever had it.
    ///
    /// OpenBMC answers "unspecified error" both for a missing feature and for a temporary failure. The
    /// feature counts as missing only if that error repeats and the BMC has never given a real answer.
    pub(super) async fn ask_optional<C: IpmiCommand>(
        &mut self,
        command: C,
        doing: &str,
        shown: &AtomicBool,
    ) -> Result<Option<C::Output>, BmcFault> {
        let message = command.into();
        let mut reply = self.request(&message).await?;
        if reply.is_unspecified_error() {
            tokio::time::sleep(BUSY_PAUSE).await;
            reply = self.request(&message).await?;
        }
        if reply.is_unspecified_error() && !shown.load(Relaxed) {
            return Ok(None);
        }
        let answer = optional(reply.parse::<C>(doing))?;
        shown.fetch_or(answer.is_some(), Relaxed);
        Ok(answer)
    }

    /// Sends a request that is safe to repeat, and repeats it while the BMC is busy.
    pub(super) async fn request(&mut self, message: &Message) -> Result<Reply, BmcFault> {
        let mut tries = 3;
        loop {
            let (reply, _) = self.exchange(message, REQUEST_WAITS).await.map_err(unreachable)?;
            tries -= 1;
            if tries == 0 || !reply.is_transient() {
                return Ok(reply);
            }
            tokio::time::sleep(BUSY_PAUSE).await;
        }
    }

    /// Sends a copy of `message` before each wait. Gives the reply and how many copies went out.
    pub(super) async fn exchange(&mut self, message: &Message, waits: Waits) -> io::Result<(Reply, usize)> {
        if !self.session.begin_request() {
            return Err(io::Error::other("the IPMI session is used up"));
        }
        let request = |session: &mut Session| session.request(message);
        let reply = |session: &mut Session, datagram: &[u8]| session.reply(message, datagram);
        self.socket.exchange(waits, &mut self.session, request, reply).await
    }

    /// Closes the session, and waits a little for the BMC to agree.
    pub(super) async fn close(mut self) {
        self.closed = self.exchange(&commands::close_session(self.session.bmc_id), CLOSE_WAITS).await.is_ok();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if !self.closed {
            self.session.begin_request();
            self.socket.post(&self.session.request(&commands::close_session(self.session.bmc_id)));
        }
    }
}

impl HalfOpen<'_> {
    /// Agrees on the suite, and has the BMC show that it knows the password.
    async fn authenticate(mut self) -> Result<Session, NotOpened> {
        let opened =
            self.socket.exchange(HANDSHAKE_WAITS, self.handshake, Handshake::open_request, Handshake::opened);
        let hint = "no answer over IPMI; check the address, and that IPMI 2.0 over LAN is enabled";
        match opened.await.map_err(|error| silent(&error, hint))?.0 {
            Ok(()) => {}
            // No account has been named yet, and BMCs differ in the status with which they turn a
            // suite down. So after any refusal the other suite is worth a try.
            Err(Refusal::Status(0x04..=0x07 | 0x0c | 0x0d | 0x10..=0x12)) => {
                return Err(NotOpened::SuiteRefused);
            }
            Err(refusal) => {
                return Err(match refused(refusal) {
                    NotOpened::Privilege => NotOpened::SuitePrivilege,
                    NotOpened::Fault(fault) => NotOpened::Suite(fault),
                    other => other,
                });
            }
        }
        let hint = "the BMC fell silent during the login, as some do for an unknown user name";
        let mut answer = self.challenge().await.map_err(|error| silent(&error, hint))?;
        if matches!(answer, Err(Refusal::WrongProof)) {
            // A corrupted datagram looks like a wrong password, which would stop our logins for minutes. So
            // ask once more.
            answer = self.challenge().await.ok().filter(Result::is_ok).unwrap_or(answer);
        }
        let session = answer.map_err(refused)?;
        self.pending = false;
        Ok(session)
    }

    async fn challenge(&mut self) -> io::Result<Result<Session, Refusal>> {
        let exchange = self.socket.exchange(
            HANDSHAKE_WAITS,
            self.handshake,
            Handshake::challenge,
            Handshake::challenged,
        );
        Ok(exchange.await?.0)
    }
}

impl Drop for HalfOpen<'_> {
    fn drop(&mut self) {
        let mut goodbyes = self.handshake.abandon_surplus();
        if self.pending {
            goodbyes.extend(self.handshake.abandon());
        }
        goodbyes.iter().for_each(|goodbye| self.socket.post(goodbye));
    }
}

/// `None` for what the BMC does not support.
pub(super) fn optional<T>(answer: Result<T, BmcFault>) -> Result<Option<T>, BmcFault> {
    match answer {
        Err(fault) if fault.kind == FaultKind::Unsupported => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn unreachable(why: impl ToString) -> BmcFault {
    BmcFault::new(FaultKind::Unreachable, why.to_string())
}

fn silent(error: &io::Error, hint: &str) -> NotOpened {
    match error.kind() {
        io::ErrorKind::TimedOut => NotOpened::Suite(unreachable(hint)),
        _ => NotOpened::Fault(unreachable(format!("cannot reach the BMC over IPMI: {error}"))),
    }
}

fn refused(refusal: Refusal) -> NotOpened {
    let fault = |kind, why: &str| NotOpened::Fault(BmcFault::new(kind, why));
    match refusal {
        Refusal::Status(0x01 | 0x0b) => fault(FaultKind::Busy(None), "the BMC has no free IPMI session"),
        Refusal::Status(0x09 | 0x0a) => NotOpened::Privilege,
        Refusal::Status(0x0c | 0x0d) => fault(
            FaultKind::LoginRefused,
            "the BMC refused the user name; check it, and that the account may use IPMI over LAN",
        ),
        Refusal::WrongProof => fault(
            FaultKind::LoginRefused,
            "the BMC has another password for this account; some keep only the first 16 characters",
        ),
        Refusal::Status(status) => {
            NotOpened::Suite(unreachable(format!("the BMC broke off the login (RMCP+ status {status:#04x})")))
        }
        Refusal::OtherAlgorithms => {
            NotOpened::Suite(unreachable("the BMC chose other algorithms than those of the cipher suite"))
        }
    }
}
