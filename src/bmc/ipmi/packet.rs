//! RMCP+ datagrams, and the keys that encrypt and sign them. No I/O and no randomness.

use aes::Aes128;
use cbc::cipher::{Block, BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use hmac::{Hmac, KeyInit, Mac};
use ipmi_rs_core::connection::Message;
use sha1::Sha1;
use sha2::Sha256;

/// RMCP version 1, no acknowledgement, class IPMI, and then the format byte of RMCP+.
const PREFIX: [u8; 5] = [0x06, 0x00, 0xff, 0x07, 0x06];
/// The payload type of an IPMI message that is both encrypted and authenticated.
const SEALED: u8 = 0xc0;
const BMC: u8 = 0x20;
const CONSOLE: u8 = 0x81;
const BLOCK: usize = 16;

/// The cipher suites that authenticate and encrypt. No other is offered or accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Suite {
    /// Suite 3.
    Sha1,
    /// Suite 17.
    Sha256,
}

/// A keyed hash under one suite.
#[derive(Clone)]
pub(super) enum Signer {
    Sha1(Hmac<Sha1>),
    Sha256(Hmac<Sha256>),
}

impl Suite {
    /// The numbers of its authentication, integrity and confidentiality algorithms.
    pub(super) fn algorithms(self) -> [u8; 3] {
        match self {
            Self::Sha1 => [1, 1, 1],
            Self::Sha256 => [3, 4, 1],
        }
    }

    /// The length of a whole authentication code, and of the truncated one in a packet.
    pub(super) fn code_lengths(self) -> (usize, usize) {
        match self {
            Self::Sha1 => (20, 12),
            Self::Sha256 => (32, 16),
        }
    }

    pub(super) fn signer(self, key: &[u8]) -> Signer {
        const ANY_LENGTH: &str = "HMAC takes a key of any length";
        match self {
            Self::Sha1 => Signer::Sha1(Hmac::new_from_slice(key).expect(ANY_LENGTH)),
            Self::Sha256 => Signer::Sha256(Hmac::new_from_slice(key).expect(ANY_LENGTH)),
        }
    }
}

impl Signer {
    /// The authentication code for `parts`, padded with zeros.
    pub(super) fn sign(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut code = [0; 32];
        match self {
            Self::Sha1(mac) => code[..20].copy_from_slice(&fed(mac, parts).finalize().into_bytes()),
            Self::Sha256(mac) => code.copy_from_slice(&fed(mac, parts).finalize().into_bytes()),
        }
        code
    }

    /// Whether the code for `parts` starts with `code`, in constant time. The caller fixes its length.
    pub(super) fn verifies(&self, parts: &[&[u8]], code: &[u8]) -> bool {
        match self {
            Self::Sha1(mac) => fed(mac, parts).verify_truncated_left(code).is_ok(),
            Self::Sha256(mac) => fed(mac, parts).verify_truncated_left(code).is_ok(),
        }
    }
}

fn fed<M: Mac + Clone>(mac: &M, parts: &[&[u8]]) -> M {
    parts.iter().fold(mac.clone(), Mac::chain_update)
}

/// A datagram with the given payload and, so far, no trailer.
pub(super) fn frame(kind: u8, session: [u8; 4], sequence: u32, payload: &[&[u8]]) -> Vec<u8> {
    let length: usize = payload.iter().map(|part| part.len()).sum();
    let mut datagram = Vec::with_capacity(length + 40);
    let header: [&[u8]; 5] =
        [&PREFIX, &[kind], &session, &sequence.to_le_bytes(), &(length as u16).to_le_bytes()];
    for part in header.iter().chain(payload) {
        datagram.extend_from_slice(part);
    }
    datagram
}

/// The payload of `datagram`, if it is whole and of the type `kind`.
pub(super) fn payload(kind: u8, datagram: &[u8]) -> Option<&[u8]> {
    let (header, rest) = datagram.split_first_chunk::<16>()?;
    let length = u16::from_le_bytes([header[14], header[15]]);
    (header[0] == PREFIX[0] && header[3..5] == PREFIX[3..] && header[5] == kind)
        .then(|| rest.get(..length.into()))?
}

/// An answer to a request.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Reply {
    /// The completion code; zero is success.
    pub(super) code: u8,
    pub(super) data: Vec<u8>,
}

