//! Whether the tables for people agree with a truth that is not ours.

use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};
use system_tests::{optional_tool, servers};

use crate::languages::{compare, self_times};

/// Both profilers sample the same server at the same time.
pub fn uvicorn() {
    let (scratch, address) = (Scratch::default(), servers::free_address());
    scratch.write("orders_app.py", std::fs::read(workload("orders_app.py")).unwrap());
    let port = address.rsplit(':').next().unwrap();
    let server = format!(
        "/usr/bin/python3 -m uvicorn --lifespan off --log-level error --port {port} orders_app:app"
    );
    let _loaded = servers::http(&scratch, &address, &server);
    let pid = scratch.run("pgrep -n -f").arg(&server).text();
    let py_spy = optional_tool("py-spy/bin/py-spy").unwrap();
    let mut peer = scratch
        .run(&format!("{} record -f raw -F -r 200 -d 10 -o spy.folded -p {pid}", py_spy.display()))
        .start();
    let ours = scratch.record(&format!("--frames source -d 10 -p {pid}")).0;
    peer.wait();
    // py-spy has neither classes nor the same spelling of files.
    let leaf = |(stack, count): (Vec<String>, u64)| {
        Some((stack.last()?.split(' ').next()?.rsplit('.').next()?.to_string(), count as f64))
    };
    let [ours, theirs] = [ours, Folded::parse(&scratch.read("spy.folded"))]
        .map(|side| self_times(side.0.into_iter().filter_map(leaf)));
    compare("py-spy", &ours, &theirs);
}
