//! `profctl web`: a page on loopback, over the agent or over a file.

mod api;
mod guard;
mod stalls;

use std::net::{SocketAddr, TcpListener};

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::get;

use self::guard::Guard;
use crate::input::Input;
use crate::{Usage, client, file};

const ASSETS: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("../../web/index.html")),
    ("/style.css", "text/css", include_str!("../../web/style.css")),
    ("/app.js", "text/javascript", include_str!("../../web/app.js")),
    ("/flame.js", "text/javascript", include_str!("../../web/flame.js")),
    ("/format.js", "text/javascript", include_str!("../../web/format.js")),
    ("/stalls.js", "text/javascript", include_str!("../../web/stalls.js")),
    ("/heatmap.js", "text/javascript", include_str!("../../web/heatmap.js")),
];

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    file: file::Flags,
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
    let input = Arc::new(match Input::open(&flags.file, agent)? {
        Input::File(file) => Input::File(file.into_capture()?.into()),
        agent => agent,
    });
    let listener = TcpListener::bind(address).map_err(|error| {
        anyhow!("cannot listen on {address}: {error}; choose another with --listen")
    })?;
    listener.set_nonblocking(true)?;
    let guard = Arc::new(Guard::new()?);
    println!("http://{}/#token={}", listener.local_addr()?, guard.token);
    eprintln!("Open that address in a browser. Ctrl-C to end.");

    let mut routes = Router::new().nest(
        "/api",
        api::routes(Arc::clone(&input))
            .route_layer(from_fn_with_state(guard, guard::require_token)),
    );
    for (path, kind, content) in ASSETS {
        routes = routes.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], content) }));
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