/// An established session.
///
/// Each request gets a number that is never used again, and only a reply with that number is
/// accepted. So a late or replayed reply cannot answer a later question.
pub(super) struct Session {
    suite: Suite,
    integrity: Signer,
    cipher_key: [u8; BLOCK],
    /// The session ID in the packets that we receive.
    console_id: [u8; 4],
    /// The session ID in the packets that we send.
    pub(super) bmc_id: [u8; 4],
    datagrams: u32,
    requests: u8,
}

impl Session {
    /// Request numbers have six bits.
    pub(super) const MOST_REQUESTS: u8 = 63;

    /// Derives the keys from the session integrity key.
    pub(super) fn new(suite: Suite, secret: &Signer, console_id: [u8; 4], bmc_id: [u8; 4]) -> Self {
        // The constants stay 20 bytes long under SHA-256.
        let integrity = suite.signer(&secret.sign(&[&[1; 20]])[..suite.code_lengths().0]);
        let mut cipher_key = [0; BLOCK];
        cipher_key.copy_from_slice(&secret.sign(&[&[2; 20]])[..BLOCK]);
        Self { suite, integrity, cipher_key, console_id, bmc_id, datagrams: 0, requests: 0 }
    }

    /// How many requests have been begun.
    pub(super) fn requests(&self) -> u8 {
        self.requests
    }

    /// Moves on to a new request. False once the numbers are used up.
    pub(super) fn begin_request(&mut self) -> bool {
        let room = self.requests < Self::MOST_REQUESTS;
        self.requests += u8::from(room);
        room
    }

    /// One copy of the current request.
    pub(super) fn request(&mut self, message: &Message) -> Vec<u8> {
        let checksum = |bytes: &[u8]| bytes.iter().fold(0u8, |sum, byte| sum.wrapping_sub(*byte));
        let target = [BMC, message.netfn_raw() << 2];
        let source = [CONSOLE, self.requests << 2, message.cmd()];
        let last = checksum(&source).wrapping_add(checksum(message.data()));
        self.seal(&[&target, &[checksum(&target)], &source, message.data(), &[last]])
    }

    /// Encrypts `parts` and signs the result.
    pub(super) fn seal(&mut self, parts: &[&[u8]]) -> Vec<u8> {
        self.datagrams += 1;
        // The first block holds a counter. Encrypted, it is an unpredictable IV for the rest.
        let mut text = Vec::with_capacity(3 * BLOCK);
        text.extend(u128::from(self.datagrams).to_le_bytes());
        parts.iter().for_each(|part| text.extend_from_slice(part));
        let padding = (BLOCK - 1 - text.len() % BLOCK) as u8;
        text.extend((1..=padding).chain([padding]));
        cbc::Encryptor::<Aes128>::new(&self.cipher_key.into(), &Default::default())
            .encrypt_blocks(Block::<Aes128>::slice_as_chunks_mut(&mut text).0);

        let mut datagram = frame(SEALED, self.bmc_id, self.datagrams, &[&text]);
        // Whole cipher blocks always leave the same two bytes to pad.
        datagram.extend([0xff, 0xff, 2, 0x07]);
        let code = self.integrity.sign(&[&datagram[4..]]);
        datagram.extend(&code[..self.suite.code_lengths().1]);
        datagram
    }

    /// The reply in `datagram`, if it is genuine and answers the current request, `message`.
    pub(super) fn reply(&self, message: &Message, datagram: &[u8]) -> Option<Reply> {
        let (signed, code) = datagram.split_at(datagram.len().checked_sub(self.suite.code_lengths().1)?);
        let sealed = payload(SEALED, signed)?;
        if signed[6..10] != self.console_id
            || sealed.len() % BLOCK != 0
            || !self.integrity.verifies(&[&signed[4..]], code)
        {
            return None;
        }
        let mut text = sealed.to_vec();
        cbc::Decryptor::<Aes128>::new(&self.cipher_key.into(), &Default::default())
            .decrypt_blocks(Block::<Aes128>::slice_as_chunks_mut(&mut text).0);
        let padding = usize::from(text.pop()?);
        // Some Supermicro boards get the checksums wrong, and the signature covers the same bytes.
        let &[_, function, _, _, number, command, code, ref data @ .., _] =
            text.get(BLOCK..text.len().checked_sub(padding)?)?
        else {
            return None;
        };
        (function >> 2 == message.netfn_raw() | 1 && number >> 2 == self.requests && command == message.cmd())
            .then(|| Reply { code, data: data.to_vec() })
    }
}
