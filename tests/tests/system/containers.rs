//! Namespaces, and the labels that cgroups give.

use system_tests::guest::Guest;
use system_tests::pprof;
use system_tests::process::Run;
use system_tests::scratch::Scratch;

#[test]
fn an_agent_in_a_pid_namespace_sees_a_deeper_target_under_its_own_pids() {
    let scratch = Scratch::default();
    scratch
        .build("gcc -DSPINNER=spin_outer -o outer", "life.c")
        .build("gcc -DSPINNER=spin_inner -o inner", "life.c");
    // Each prints its pid as the recorder's /proc shows it.
    scratch.write("run.sh", "read pid rest </proc/self/stat; echo $pid; exec $1 0.3");
    scratch.write("both.sh", "sh run.sh ./outer; unshare --pid --fork sh run.sh ./inner");
    let pids = scratch
        .run("unshare --pid --fork --mount-proc profctl record -o out.pprof -- sh both.sh")
        .text();
    let samples = pprof::read(scratch.path("out.pprof"));
    for (function, pid) in ["spin_outer", "spin_inner"].into_iter().zip(pids.lines()) {
        let own = Vec::from_iter(samples.iter().filter(|sample| sample.names[0] == function));
        assert!(
            !own.is_empty()
                && own.iter().all(|sample| sample.labels["pid"] == pid
                    && sample.names.last().unwrap() == "_start"),
            "{function} {pid}"
        );
    }
}

/// The programs `a` and `b`. `/app` is always another file outside than inside.
const SAME_PATH: &str = r#"
    insmod /modules/overlay.ko
    cp /usr/bin/a /app
    mkdir -p jail lower upper work merged one two
    mount -t tmpfs none one; mount -t tmpfs none two
    mount -t tmpfs none lower
    for place in jail lower one; do cp /usr/bin/b $place/app; done
    cp /usr/bin/a two/app
    mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged
    test $(stat -c %i one/app) = $(stat -c %i two/app)
    cat >run.sh <<END
        /app 0.5
        chroot jail /app 0.5
        chroot merged /app 0.5
        unshare -m sh -c 'mount --bind /usr/bin/b /app; /app 0.5'
        one/app 0.5
        two/app 0.5
END
    profctl record -F 99 -o out.folded -- sh -e run.sh
    cat out.folded"#;

const ID: &str = "abcdef0123456789abcdef0123456789abcdef0123456789abcdef0123456789";
const POD: &str = "0f1e2d3c-1111-2222-3333-444455556666";

const LABELS: &str = r#"
    run_in() { mkdir -p /sys/fs/cgroup/$1; sh -c "echo \$\$ >/sys/fs/cgroup/$1/cgroup.procs; exec $2 600" & }
    run_in system.slice/web.service a
    run_in kubepods/burstable/pod$pod/$id b
    profiler-agent 2>agent.log &
    until profctl top --unit web 2>/dev/null | grep -q spin_a && profctl top --container abcdef01 2>/dev/null | grep -q spin_b; do sleep 1; done"#;

#[test]
fn a_target_has_its_own_file_and_the_labels_of_its_unit_container_and_pod() {
    let scratch = Scratch::default();
    scratch
        .build("gcc -static -DSPINNER=spin_a -o a", "life.c")
        .build("gcc -static -DSPINNER=spin_b -o b", "life.c");
    let mut guest = Guest::new(&scratch, "6.1");
    guest
        .program("a")
        .program("b")
        .module("overlay")
        .step("files", SAME_PATH)
        .step("start", &format!("id={ID}; pod={POD}{LABELS}"));
    guest
        .step("unit", "profctl top --unit web --format csv")
        .step("container", "profctl top --container ABCDEF01 --format csv");
    guest.step("by", "profctl top --by unit --format csv; profctl top --by container --format csv");
    guest.step("pod", "profctl export --cgroup /kubepods --format pprof -o - | gunzip | strings");
    let results = guest.run();

    let profile = system_tests::folded::Folded::parse(&results["files"].ok().stdout).with("spin_*");
    system_tests::assert_near("the share of b", profile.share("main;spin_b"), 4.0 / 6.0, 0.09);
    let text = |step: &str| results[step].ok().stdout;
    assert!(
        text("unit").contains("spin_a") && !text("unit").contains("spin_b"),
        "{}",
        text("unit")
    );
    assert!(text("container").contains("spin_b") && !text("container").contains("spin_a"));
    assert!(
        text("by").contains("\nweb.service,") && text("by").contains(&format!("\n{ID},")),
        "{}",
        text("by")
    );
    assert!(
        text("pod").contains("pod_uid")
            && text("pod").contains(POD)
            && !text("pod").contains("web.service")
    );
}
