//! The three exchanges that open an RMCP+ session. No I/O and no randomness.
//!
//! A request that is sent again carries a new tag, and only the answer to the latest copy counts. That is
//! because a BMC draws a new ID or nonce for each copy, which makes its earlier answers useless. A refusal
//! counts, whichever copy it is for.

use secrecy::{ExposeSecret, SecretSlice, SecretString};

use super::packet::{Session, Signer, Suite, frame, payload};
use crate::bmc::Login;

const OPEN: u8 = 0x10;
const RAKP1: u8 = 0x12;
const RAKP3: u8 = 0x14;
/// In the role byte: find the account by its name alone.
const BY_NAME: u8 = 0x10;
const INVALID_CHECK_VALUE: u8 = 0x0f;
/// How many extra sessions are remembered. It is more than the copies of a request that we ever send.
const MOST_SURPLUS: usize = 8;

/// A login, within the protocol's lengths.
pub(super) struct Account<'a> {
    name: &'a str,
    password: &'a SecretString,
    kg: Option<SecretSlice<u8>>,
}

impl<'a> Account<'a> {
    /// Refuses a name, password or key that is too long for IPMI. If it were truncated, the login would fail
    /// and count towards a lock-out.
    pub(super) fn new(Login { username: name, password, kg, .. }: Login<'a>) -> Result<Self, &'static str> {
        let kg = match kg.map(ExposeSecret::expose_secret) {
            None | Some("") => None,
            Some(text) => Some(match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
                Some(digits) => {
                    hex::decode(digits).or(Err("kg starts with 0x but is not pairs of hex digits"))?
                }
                None => text.into(),
            }),
        };
        if name.len() > 16 {
            return Err("an IPMI user name has at most 16 bytes");
        }
        if password.expose_secret().len() > 20 {
            return Err("an IPMI password has at most 20 bytes; a BMC may have kept only the first 16 or 20");
        }
        if kg.as_ref().is_some_and(|key| key.len() > 20) {
            return Err("kg has at most 20 bytes; write hex digits with 0x before them");
        }
        // A key of zeros is how a BMC says that it has none.
        let kg = kg.filter(|key| key.iter().any(|byte| *byte != 0)).map(Into::into);
        Ok(Self { name, password, kg })
    }
}

/// Why an answer does not lead on to the next exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The BMC sent this RMCP+ status code.
    Status(u8),
    /// It chose algorithms that we did not propose.
    OtherAlgorithms,
    /// The BMC's proof does not match our password or key.
    WrongProof,
}

/// `None` for a datagram that is not the awaited answer.
pub(super) type Answer<T> = Option<Result<T, Refusal>>;

/// One attempt to open a session.
pub(super) struct Handshake {
    suite: Suite,
    /// The role, the name's length and the name, as every proof covers them.
    account: Vec<u8>,
    password: Signer,
    kg: Option<Signer>,
    tag: u8,
    console_id: [u8; 4],
    console_nonce: [u8; 16],
    /// What the BMC has told us so far.
    bmc_id: Option<[u8; 4]>,
    bmc_nonce: [u8; 16],
    bmc_guid: [u8; 16],
    /// The sessions that the BMC set aside for earlier copies of our request.
    surplus: Vec<[u8; 4]>,
}

impl Handshake {
    pub(super) fn new(login: &Account, suite: Suite, privilege: u8, random: [u8; 20]) -> Self {
        let [a, b, c, d, console_nonce @ ..] = random;
        Self {
            suite,
            account: [&[BY_NAME | privilege, login.name.len() as u8], login.name.as_bytes()].concat(),
            password: suite.signer(login.password.expose_secret().as_bytes()),
            kg: login.kg.as_ref().map(|key| suite.signer(key.expose_secret())),
            // A refusal may be matched by its tag alone, so no two attempts should start alike.
            tag: d,
            // Zero means "no session".
            console_id: [a | 1, b, c, d],
            console_nonce,
            bmc_id: None,
            bmc_nonce: [0; 16],
            bmc_guid: [0; 16],
            surplus: Vec::new(),
        }
    }

    pub(super) fn open_request(&mut self) -> Vec<u8> {
        let [authentication, integrity, cipher] = self.suite.algorithms();
        let proposal = [
            [0, 0, 0, 8, authentication, 0, 0, 0],
            [1, 0, 0, 8, integrity, 0, 0, 0],
            [2, 0, 0, 8, cipher, 0, 0, 0],
        ];
        let head = [self.next_tag(), self.account[0] & !BY_NAME, 0, 0];
        frame(OPEN, [0; 4], 0, &[&head, &self.console_id, proposal.as_flattened()])
    }

