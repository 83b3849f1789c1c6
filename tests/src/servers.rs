//! Stock servers under load, on loopback or on a socket of their own.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::process::{Run, Running};
use crate::scratch::Scratch;
use crate::{built, wait_for};

/// Both end when this is dropped. The load also ends by itself, after 15 minutes.
pub struct Loaded {
    pub load: Running,
    pub server: Running,
}

pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// `command` has `ADDRESS` where the server takes that.
pub fn http(scratch: &Scratch, address: &str, command: &str) -> Loaded {
    let server = scratch.run(&command.replace("ADDRESS", address)).start();
    wait_for("the server", || TcpStream::connect(address).ok());
    Loaded {
        load: scratch
            .run(&format!("wrk -t 1 -c 16 -d 900 http://{address}/"))
            .stdout(Stdio::null())
            .start(),
        server,
    }
}

pub fn nginx(scratch: &Scratch) -> Loaded {
    let address = free_address();
    scratch.write("html/index.html", "Some text. ".repeat(200));
    let http_block = format!("http {{ access_log off; server {{ listen {address}; }} }}");
    scratch.write(
        "nginx.conf",
        format!("daemon off; pid nginx.pid; worker_processes 2; events {{}} {http_block}"),
    );
    http(
        scratch,
        &address,
        &format!("nginx -p {} -c nginx.conf -e stderr", scratch.path("").display()),
    )
}

pub fn tokio(scratch: &Scratch) -> Loaded {
    http(scratch, &free_address(), &format!("{} ADDRESS", built("tokio-server").display()))
}

pub fn stripped_go(scratch: &Scratch) -> Loaded {
    scratch.build("go build -ldflags=-s -o server", "server.go");
    http(scratch, &free_address(), "./server ADDRESS")
}

pub fn postgresql(scratch: &Scratch) -> Loaded {
    const BIN: &str = "/usr/lib/postgresql/15/bin";
    let data = scratch.path("data").display().to_string();
    scratch.run("install -d -o postgres data").finish().ok();
    let as_postgres = |line: String| {
        scratch.run(&format!(
            "setpriv --reuid postgres --regid postgres --clear-groups --pdeathsig KILL {BIN}/{line}"
        ))
    };
    as_postgres(format!("initdb --no-sync -A trust {data}")).finish().ok();
    let server =
        as_postgres(format!("postgres -D {data} -k {data} -c listen_addresses= -c fsync=off"))
            .stderr(Stdio::null())
            .start();
    wait_for("PostgreSQL", || {
        (as_postgres(format!("pgbench -h {data} -i")).finish().status == Some(0)).then_some(())
    });
    let mut load = as_postgres(format!("pgbench -h {data} -c 4 -T 14400"));
    Loaded { load: load.stdout(Stdio::null()).stderr(Stdio::null()).start(), server }
}
