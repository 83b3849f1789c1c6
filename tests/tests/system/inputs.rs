//! Files, configs and times, in the forms in which users have them.

use profiler_proto::pprof;
use prost::Message;
use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::query::{folded, perf_count, top};
use system_tests::scratch::Scratch;

#[test]
fn a_directory_of_perf_record_threads_gives_perfs_count() {
    let scratch = Scratch::with("split");
    // Each program is mapped on one CPU and then runs on another, so the parts must be merged by time.
    let job = "for cpu in 0 1; do
        taskset -c $cpu ./split 0.4 & sleep 0.05; taskset -pc $((1 - cpu)) $!
    done; wait";
    for (name, flags) in [("plain", ""), ("packed", "-z")] {
        let perf = format!("perf record -q -N -e cpu-clock -F 4999 --threads {flags} -o {name}");
        scratch.run(&perf).args(["sh", "-c", job]).finish().ok();
        let samples = perf_count(&scratch, name);
        for path in [name, &format!("{name}/data")] {
            assert_eq!(top(&scratch, &format!("-i {path}"))["samples"], samples, "{path}");
        }
        let perfs = scratch.run(&format!("perf script -i {name} -F ip,sym")).text();
        let ours = Folded::parse(&folded(&scratch, &format!("-i {name}")));
        let named = perfs.lines().filter(|line| line.ends_with(" three")).count() as u64;
        assert!(named > 100 && ours.count("split;three") == named, "{named}\n{ours}");
    }
    let refused = |path, cause| {
        scratch.run("profctl top -i").arg(path).finish().assert_refused(1, cause);
    };
    scratch.shell("cp plain/data alone; rm plain/data.0");
    refused("alone", "is only the header");
    refused("plain", "lacks its part data.0");
    refused(".", "is a directory");
}

#[test]
fn a_folded_file_may_start_with_a_line_of_megabytes() {
    let scratch = Scratch::default();
    let frame = format!(";{}", "f".repeat(999));
    scratch.write("long", format!("app{} 7\napp;main 2\n", frame.repeat(3000)));
    assert_eq!(top(&scratch, "-i long")["samples"], 9);
    scratch.write("too-long", format!("app{} 7\n", frame.repeat(10_000)));
    scratch.run("profctl top -i too-long").finish().assert_refused(1, "a line of over 8 MiB");
}

#[test]
fn a_pprof_file_is_read_in_a_few_times_its_size() {
    const SAMPLES: usize = 2_000_000;
    let scratch = Scratch::default();
    let sample = pprof::Sample { location_id: vec![1], value: vec![1], label: Vec::new() };
    let samples = pprof::Profile { sample: vec![sample], ..Default::default() };
    let tables = pprof::Profile {
        sample_type: vec![pprof::ValueType { r#type: 1, unit: 2 }],
        location: vec![pprof::Location { id: 1, address: 0x1000, ..Default::default() }],
        string_table: ["", "samples", "count"].map(String::from).into(),
        ..Default::default()
    };
    // Messages that are joined read as one. These make 16 MB.
    scratch
        .write("many", [samples.encode_to_vec().repeat(SAMPLES), tables.encode_to_vec()].concat());
    let mut limited = scratch.run("prlimit --data=100000000 profctl top --format json -i many");
    assert_eq!(limited.finish().json()["samples"], SAMPLES);
}

#[test]
fn top_adds_up_more_stacks_than_it_holds_at_once() {
    let scratch = Scratch::default();
    let line = |n| format!("app;main;outer{};inner{} 2\n", n / 500, n % 500);
    scratch.write("many", String::from_iter((0..250_000).map(line)));
    scratch.run("profctl export -i many -o many.pb.gz").finish().ok();
    for file in ["many", "many.pb.gz"] {
        let table = top(&scratch, &format!("-i {file} --sort total"));
        let rows = table["rows"].as_array().unwrap();
        assert!(table["samples"] == 500_000 && rows[0]["total_samples"] == 500_000, "{}", rows[0]);
        assert!(rows.len() == 1001 && rows[1..].iter().all(|row| row["total_samples"] == 1000));
    }
}

#[test]
fn a_config_may_quote_its_values_and_use_any_letter_case() {
    let scratch = Scratch::default();
    let check = |config: &str| {
        scratch.write("agent.yaml", config);
        scratch.run("profiler-agent --check-config --config agent.yaml").finish()
    };
    check(
        "log_level: WARN\nlog_format: Json\nunwind: COPY\nfrequency: \"49\"\npids: ['1', 0x2]
children: 'True'\nallow_unsafe_kernel: no\nallow_insecure_listeners: \"false\"
max_memory: '268435456'\noff_cpu: {enabled: 'true', max_per_second: '5'}
slow_calls: [{functions: f, threshold: 1ms, max_per_second: '5'}, {functions: g, threshold: 1s}]
push: [{protocol: OTLP, url: 'http://127.0.0.1:1'}]",
    )
    .ok();
    check("log_level: !warn\npids:\n").ok();
    // These refusals show that the values were read, and not skipped.
    check("frequency: '20000'").assert_refused(1, "frequency is 20000");
    check("children: 'TRUE'").assert_refused(1, "children is set");
    for bad in ["frequency: '4 9'", "log_level: LOUD", "children: maybe", "pids: [1, x]"] {
        let refusal = check(&format!("socket_group: root\n{bad}\n"));
        refusal.assert_refused(1, "line 2");
        refusal.assert_refused(1, bad.split(':').next().unwrap());
    }
}

#[test]
fn a_time_may_be_unix_time_or_name_its_day() {
    let scratch = Scratch::default();
    let date = |words| scratch.run("date -u +%s -d").arg(words).text().trim().to_string();
    // The test starts over if the day changes under it.
    loop {
        let (yesterday, today) = (date("yesterday 03:12"), date("today 03:12"));
        let sample =
            |time, name| format!("app 1 {time}.000000: 1000 cpu-clock:\n\t1 {name} (/app)\n\n");
        scratch.write("stacks", sample(&yesterday, "earlier") + &sample(&today, "later"));
        let cases = [
            (yesterday.clone(), "earlier"),
            (format!("@{today}"), "later"),
            (format!("{today}.5"), "later"),
            (format!("{yesterday}000"), "earlier"),
            (format!("{today}000000000"), "later"),
            ("yesterday 03:12".into(), "earlier"),
            ("today 3:12".into(), "later"),
        ];
        let results = cases.map(|(time, name)| {
            let mut export = scratch.run("profctl export -i stacks --format folded -o - --at");
            (export.arg(time).env("TZ", "UTC").finish(), name)
        });
        if date("today 03:12") == today {
            for (result, name) in results {
                assert_eq!(result.ok().stdout, format!("app;{name} 1\n"));
            }
            break;
        }
    }
    scratch.run("profctl top -i stacks --at 312").finish().assert_refused(2, "is not a time");
}
