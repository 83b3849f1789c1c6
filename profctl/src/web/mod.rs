//! `profctl web`: a page on loopback, over the agent or over a file.

mod api;
mod events;
mod guard;
mod parameters;
mod profile;
mod timeline;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::get;

use self::guard::Guard;
use crate::input::Input;
use crate::{Usage, client, file, source_files};

macro_rules! assets {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = &assets![
    "index.html",
    "style.css",
    "app.js",
    "controls.js",
    "flame.js",
    "format.js",
    "functions.js",
    "heatmap.js",
    "marks.js",
    "memory.js",
    "overview.js",
    "page.js",
    "server.js",
    "stalls.js"
];

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    file: file::Flags,
    #[command(flatten)]
    sources: source_files::Flags,
    /// A loopback address. Port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let address = flags.listen;
    ensure!(
        address.ip().is_loopback(),
        Usage(format!(
            "{address} is not on loopback, and the page has no TLS; forward a port with `ssh -L`"
        ))
    );
    // The page asks again with each click.
    let input = match Input::open(&flags.file, &agent.watched())? {
        Input::File(file) => Input::File(file.into_capture()?.into()),
        agent => agent,
    };
    let listener = TcpListener::bind(address).map_err(|error| {
        anyhow!("cannot listen on {address}: {error}; choose another with --listen")
    })?;
    listener.set_nonblocking(true)?;
    let guard = Arc::new(Guard::new()?);
    println!("http://{}/#token={}", listener.local_addr()?, guard.token);
    eprintln!("Open that address in a browser. Ctrl-C to end.");

    let mut routes = Router::new().nest(
        "/api",
        api::routes(api::Server::new(input, flags.sources.clone()))
            .route_layer(from_fn_with_state(guard, guard::require_token)),
    );
    for &(name, content) in ASSETS {
        let (path, kind) = match name {
            "index.html" => ("", "text/html; charset=utf-8"),
            "style.css" => (name, "text/css"),
            _ => (name, "text/javascript"),
        };
        routes = routes.route(
            &format!("/{path}"),
            get(move || async move { ([(CONTENT_TYPE, kind)], content) }),
        );
    }
    let routes = routes.layer(axum::middleware::from_fn(guard::confine));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()?;
    Ok(runtime.block_on(async {
        axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
    })?)
}
