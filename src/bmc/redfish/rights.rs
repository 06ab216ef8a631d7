//! Whether the account may reset the machine, as far as the BMC shows it.

use serde_json::Value;

use super::{client::Client, reply::Resource};
use crate::model::{BmcFault, FaultKind};

/// Where the account's own resource is.
#[derive(Clone, Default)]
pub(super) enum Account {
    #[default]
    NotSought,
    At(Box<str>),
    /// The BMC does not show it, and asking again might count as a failed login.
    Hidden,
}

/// Whether the account may control power, if the BMC shows that, and where to look next time.
pub(super) async fn may_control(client: Client<'_>, known: Account) -> (Option<bool>, Account) {
    let look = async {
        let links = match &known {
            Account::Hidden => Vec::new(),
            Account::At(link) => vec![link.to_string()],
            Account::NotSought => client.optional_members("/redfish/v1/AccountService/Accounts").await?,
        };
        for link in links {
            // An account without the right to manage users may read only itself.
            let reply = client.get(&link).await?;
            match reply.status {
                _ if reply.may_refuse_login() => break,
                403 | 404 => continue,
                _ => {}
            }
            let account = reply.resource()?;
            if account.text("/UserName") == Some(client.login.username) {
                return Ok((judge(client, &account).await?, Account::At(link.into())));
            }
        }
        Ok((None, if matches!(known, Account::At(_)) { Account::NotSought } else { Account::Hidden }))
    };
    look.await.unwrap_or_else(|fault: BmcFault| match fault.kind {
        FaultKind::Unreachable | FaultKind::Busy(_) => (None, known),
        _ => (None, Account::Hidden),
    })
}

async fn judge(client: Client<'_>, account: &Value) -> Result<Option<bool>, BmcFault> {
    // iLO grants rights one by one, and calls an account with only this one ReadOnly.
    for vendor in ["Hpe", "Hp"] {
        if let Some(may) = account["Oem"][vendor]["Privileges"]["VirtualPowerAndResetPriv"].as_bool() {
            return Ok(Some(may));
        }
    }
    Ok(match (account.text("/RoleId"), account.link("/Links/Role")) {
        (Some("Administrator" | "Operator"), _) => Some(true),
        (Some("ReadOnly"), _) => Some(false),
        (_, None) => None,
        (_, Some(link)) => {
            let role = client.optional(link).await?.unwrap_or_default();
            let assigned = role.items("/AssignedPrivileges");
            if assigned.iter().any(|privilege| privilege == "ConfigureComponents") {
                Some(true)
            } else {
                // A vendor's own privilege may be the one for power.
                (!assigned.is_empty() && role.items("/OemPrivileges").is_empty()).then_some(false)
            }
        }
    })
}
