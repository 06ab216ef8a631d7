//! Ctrl-C and SIGTERM, for commands that have something to finish.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// From now on, either signal cancels the token and no longer ends the process.
pub(super) fn on_signal() -> anyhow::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        futures::future::select(Box::pin(interrupt.recv()), Box::pin(terminate.recv())).await;
        cancel.cancel();
    });
    Ok(token)
}
