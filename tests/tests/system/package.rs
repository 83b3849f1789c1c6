//! The Debian package, in guests with real dpkg and systemd.

use system_tests::folded::Folded;
use system_tests::guest::Guest;
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::{built, project};

/// The workload is another user's, and only that user can read its file.
pub const TOP: &str = "
    chown someone /usr/bin/stacks
    chmod 700 /usr/bin/stacks
    grep -E '^(Uid|CapEff|Seccomp)' /proc/$(systemctl show -P MainPID profiler-agent)/status >&2
    su someone -c 'exec stacks zeros 600' &
    until [ $(profctl top --pid $! --format csv 2>/dev/null | awk -F, '$1 == \"read_zeros\" { n = $3 } END { print n + 0 }') -gt 200 ]; do sleep 1; done
    profctl export --pid $! --format folded -o -
    kill $!";

const RELOAD: &str = "
    echo 'frequency: fast' >>/etc/profiler/agent.yaml
    if systemctl reload profiler-agent; then exit 1; fi
    sed -i '$d' /etc/profiler/agent.yaml
    echo 'slow_calls: [{functions: do_nanosleep, threshold: 300ms}]' >>/etc/profiler/agent.yaml
    systemctl reload profiler-agent
    until profctl status | grep -q do_nanosleep; do sleep 0.5; done
    until profctl slow --format json 2>/dev/null | grep do_nanosleep; do sleep 0.5; done";

const KILL: &str = "
    before=$(systemctl show -P MainPID profiler-agent)
    [ $before != 0 ]
    kill -9 $before
    until profctl status 2>/dev/null | grep Agent | grep -qv \"pid $before,\"; do sleep 0.5; done";

/// The agent sees the host's name as it is now, and a command in its unit cannot change that.
const HOST_NAME: &str = "
    agent=$(systemctl show -P MainPID profiler-agent)
    hostname late
    nsenter -t $agent -u hostname
    mkdir /etc/systemd/system/profiler-agent.service.d
    printf '[Service]\\nExecReload=\\nExecReload=/bin/hostname changed\\n' >/etc/systemd/system/profiler-agent.service.d/test.conf
    systemctl daemon-reload
    if systemctl reload profiler-agent; then exit 1; fi
    rm -r /etc/systemd/system/profiler-agent.service.d
    systemctl daemon-reload
    hostname";

/// By default, systemd gives up after five starts in ten seconds.
const LATE_FILE: &str = "
    echo 'token_file: /etc/profiler/late' >>/etc/profiler/agent.yaml
    systemctl restart profiler-agent || true
    until [ $(systemctl show -P NRestarts profiler-agent) -gt 6 ]; do
        [ $(systemctl show -P ActiveState profiler-agent) != failed ]
        sleep 1
    done
    echo secret >/etc/profiler/late
    until profctl status 2>/dev/null; do sleep 0.5; done";

const HISTORY: &str =
    "\nprofctl export --since 10m --unit steps --comm stacks --format folded -o -";

/// A guest whose dpkg knows of the packages that ours depends on.
fn with_dpkg<'a>(scratch: &'a Scratch, series: &str) -> Guest<'a> {
    scratch
        .command(project().join("scripts/deb.sh"))
        .arg(built("profctl").parent().unwrap())
        .arg(".")
        .finish()
        .ok();
    scratch.shell("mv profiler_*.deb profiler.deb");
    let depends = scratch.run("dpkg-deb -f profiler.deb Depends").text();
    let installed = scratch.run("dpkg-query -W -f").arg("Package: ${Package}\nStatus: install ok installed\nMaintainer: -\nArchitecture: amd64\nVersion: ${Version}\nDescription: -\n\n").args(depends.split(',').filter_map(|entry| entry.split_whitespace().next())).text();
    let mut guest = Guest::new(scratch, series);
    scratch.shell("rm root/usr/bin/profctl root/usr/bin/profiler-agent; sed -i /^profiler/d root/etc/passwd root/etc/group");
    for program in ["dpkg", "dpkg-deb", "dpkg-split", "tar", "systemd-sysusers", "systemd-analyze"]
    {
        guest.program(scratch.run(&format!("which {program}")).text().trim());
    }
    guest
        .under_systemd()
        .program("stacks")
        .copy("profiler.deb", "/work/profiler.deb")
        .write("/usr/bin/ldconfig", "");
    guest
        .write("/var/lib/dpkg/status", installed)
        .write("/etc/systemd/system/multi-user.target", "[Unit]\n");
    guest
}

fn the_package_works_on(series: &str) {
    let scratch = Scratch::with("stacks");
    let mut guest = with_dpkg(&scratch, series);
    guest.step("install", "/usr/bin/dpkg -i profiler.deb; systemctl is-enabled profiler-agent; ls /usr/share/man/man1 /usr/share/bash-completion/completions");
    guest
        .step("top", TOP)
        .step("status", "profctl status --format json")
        .step("outsider", "su someone -c 'profctl status'");
    guest.step(
        "funcslower",
        "(while sleep 0.4; do :; done) & profctl funcslower -d 2 do_nanosleep 300ms; kill $!",
    );
    guest.step("reload", RELOAD).step("kill", &format!("{KILL}{HISTORY}"));
    guest.step("host-name", HOST_NAME).step("late-file", LATE_FILE);
    guest.step(
        "security",
        "systemd-analyze security --threshold 40 --no-pager profiler-agent | tail -n 1",
    );
    guest.step(
        "upgrade",
        &format!(
            "/usr/bin/dpkg -i profiler.deb >&2; grep -q do_nanosleep /etc/profiler/agent.yaml{HISTORY}"
        ),
    );
    guest.step(
        "remove",
        "/usr/bin/dpkg -r profiler >&2; systemctl show -P ActiveState,Result profiler-agent",
    );
    let results = guest.step("again", &format!("/usr/bin/dpkg -i profiler.deb >&2{HISTORY}")).run();

    for file in ["enabled\n", "profctl-top.1.gz", "profiler-agent.1.gz", "\nprofctl\n"] {
        assert!(results["install"].ok().stdout.contains(file), "{:?}", results["install"]);
    }
    for step in ["top", "kill", "upgrade", "again"] {
        Folded::parse(&results[step].ok().stdout)
            .assert_whole("read_zero_[k]", "main;read_zeros;..;read_zero_[k]");
    }
    let process = &results["top"].stderr;
    assert!(!process.contains("Uid:\t0") && process.contains("Seccomp:\t2"), "{process}");
    assert!(results["status"].json()["walks_in_kernel"].as_u64() > Some(100));
    results["outsider"].assert_refused(1, "you may not open");
    assert!(
        results["funcslower"].ok().stdout.contains("do_nanosleep")
            && results["reload"].ok().stdout.contains("do_nanosleep")
    );
    assert_eq!(results["host-name"].ok().stdout, "late\nlate\n");
    results["late-file"].ok();
    let verdict = results["security"].ok().stdout;
    println!("{verdict}");
    assert!(
        verdict.split_whitespace().find_map(|word| word.parse::<f64>().ok()).unwrap() <= 4.0,
        "{verdict}"
    );
    assert!(results["remove"].ok().stdout.contains("inactive"));
}

#[test]
fn the_package_installs_profiles_reloads_and_keeps_its_history_on_linux_6_1() {
    the_package_works_on("6.1");
}

#[test]
fn the_package_installs_profiles_reloads_and_keeps_its_history_on_linux_6_12() {
    the_package_works_on("6.12");
}
