//! What a BMC's answer means, in the many shapes that vendors give it.

use std::time::Duration;

use reqwest::header::{AsHeaderName, HeaderMap, RETRY_AFTER};
use serde_json::Value;

use crate::model::{BmcFault, FaultKind, printable};

const PASSWORD_CHANGE: &str = "PasswordChangeRequired";

pub(super) struct Reply {
    pub(super) path: String,
    /// The BMC was addressed by a DNS name.
    pub(super) by_name: bool,
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    /// The JSON, or what is wrong with the body.
    pub(super) body: Result<Value, String>,
    pub(super) certificate: Option<[u8; 32]>,
}

/// Lenient reading of a resource, in which any property may be absent, null or of another type.
pub(super) trait Resource {
    /// The string at `pointer`, unless it is blank.
    fn text(&self, pointer: &str) -> Option<&str>;
    /// The array at `pointer`, or a lone object as an array of one.
    fn items(&self, pointer: &str) -> &[Value];
    /// Where the link at `pointer` leads.
    fn link(&self, pointer: &str) -> Option<&str>;
    /// Where the links at `pointer` lead.
    fn links(&self, pointer: &str) -> Vec<&str>;
}

impl Resource for Value {
    fn text(&self, pointer: &str) -> Option<&str> {
        Some(self.pointer(pointer)?.as_str()?.trim()).filter(|text| !text.is_empty())
    }

    fn items(&self, pointer: &str) -> &[Value] {
        match self.pointer(pointer) {
            Some(Value::Array(items)) => items,
            Some(item @ Value::Object(_)) => std::slice::from_ref(item),
            _ => &[],
        }
    }

    fn link(&self, pointer: &str) -> Option<&str> {
        self.pointer(pointer)?.text("/@odata.id")
    }

    fn links(&self, pointer: &str) -> Vec<&str> {
        self.items(pointer).iter().filter_map(|item| item.link("")).collect()
    }
}

/// A link as it is compared: iLO adds a final slash to some.
pub(super) fn bare(link: &str) -> &str {
    link.trim_end_matches('/')
}

/// The last segment of a link.
pub(super) fn leaf(link: &str) -> &str {
    bare(link).rsplit('/').next().unwrap_or_default()
}

impl Reply {
    pub(super) fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Any 2xx, whatever the body says: iLO 4 and Huawei put their success under `error`.
    pub(super) fn accepted(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The resource does not exist, or needs a licence that the BMC lacks.
    pub(super) fn absent(&self) -> bool {
        matches!(self.status, 404 | 405 | 410 | 501) || self.unlicensed()
    }

    fn unlicensed(&self) -> bool {
        matches!(self.status, 400 | 402 | 403) && self.mentions("licens")
    }

    /// Whether `word` is anywhere in the body, in any case. Vendors agree on no field for an error's cause.
    pub(super) fn mentions(&self, word: &str) -> bool {
        self.body.as_ref().is_ok_and(|body| body.to_string().to_lowercase().contains(&word.to_lowercase()))
    }

    /// A 403 that names no cause. It may mean missing rights, but PiKVM also sends it for a wrong password.
    pub(super) fn forbids_without_cause(&self) -> bool {
        self.status == 403
            && !["privilege", "licens", PASSWORD_CHANGE].iter().any(|cause| self.mentions(cause))
    }

    /// Whether the login may be at fault, so that more requests could lock the account.
    pub(super) fn may_refuse_login(&self) -> bool {
        self.status == 401 || self.forbids_without_cause()
    }

    /// What a 403 means if the login is known to be good.
    pub(super) fn lacks_rights(&self) -> BmcFault {
        self.fault(FaultKind::Forbidden, ": give the account the right to do this")
    }

    /// The resource that was asked for.
    pub(super) fn resource(self) -> Result<Value, BmcFault> {
        let problem = match self.body {
            _ if !self.accepted() => return Err(self.read_fault()),
            Ok(body @ Value::Object(_)) => return Ok(body),
            Ok(_) => "not a JSON object".into(),
            Err(problem) => problem,
        };
        Err(BmcFault::new(FaultKind::Unreachable, format!("the BMC's answer for {} is {problem}", self.path)))
    }

    /// The last part of the error's message ID, which is the same in every registry version.
    /// The prose beside it is left out, since it may repeat a password or an image's URL.
    pub(super) fn message_id(&self) -> Option<String> {
        let body = self.body.as_ref().ok()?;
        let detail = ["/error/@Message.ExtendedInfo", "/@Message.ExtendedInfo", "/Messages"]
            .into_iter()
            .flat_map(|pointer| body.items(pointer))
            .find_map(|message| message.text("/MessageId").or(message.text("/MessageID")));
        Some(printable(detail.or(body.text("/error/code"))?.rsplit('.').next()?, 60))
    }

    fn fault(&self, kind: FaultKind, advice: &str) -> BmcFault {
        let id = self.message_id().map(|id| format!(" {id}")).unwrap_or_default();
        BmcFault::new(kind, format!("the BMC answered {}{id} for {}{advice}", self.status, self.path))
    }

    fn busy(&self) -> FaultKind {
        let seconds = self.header(RETRY_AFTER).and_then(|value| value.trim().parse::<u64>().ok());
        FaultKind::Busy(seconds.map(|seconds| Duration::from_secs(seconds.min(300))))
    }

    /// The refusals that mean the same for a read and a write.
    fn refusal(&self) -> Option<BmcFault> {
        Some(match self.status {
            401 => BmcFault::new(FaultKind::LoginRefused, "the BMC refused the user name or password"),
            _ if self.mentions(PASSWORD_CHANGE) => {
                self.fault(FaultKind::Forbidden, ": the account's password must be changed first")
            }
            _ if self.unlicensed() => {
                self.fault(FaultKind::Forbidden, ": it needs a licence; add one, or use ipmi://")
            }
            403 => self.lacks_rights(),
            429 | 503 => self.fault(self.busy(), ": it is busy"),
            _ => return None,
        })
    }

    /// What a failed read means.
    pub(super) fn read_fault(&self) -> BmcFault {
        if self.forbids_without_cause() {
            let advice = ": it refused the user name or password, or the account may not log in";
            return self.fault(FaultKind::LoginRefused, advice);
        }
        self.refusal().unwrap_or_else(|| match self.status {
            400 if self.by_name => self.fault(
                FaultKind::Unreachable,
                ": some BMCs refuse a DNS name that they do not know, so try the IP address",
            ),
            404 => self.fault(FaultKind::Unreachable, ": check the address, and that Redfish is enabled"),
            _ => self.fault(FaultKind::Unreachable, ""),
        })
    }

    /// What a failed write means. Only a refusal promises that nothing happened.
    pub(super) fn write_fault(&self) -> BmcFault {
        let id = self.message_id().unwrap_or_default();
        let never =
            ["NotSupported", "NotInList", "Unknown", "NotWritable"].iter().any(|end| id.ends_with(end));
        self.refusal().unwrap_or_else(|| match self.status {
            404 | 410 => self.fault(FaultKind::Unreachable, ""),
            400 | 409 if !never => self.fault(self.busy(), ": it is not ready for this"),
            400..=499 | 501 => self.fault(FaultKind::Unsupported, ": it does not take this request"),
            _ => self.fault(FaultKind::OutcomeUnknown, ", and may have acted all the same"),
        })
    }
}
