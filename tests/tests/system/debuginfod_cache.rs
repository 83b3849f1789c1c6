//! What is remembered of a debuginfod server's answers, and for how long.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use system_tests::process::Run;
use system_tests::scratch::Scratch;

const BUILD_ID: &str = "0123456789abcdef01";

/// Gives every request this status. Returns its URL, and the first line of each request.
fn server(status: &'static str) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (asked, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let _ = asked.send(head.first().cloned().unwrap_or_default());
            let _ = write!(
                client,
                "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            );
        }
    });
    (url, requests)
}

fn app() -> Scratch {
    let scratch = Scratch::default();
    scratch.build(&format!("gcc -s -static -Wl,--build-id=0x{BUILD_ID} -o app"), "split.c");
    scratch
}

fn record(scratch: &Scratch, urls: &str) {
    let mut command = scratch.run("profctl record -o out.folded -- ./app 0.1");
    command.env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_CACHE_PATH", scratch.path("cache"));
    command.env("NO_PROXY", "127.0.0.1").finish().ok();
}

#[test]
fn a_file_that_no_server_has_is_not_asked_for_again_for_ten_minutes() {
    let scratch = app();
    let ((lacking, requests), (broken, _)) = (server("404 Not Found"), server("503 Unavailable"));
    let asks = |urls: &str| {
        record(&scratch, urls);
        requests.try_iter().filter(|request| request.contains(BUILD_ID)).count()
    };
    // The broken server may have the file, so nothing is remembered yet.
    assert_eq!(asks(&format!("{broken} {lacking}")), 1);
    assert_eq!([asks(&lacking), asks(&lacking)], [1, 0]);
    scratch.shell(&format!("touch -d '11 minutes ago' cache/{BUILD_ID}/debuginfo"));
    assert_eq!([asks(&lacking), asks(&lacking)], [1, 0]);
}

#[test]
fn debug_files_that_were_not_used_for_a_week_are_removed_once_a_day_and_nothing_else_is() {
    let scratch = app();
    let (url, _) = server("404 Not Found");
    let in_use = format!("cache/{BUILD_ID}/debuginfo");
    let kept = [
        &in_use,
        "cache/bb/debuginfo",
        "cache/cc/executable",
        "cache/notes/debuginfo",
        "elsewhere/debuginfo",
    ];
    let add_old = |path: &str| {
        scratch.write(path, "text");
        scratch.shell(&format!("touch -d '8 days ago' {path}"));
    };
    kept.into_iter().chain(["cache/aa/debuginfo", "cache/cc/debuginfo"]).for_each(add_old);
    scratch.shell("touch -a -d '6 days ago' cache/bb/debuginfo; ln -s ../elsewhere cache/dd");
    let exists = |path: &str| scratch.path(path).exists();
    record(&scratch, &url);
    assert!(!exists("cache/aa") && !exists("cache/cc/debuginfo"));
    assert_eq!(kept.map(exists), [true; 5]);

    add_old("cache/aa/debuginfo");
    record(&scratch, &url);
    assert!(exists("cache/aa"));
    scratch.shell("touch -d '25 hours ago' cache/profiler_pruned");
    record(&scratch, &url);
    assert!(!exists("cache/aa"));
}