    pub(super) fn opened(&mut self, datagram: &[u8]) -> Answer<()> {
        if let Some(&[tag, 0, _, _, _, _, _, _, a, b, c, d, ..]) = payload(OPEN + 1, datagram)
            && tag != self.tag
            && self.surplus.len() < MOST_SURPLUS
        {
            self.surplus.push([a, b, c, d]);
        }
        let body = match self.answer(OPEN, datagram)? {
            Ok(body) => body.first_chunk::<28>()?,
            Err(refusal) => return Some(Err(refusal)),
        };
        self.bmc_id = body.first_chunk().copied();
        let chosen = [body[8], body[16], body[24]].map(|algorithm| algorithm & 0x3f);
        Some(if chosen == self.suite.algorithms() { Ok(()) } else { Err(Refusal::OtherAlgorithms) })
    }

    /// RAKP 1, which asks the BMC to show that it knows the password.
    pub(super) fn challenge(&mut self) -> Vec<u8> {
        let head = [self.next_tag(), 0, 0, 0];
        let (role, name) = self.account.split_at(1);
        frame(RAKP1, [0; 4], 0, &[&head, &self.bmc_id(), &self.console_nonce, role, &[0, 0], name])
    }

    /// Checks RAKP 2, and gives the session that the last exchange will activate.
    pub(super) fn challenged(&mut self, datagram: &[u8]) -> Answer<Session> {
        let body = match self.answer(RAKP1, datagram)? {
            Ok(body) => body,
            Err(refusal) => return Some(Err(refusal)),
        };
        let (nonce, rest) = body.split_first_chunk()?;
        let (guid, proof) = rest.split_first_chunk()?;
        let proof = proof.get(..self.suite.code_lengths().0)?;
        (self.bmc_nonce, self.bmc_guid) = (*nonce, *guid);
        let covered: [&[u8]; 6] =
            [&self.console_id, &self.bmc_id(), &self.console_nonce, nonce, guid, &self.account];
        Some(match self.password.verifies(&covered, proof) {
            true => Ok(Session::new(self.suite, &self.secret(), self.console_id, self.bmc_id())),
            false => Err(Refusal::WrongProof),
        })
    }

    /// RAKP 3, which shows that we know the password.
    pub(super) fn proof(&mut self) -> Vec<u8> {
        let head = [self.next_tag(), 0, 0, 0];
        let code = self.password.sign(&[&self.bmc_nonce, &self.console_id, &self.account]);
        frame(RAKP3, [0; 4], 0, &[&head, &self.bmc_id(), &code[..self.suite.code_lengths().0]])
    }

    /// Checks RAKP 4, which shows that both sides have the same Kg.
    pub(super) fn proved(&mut self, datagram: &[u8]) -> Answer<()> {
        let proof = match self.answer(RAKP3, datagram)? {
            Ok(body) => body.get(..self.suite.code_lengths().1)?,
            Err(refusal) => return Some(Err(refusal)),
        };
        let genuine = self.secret().verifies(&[&self.console_nonce, &self.bmc_id(), &self.bmc_guid], proof);
        Some(if genuine { Ok(()) } else { Err(Refusal::WrongProof) })
    }

    /// A RAKP 3 that gives up, so that the BMC frees the half-open session, if there is one.
    pub(super) fn abandon(&mut self) -> Option<Vec<u8>> {
        let bmc_id = self.bmc_id.take()?;
        Some(self.give_up(bmc_id))
    }

    /// Such a RAKP 3 for each session that the BMC opened for an earlier copy. Some BMCs have only four
    /// sessions.
    pub(super) fn abandon_surplus(&mut self) -> Vec<Vec<u8>> {
        let mut surplus = std::mem::take(&mut self.surplus);
        surplus.retain(|id| Some(*id) != self.bmc_id);
        surplus.into_iter().map(|id| self.give_up(id)).collect()
    }

    fn give_up(&mut self, bmc_id: [u8; 4]) -> Vec<u8> {
        frame(RAKP3, [0; 4], 0, &[&[self.next_tag(), INVALID_CHECK_VALUE, 0, 0], &bmc_id])
    }

    /// What follows the status and our ID in the answer to the latest request, of type `request`.
    fn answer<'a>(&self, request: u8, datagram: &'a [u8]) -> Answer<&'a [u8]> {
        match *payload(request + 1, datagram)? {
            // A refusal may stop after its status. OpenBMC leaves the tag and the ID at zero.
            [tag, status @ 1..=255, ref rest @ ..] => {
                let ours = tag == self.tag || tag == 0 || rest.get(2..6) == Some(&self.console_id);
                ours.then_some(Err(Refusal::Status(status)))
            }
            [tag, 0, _, _, ref rest @ ..] if tag == self.tag => rest.strip_prefix(&self.console_id).map(Ok),
            _ => None,
        }
    }

    /// The session integrity key.
    fn secret(&self) -> Signer {
        let key = self.kg.as_ref().unwrap_or(&self.password);
        let secret = key.sign(&[&self.console_nonce, &self.bmc_nonce, &self.account]);
        self.suite.signer(&secret[..self.suite.code_lengths().0])
    }

    fn bmc_id(&self) -> [u8; 4] {
        self.bmc_id.unwrap_or_default()
    }

    fn next_tag(&mut self) -> u8 {
        self.tag = self.tag.wrapping_add(1);
        self.tag
    }
}
