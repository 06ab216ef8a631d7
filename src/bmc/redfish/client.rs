//! Requests with a login: Basic by default, or a session that hosts on one BMC share.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{
    Method,
    header::{AUTHORIZATION, ETAG, HeaderValue, IF_MATCH, LOCATION},
};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    http::{CONNECT_TIME, HttpEndpoint, Request},
    reply::{Reply, Resource, bare},
};
use crate::{
    bmc::Login,
    model::{BmcFault, FaultKind},
};

pub(super) const ROOT: &str = "/redfish/v1/";
const TOKEN: &str = "x-auth-token";
/// Long enough to deliver a logout. Its answer is not needed.
const LOGOUT_TIME: Duration = CONNECT_TIME.saturating_add(Duration::from_secs(2));
/// The most members of a collection that are read one by one.
pub(super) const MEMBERS: usize = 64;

/// The one session of a credential on a BMC, if it is open.
pub(super) type SessionSlot = Mutex<Option<Session>>;

pub(super) struct Session {
    endpoint: HttpEndpoint,
    token: HeaderValue,
    link: Option<String>,
}

impl Session {
    async fn open(endpoint: HttpEndpoint, login: Value) -> Result<Self, BmcFault> {
        // The root needs no login, and some BMCs fail if they get two kinds of login at once.
        let root = match endpoint.exchange(&Request::new(Method::GET, ROOT, None)).await? {
            reply if reply.status == 400 => return Err(reply.read_fault()),
            reply => reply.body.unwrap_or_default(),
        };
        let sessions = root.link("/Links/Sessions").unwrap_or("/redfish/v1/SessionService/Sessions");
        // However this ends, the request that needed the session has not been sent.
        let reply = (endpoint.exchange(&Request::new(Method::POST, sessions, Some(&login))).await).map_err(
            |fault| match fault.kind {
                FaultKind::OutcomeUnknown => BmcFault { kind: FaultKind::Unreachable, ..fault },
                _ => fault,
            },
        )?;
        let Some(mut token) = reply.headers.get(TOKEN).filter(|_| reply.accepted()).cloned() else {
            return Err(match reply.status {
                400 if reply.message_id().is_some_and(|id| id.contains("Limit")) => {
                    BmcFault { kind: FaultKind::Busy(None), ..reply.read_fault() }
                }
                // This may be a wrong password, and then trying again would lock the account.
                400 => BmcFault { kind: FaultKind::LoginRefused, ..reply.read_fault() },
                200..300 | 404 | 405 | 501 => {
                    BmcFault::new(FaultKind::Unsupported, "the BMC offers no sessions; use the Basic login")
                }
                _ => reply.read_fault(),
            });
        };
        token.set_sensitive(true);
        // Only the path is kept: behind NAT, a BMC names itself by an address that is not ours.
        let link = reply.header(LOCATION).or(reply.body.as_ref().ok().and_then(|body| body.link("")));
        let link = link.map(|link| url::Url::parse(link).map_or(link.into(), |url| url.path().into()));
        Ok(Self { endpoint, token, link })
    }

