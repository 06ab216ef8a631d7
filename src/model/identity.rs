//! Which machine a BMC stands for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A system UUID, equal to itself in every byte order that firmware is known to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MachineId(u128);

impl MachineId {
    /// Parses a UUID. Gives `None` for other text, and for the placeholders that many boards share.
    pub fn parse(text: &str) -> Option<Self> {
        const PLACEHOLDERS: [MachineId; 3] =
            [MachineId(0), MachineId(u128::MAX), MachineId::of(0x03000200_0400_0500_0006_000700080009)];
        Some(Self::of(Uuid::parse_str(text.trim()).ok()?.as_u128())).filter(|id| !PLACEHOLDERS.contains(id))
    }

    /// One value for every byte order of `uuid`. SMBIOS reverses the first three fields, and IPMI all sixteen
    /// bytes. Applying the two in turn visits every order that they can make, and the least value is taken.
    const fn of(uuid: u128) -> Self {
        let (mut value, mut least, mut step) = (uuid, uuid, 0);
        while step < 7 {
            value = match step % 2 {
                0 => u128::from_be_bytes(Uuid::from_u128(value).to_bytes_le()),
                _ => value.swap_bytes(),
            };
            least = if value < least { value } else { least };
            step += 1;
        }
        Self(least)
    }
}

impl std::fmt::Display for MachineId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Uuid::from_u128(self.0).fmt(f)
    }
}

/// What a BMC says about its machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Identity {
    /// The system UUID, as reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// The serial number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The SKU, where Dell keeps the service tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sku: Option<String>,
    /// The provider IDs that a Node on this machine may have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub provider_ids: Vec<String>,
    /// The machine's IP addresses. An IPv6 network is written `2001:db8:1::/64`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
}

impl Identity {
    /// The UUID, unless it is absent or a placeholder.
    pub fn machine_id(&self) -> Option<MachineId> {
        self.uuid.as_deref().and_then(MachineId::parse)
    }

    /// Whether the serial number or the SKU is `serial`.
    pub(crate) fn has_serial(&self, serial: &str) -> bool {
        [&self.serial, &self.sku]
            .into_iter()
            .flatten()
            .any(|own| own.trim().eq_ignore_ascii_case(serial.trim()))
    }

    /// Whether `now` is the same machine as this earlier identity.
    ///
    /// Two different serial numbers always mean no. Otherwise the best identifier decides: the provider IDs,
    /// then the UUID, then the serial number.
    pub fn is_still(&self, now: &Self) -> bool {
        if self == now {
            true
        } else if self.serial.is_some() && now.serial.is_some() && self.serial != now.serial {
            false
        } else if !self.provider_ids.is_empty() {
            self.provider_ids == now.provider_ids
        } else if self.machine_id().is_some() || now.machine_id().is_some() {
            self.machine_id() == now.machine_id()
        } else {
            self.serial == now.serial
        }
    }

    /// The best identifier, for messages.
    pub(crate) fn describe(&self) -> String {
        match (self.provider_ids.first(), &self.uuid, &self.serial) {
            (Some(id), ..) => id.clone(),
            (_, Some(uuid), serial) if self.machine_id().is_some() || serial.is_none() => {
                format!("UUID {uuid}")
            }
            (.., Some(serial)) => format!("serial {serial}"),
            _ => "no UUID or serial".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_is_the_same_in_every_known_byte_order() {
        let id = MachineId::parse("00112233-4455-6677-8899-aabbccddeeff");
        assert!(id.is_some());
        for other in [
            "33221100-5544-7766-8899-AABBCCDDEEFF",
            "ffeeddcc-bbaa-9988-7766-554433221100",
            "ccddeeff-aabb-8899-7766-554433221100",
            "ffeeddcc-bbaa-9988-6677-445500112233",
        ] {
            assert_eq!(MachineId::parse(other), id, "{other}");
        }
        assert_ne!(MachineId::parse("00112233-4455-6677-8899-aabbccddeef0"), id);
    }

    #[test]
    fn placeholders_prove_nothing_but_a_zero_prefix_is_fine() {
        for placeholder in [
            "",
            "00000000-0000-0000-0000-000000000000",
            "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
            "03000200-0400-0500-0006-000700080009",
            "00020003-0004-0005-0006-000700080009",
        ] {
            assert_eq!(MachineId::parse(placeholder), None, "{placeholder}");
        }
        assert!(MachineId::parse("00000000-0000-0000-0000-7CC25550A8FF").is_some());
    }
}
