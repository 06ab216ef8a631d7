//! `powerhand ui`: a read-only page on loopback. The files in `page/` are served as they are.

mod serve;
mod view;
mod watch;

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    process::ExitCode,
};

use anyhow::Context;
use tokio::net::TcpListener;

use super::connect::Connection;
use crate::cluster::{self, Cluster};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The loopback address to serve on; port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8623", value_parser = loopback)]
    listen: SocketAddr,
    #[command(flatten)]
    connection: Connection,
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':');
    match text.parse().or_else(|_| format!("127.0.0.1:{port}").parse::<SocketAddr>()) {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => Err("the page has no login, so it is served on loopback only; from afar, use ssh -L"),
        Err(_) => Err("expected a port, or an address such as 127.0.0.1:8623"),
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let listener = TcpListener::bind(args.listen).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {}; choose another with --listen", args.listen))?;
    let config = args.connection.config().await?;
    let api_server = config.cluster_url.host().unwrap_or_default().to_owned();
    let cluster = Cluster::new(cluster::client(config)?);
    let (reader, watching) = watch::start(cluster.clone()).await?;
    let address = listener.local_addr()?;
    let serving = axum::serve(listener, serve::routes(serve::Site { cluster, api_server, reader }));
    let announced = async {
        println!("http://{address}/");
        if io::stderr().is_terminal() {
            eprintln!("Open that in a browser. The page changes nothing; Ctrl-C stops it.");
        }
        serving.await
    };
    let stop = super::signal::on_signal()?;
    tokio::select! {
        () = stop.cancelled() => {}
        ended = announced => ended?,
        () = watching => {}
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_listened_on() {
        for text in ["80", ":80", "localhost:80", "127.0.0.1:80"] {
            assert_eq!(loopback(text), Ok(([127, 0, 0, 1], 80).into()), "{text}");
        }
        assert!(loopback("[::1]:80").is_ok());
        for text in ["0.0.0.0:80", "[::]:80", "192.0.2.1:80", "example.com:80", ""] {
            assert!(loopback(text).is_err(), "{text}");
        }
    }
}