    /// The request that ends the session, the first time that it is asked for.
    fn logout(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let (link, endpoint, token) = (self.link.take()?, self.endpoint.clone(), self.token.clone());
        Some(async move {
            let mut request = Request { time: LOGOUT_TIME, ..Request::new(Method::DELETE, &link, None) };
            request.headers.insert(TOKEN, token);
            if let Err(fault) = endpoint.exchange(&request).await {
                tracing::debug!(%fault, "a Redfish session is left to time out");
            }
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let (Some(logout), Ok(runtime)) = (self.logout(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(logout);
        }
    }
}

/// Ends the session in `slot`, if there is one.
pub(super) async fn close(slot: &SessionSlot) {
    let logout = slot.lock().await.take().and_then(|mut session| session.logout());
    if let Some(logout) = logout {
        logout.await;
    }
}

/// A BMC and a login, for the length of one call.
#[derive(Clone, Copy)]
pub(super) struct Client<'a> {
    pub(super) endpoint: &'a HttpEndpoint,
    pub(super) session: Option<&'a Arc<SessionSlot>>,
    pub(super) login: Login<'a>,
}

impl Client<'_> {
    async fn request(&self, mut request: Request<'_>) -> Result<Reply, BmcFault> {
        let Some(slot) = self.session else {
            // The login is sent without waiting for a challenge, since recent iDRAC and iLO firmware sends
            // none.
            let pair =
                STANDARD.encode(format!("{}:{}", self.login.username, self.login.password.expose_secret()));
            if let Ok(mut value) = HeaderValue::try_from(format!("Basic {pair}")) {
                value.set_sensitive(true);
                request.headers.insert(AUTHORIZATION, value);
            }
            return self.endpoint.exchange(&request).await;
        };
        let mut refused = None;
        loop {
            let (token, fresh) = self.token(slot, refused).await?;
            request.headers.insert(TOKEN, token.clone());
            let reply = self.endpoint.exchange(&request).await?;
            if fresh && reply.forbids_without_cause() {
                return Err(reply.lacks_rights());
            }
            if fresh || !reply.may_refuse_login() {
                return Ok(reply);
            }
            refused = Some(token);
        }
    }

    /// The session's token, and whether it is so new that asking for another would not help.
    async fn token(
        &self,
        slot: &Arc<SessionSlot>,
        refused: Option<HeaderValue>,
    ) -> Result<(HeaderValue, bool), BmcFault> {
        let mut slot = slot.clone().lock_owned().await;
        if let Some(session) = slot.as_ref().filter(|session| Some(&session.token) != refused.as_ref()) {
            return Ok((session.token.clone(), refused.is_some()));
        }
        let endpoint = self.endpoint.clone();
        let login = json!({"UserName": self.login.username, "Password": self.login.password.expose_secret()});
        // This runs in its own task. Otherwise a cancelled call could leave a session open that we do not
        // know of.
        let opening = tokio::spawn(async move {
            if let Some(logout) = slot.take().and_then(|mut old| old.logout()) {
                logout.await;
            }
            Ok((slot.insert(Session::open(endpoint, login).await?).token.clone(), true))
        });
        opening
            .await
            .unwrap_or_else(|_| Err(BmcFault::new(FaultKind::Unreachable, "the login was cut short")))
    }

    pub(super) async fn get(&self, link: &str) -> Result<Reply, BmcFault> {
        let reply = Box::pin(self.request(Request::new(Method::GET, link, None))).await?;
        // Only a resource other than the root or a list proves that the BMC has checked the login.
        let shows_resource = reply.body.as_ref().is_ok_and(|body| body.get("Members").is_none());
        if reply.accepted() && shows_resource && link != ROOT {
            self.login.note_accepted();
        }
        Ok(reply)
    }

    /// A resource that may be absent or unlicensed. It is read after the System, so a refusal here
    /// is about this resource and must not shut the login gate.
    pub(super) async fn optional(&self, link: &str) -> Result<Option<Value>, BmcFault> {
        match self.get(link).await? {
            reply if reply.absent() => Ok(None),
            reply if reply.may_refuse_login() => {
                Err(BmcFault::new(FaultKind::Forbidden, format!("the account may not read {}", reply.path)))
            }
            reply => reply.resource().map(Some),
        }
    }

    /// The links to the members of `collection`, from all of its pages.
    pub(super) async fn members(&self, mut collection: Value) -> Result<Vec<String>, BmcFault> {
        let mut members: Vec<String> = Vec::new();
        for _ in 0..MEMBERS {
            for link in collection.links("/Members") {
                if members.len() <= MEMBERS && !members.iter().any(|known| bare(known) == bare(link)) {
                    members.push(link.into());
                }
            }
            match collection.text("/Members@odata.nextLink") {
                _ if members.len() > MEMBERS => break,
                Some(next) => collection = self.get(next).await?.resource()?,
                None => return Ok(members),
            }
        }
        let message = format!(
            "the BMC lists more than {MEMBERS} members in {}; if these are Systems, add the path of one to the address",
            collection.link("").unwrap_or("a collection"),
        );
        Err(BmcFault::new(FaultKind::Unsupported, message))
    }

    /// The members of a collection that may be absent or unlicensed.
    pub(super) async fn optional_members(&self, link: &str) -> Result<Vec<String>, BmcFault> {
        match self.optional(link).await? {
            Some(collection) => self.members(collection).await,
            None => Ok(Vec::new()),
        }
    }

    async fn write(
        &self,
        method: Method,
        link: &str,
        body: &Value,
        tag: Option<&str>,
    ) -> Result<Reply, BmcFault> {
        let mut request = Request::new(method, link, Some(body));
        request.headers.extend(tag.and_then(|tag| tag.parse().ok()).map(|tag| (IF_MATCH, tag)));
        Box::pin(self.request(request)).await
    }

    async fn tag_of(&self, link: &str) -> Result<Option<String>, BmcFault> {
        let reply = self.get(link).await?;
        if reply.may_refuse_login() {
            return Err(reply.read_fault());
        }
        let in_body = reply.body.as_ref().ok().and_then(|body| body.text("/@odata.etag"));
        Ok(reply.header(ETAG).or(in_body).map(str::to_owned))
    }

    /// Calls an action of `owner`. iDRAC10 refuses an If-Match here, so one is sent only on demand.
    pub(super) async fn act(&self, owner: &str, target: &str, body: &Value) -> Result<Reply, BmcFault> {
        let reply = self.write(Method::POST, target, body, None).await?;
        // Only a read tells a lack of rights from a password that has just been changed.
        if reply.forbids_without_cause()
            && let Ok(read) = self.get(owner).await
            && read.may_refuse_login()
        {
            return Err(read.read_fault());
        }
        if reply.status != 428 {
            return Ok(reply);
        }
        let tag = self.tag_of(owner).await?;
        self.write(Method::POST, target, body, Some(tag.as_deref().unwrap_or("*"))).await
    }

    /// Changes a resource. BMCs differ in the If-Match that they take: the ETag as given, its strong form,
    /// `*` or none.
    pub(super) async fn patch(&self, link: &str, body: &Value) -> Result<Reply, BmcFault> {
        let tag = self.tag_of(link).await?;
        let mut reply = self.write(Method::PATCH, link, body, tag.as_deref()).await?;
        let strong = tag.as_deref().and_then(|tag| tag.strip_prefix("W/"));
        for other in strong.into_iter().map(Some).chain([Some("*"), None]) {
            if matches!(reply.status, 412 | 428) {
                reply = self.write(Method::PATCH, link, body, other).await?;
            }
        }
        Ok(reply)
    }
}
