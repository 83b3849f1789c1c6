//! The history against a plain list of what was put in.

use std::collections::BTreeMap;
use std::fs;

use profiler_model::formats::folded::fold;
use profiler_model::views::stalls::Stalls;
use profiler_model::views::top::{Grouping, Order, Question};
use profiler_model::views::tree::{self, Node};
use profiler_model::*;
use proptest::prelude::*;
use tempfile::TempDir;

use super::line_table::LineTable;
use super::*;

const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
/// A midnight in 2020.
const START: UnixNanos = UnixNanos(1_600_041_600_000_000_000);
const ROOMY: Retention = Retention {
    max_age: Duration::from_hours(168),
    max_bytes: 1 << 30,
    budget: crate::budget::Budget::DEFAULT,
};

/// Seven seconds with CPU samples, a wait of up to two hours and a call. Early in each hour there is
/// also a stall.
fn block(start: UnixNanos, dictionary: &mut Dictionary) -> Block {
    let seed = start.0 as u64 / SECOND;
    let sample = |index: u64| {
        let mixed = (seed * 7 + index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20;
        let frames = [mixed % 11, mixed % 3, 99].map(|name| {
            let line = Line {
                function: format!("f{name}{}", if mixed.is_multiple_of(7) { ".cold" } else { "" })
                    .into(),
                file: "a.c".into(),
                line: 1 + (mixed % 5) as u32,
                start_line: (name % 2) as u32,
            };
            dictionary.frame(Frame {
                // Some stacks have source, and so lose their other frames in some views.
                kind: if name == 1 { FrameKind::Interpreted } else { FrameKind::Native },
                module: None,
                address: mixed % 7,
                into_function: 0,
                lines: [line].into(),
            })
        });
        let (kind, nanos) = match index {
            0 => (
                Kind::OffCpu,
                1000 * (1 + mixed
                    % [2 * HOUR / 1000, 1_000_000][usize::from(!seed.is_multiple_of(50))]),
            ),
            1 => (Kind::Call, mixed % SECOND),
            2 if seed % 3600 < 720 => (Kind::Stall, 1 + mixed % (9 * SECOND)),
            _ => (Kind::Cpu, 1000),
        };
        let pid = 1 + (mixed % 4) as u32;
        let holder = Labels { pid: 9, tid: 9 + pid, comm: "holder".into(), ..Labels::default() };
        let stall = (kind == Kind::Stall).then(|| Stall {
            cause: Cause::Lock,
            culprit: Some(Party {
                labels: dictionary.labels(holder),
                stack: Some(dictionary.stack_of(&frames[2..], Outcome::Whole)),
            }),
            activity: Some((Cause::Disk, dictionary.stack_of(&frames[1..], Outcome::Whole))),
            ..Stall::default()
        });
        Sample {
            time: Some(start.plus(index * SECOND + mixed % 1000 * 1_000_000)),
            kind,
            labels: dictionary.labels(Labels {
                pid,
                tid: pid,
                comm: format!("p{pid}").into(),
                ..Labels::default()
            }),
            stack: dictionary.stack(Stack {
                frames: frames.into(),
                outcome: Outcome::ALL[(mixed % 3) as usize],
            }),
            weight: Weight { count: 1, nanos },
            stall: stall.map(Into::into),
            branches: None,
            call: (kind == Kind::Call)
                .then(|| Call { function: "slow".into(), cpu: 3, on_cpu_ns: Some(5) }.into()),
        }
    };
    let lost = BTreeMap::from([("ring_full".into(), 1)]);
    Block {
        samples: (0..7).map(sample).collect(),
        coverage: Coverage { lost, ..Coverage::of(start..start.plus(7 * SECOND), 1000) },
    }
}

struct Filled {
    directory: TempDir,
    history: Arc<History>,
    writer: Writer,
    blocks: Vec<Block>,
}

impl Filled {
    fn new(retention: Retention, length: u64) -> Self {
        let directory = TempDir::new().unwrap();
        let (history, writer) = History::open(directory.path(), retention).unwrap();
        let mut filled = Self { directory, history, writer, blocks: Vec::new() };
        filled.add(START, length);
        filled
    }

    fn add(&mut self, start: UnixNanos, length: u64) {
        let mut dictionary = Dictionary::default();
        for offset in (0..length).step_by(7 * SECOND as usize) {
            self.blocks.push(block(start.plus(offset), &mut dictionary));
            self.history.add(self.blocks.last().unwrap().clone());
            self.writer.catch_up();
        }
    }

    /// `change` runs while nothing has the files open.
    fn reopened(self, change: impl FnOnce(&Path)) -> Self {
        let Self { directory, history, writer, blocks } = self;
        history.close();
        writer.run();
        drop(history);
        change(directory.path());
        let (history, writer) = History::open(directory.path(), ROOMY).unwrap();
        Self { directory, history, writer, blocks }
    }

    fn expected(&self, selection: &Selection) -> Totals {
        let mut filter = selection.compile().unwrap();
        self.blocks.iter().filter_map(|block| filter.apply(block)).collect()
    }

    #[track_caller]
    fn assert_exact(&self, selection: &Selection, detail: Detail) -> Coverage {
        let (found, expected) =
            (self.history.totals(selection, detail).unwrap(), self.expected(selection));
        assert_eq!(fold(&found), fold(&expected));
        assert_eq!(found.coverage.covered_ns, expected.coverage.covered_ns);
        let presentations = [
            Presentation::default(),
            Presentation::FOR_PEOPLE,
            Presentation { frames: Frames::Source, has_short_names: false },
        ];
        for (grouping, presentation) in [Grouping::Function, Grouping::File, Grouping::Thread]
            .into_iter()
            .zip(presentations)
            .chain([(Grouping::Function, presentations[2]), (Grouping::Site, presentations[0])])
        {
            let question = Question { grouping, presentation, order: Order::Own, most: usize::MAX };
            let ranked = self.history.rank(selection, question, None).unwrap();
            let shown = presentation.apply(&expected);
            let view = Ranking::new(&shown, grouping).ranked(Order::Own, usize::MAX);
            assert_eq!(
                (ranked.rows, ranked.sum, ranked.incomplete),
                (view.rows, view.sum, view.incomplete),
                "{grouping:?}"
            );
        }
        found.coverage
    }
}

fn range(from: u64, length: u64) -> Selection {
    Selection {
        since: Some(START.plus(from)),
        until: Some(START.plus(from + length)),
        ..Selection::default()
    }
}

fn files(directory: &Path, tier: Tier) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut paths = Vec::from_iter(
        paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(tier.name())),
    );
    paths.sort();
    paths
}

fn remove_tier(directory: &Path, tier: Tier) {
    files(directory, tier).iter().for_each(|path| fs::remove_file(path).unwrap());
}

#[test]
fn any_range_of_any_kind_gives_exactly_what_was_put_in() {
    let filled = Filled::new(ROOMY, 3 * HOUR + MINUTE);
    let details = prop::sample::select(vec![Detail::Times, Detail::Totals, Detail::Folded]);
    proptest!(crate::seeded_cases(), |(from in 0..11_000_000u64, length in 1..8_000_000u64, scale in 0..3u32, kind in 0..Kind::ALL.len(), pid in 0..3u32, detail in details)| {
        let range = range(from * 1_000_000, (1 + length / 30u64.pow(scale)) * 1_000_000);
        let pids = Vec::from_iter((pid > 0).then_some(pid));
        filled.assert_exact(&Selection { kind: Kind::ALL[kind], pids, ..range }, detail);
    });
    let whole = filled.assert_exact(&range(0, 4 * HOUR), Detail::Folded);
    assert_eq!((whole.resolution_ns, whole.total_lost()), (HOUR, filled.blocks.len() as u64));
    assert!(!filled.assert_exact(&range(HOUR, MINUTE), Detail::Folded).is_coarse());
}

#[test]
fn a_flame_graph_is_the_one_that_the_client_would_merge() {
    let paths = |nodes: Vec<Node>| {
        let mut paths = Vec::<(String, u64)>::new();
        for Node { name, parent, ns, .. } in nodes {
            paths.push((format!("{};{name}", paths.get(parent).map_or("", |(path, _)| path)), ns));
        }
        paths.sort();
        paths
    };
    let filled = Filled::new(ROOMY, 2 * HOUR + MINUTE);
    let ignoring = Selection { ignore: vec!["f2".into()], pids: vec![1, 3], ..range(0, HOUR) };
    // They take in two files of samples, the blocks in memory, and totals.
    for selection in [range(HOUR - MINUTE, 3 * MINUTE), range(SECOND, 3 * HOUR), ignoring] {
        for (presentation, is_inverted, by_thread) in
            [(Presentation::default(), false, true), (Presentation::FOR_PEOPLE, true, false)]
        {
            let shape = Shape { is_inverted, by_thread };
            let question =
                Question { grouping: Grouping::Function, presentation, order: Order::Own, most: 3 };
            let found = filled.history.rank(&selection, question, Some(shape)).unwrap();
            let totals = presentation.apply(&filled.expected(&selection));
            let expected = tree::nodes(&totals, None, shape);
            assert!(expected.len() > 20);
            assert_eq!(paths(found.nodes), paths(expected));
            let table = Ranking::new(&totals, Grouping::Function).ranked_both_ways(Order::Own, 3);
            assert_eq!(
                (found.rows, found.sum, found.incomplete, found.coverage.covered_ns),
                (table.rows, table.sum, table.incomplete, table.coverage.covered_ns)
            );
        }
    }
}

#[test]
fn lines_are_exact_and_a_whole_file_gives_them_without_its_samples_being_read() {
    let assert_lines = |filled: &Filled, selection: &Selection| {
        let expected = filled.expected(selection);
        for presentation in [Presentation::default(), Presentation::FOR_PEOPLE] {
            let (grouping, order) = (Grouping::Line, Order::Total);
            let question = Question { grouping, presentation, order, most: usize::MAX };
            let rank = |totals| Ranking::new(&presentation.apply(totals), grouping);
            let listed = filled.history.totals(selection, Detail::Lines).unwrap();
            let [stored, listed, expected] = [
                filled.history.rank(selection, question, None).unwrap(),
                rank(&listed),
                rank(&expected),
            ]
            .map(|table| table.ranked(order, usize::MAX))
            .map(|table| (table.rows, table.sum, table.coverage.covered_ns));
            assert_eq!([&stored, &listed], [&expected; 2]);
        }
    };
    let filled = Filled::new(ROOMY, 3 * HOUR + MINUTE);
    for cut in [range(0, 4 * HOUR), range(SECOND, 3 * HOUR - MINUTE), range(HOUR, 30 * MINUTE)] {
        assert_lines(&filled, &Selection { pids: vec![2], ..cut.clone() });
        assert_lines(&filled, &Selection { ignore: vec!["f2".into()], ..cut.clone() });
        assert_lines(&filled, &cut);
    }
    let filled = filled.reopened(|directory| {
        let first = rusqlite::Connection::open(&files(directory, Tier::Samples)[0]).unwrap();
        first.execute_batch("UPDATE blocks SET cpu = x''").unwrap();
    });
    assert_lines(&filled, &range(0, 4 * HOUR));
}

#[test]
fn a_stored_table_of_lines_stands_for_its_file_unless_another_release_wrote_it() {
    let rank = |filled: &Filled| {
        let table = filled.history.rank(&range(0, 3 * HOUR), LineTable::QUESTION, None).unwrap();
        (table.rows, table.sum, table.incomplete, table.coverage)
    };
    let in_first_file = |script: &'static str| {
        move |directory: &Path| {
            let first = rusqlite::Connection::open(&files(directory, Tier::Samples)[0]).unwrap();
            first.execute_batch(script).unwrap();
        }
    };
    let filled = || Filled::new(ROOMY, 2 * HOUR + MINUTE);
    let from_samples = rank(&filled().reopened(in_first_file("DROP TABLE lines_of_file")));
    let no_samples = in_first_file("DROP TABLE cpu_of_file; UPDATE blocks SET cpu = x''");
    assert_eq!(rank(&filled().reopened(no_samples)), from_samples);

    let mut bytes = LineTable::encode(Ranking::default()).unwrap();
    assert!(LineTable::decode(&bytes).is_some());
    bytes[1] = b'x';
    assert!(LineTable::decode(&bytes).is_none());
}

#[test]
fn a_stall_keeps_its_time_and_its_culprit_in_every_tier() {
    let mut filled = Filled::new(ROOMY, 2 * HOUR + MINUTE);
    let stalls = |filled: &Filled| {
        let found = Stalls::read(&*filled.history, &range(10 * MINUTE, MINUTE), 0).unwrap();
        Vec::from_iter(found.rows.iter().map(|row| (row.range.clone(), row.tids(), row.why())))
    };
    let exact = stalls(&filled);
    assert!(
        exact.len() > 3
            && exact
                .iter()
                .all(|(.., why)| why.contains("holder (9) in f") && why.contains("the disk in f")),
        "{exact:?}"
    );
    for tier in [Tier::Samples, Tier::Minutes] {
        filled = filled.reopened(|directory| remove_tier(directory, tier));
        assert_eq!(stalls(&filled), exact);
    }
}

#[test]
fn without_its_samples_a_range_widens_to_whole_minutes_and_then_hours() {
    let filled = Filled::new(ROOMY, 2 * HOUR + MINUTE)
        .reopened(|directory| remove_tier(directory, Tier::Samples));
    let moment = range(10 * MINUTE + 5 * SECOND, SECOND);
    let widened = |filled: &Filled, wider: Selection, resolution_ns| {
        for kind in [Kind::Cpu, Kind::OffCpu] {
            filled.assert_exact(&Selection { kind, ..wider.clone() }, Detail::Folded);
        }
        let found = filled.history.totals(&moment, Detail::Totals).unwrap();
        assert_eq!(fold(&found), fold(&filled.expected(&wider)));
        assert_eq!(
            (found.coverage.range, found.coverage.resolution_ns),
            (Some(wider.range()), resolution_ns)
        );
        filled.assert_exact(
            &Selection { kind: Kind::Call, ..range(10 * MINUTE, 20 * SECOND) },
            Detail::Times,
        );
    };
    let filled = Filled {
        blocks: filled
            .blocks
            .into_iter()
            .take_while(|block| block.samples[0].time < Some(START.plus(2 * HOUR)))
            .collect(),
        ..filled
    };
    widened(&filled, range(10 * MINUTE, MINUTE), MINUTE);
    widened(
        &filled.reopened(|directory| remove_tier(directory, Tier::Minutes)),
        range(0, HOUR),
        HOUR,
    );
}

#[test]
fn under_the_size_limit_samples_go_first_and_totals_stay() {
    let max_bytes = 3 << 19;
    let filled = Filled::new(Retention { max_bytes, ..ROOMY }, 8 * HOUR);
    let sizes = fs::read_dir(filled.directory.path())
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() <= max_bytes);
    let [samples, _, hours] =
        filled.history.status().tiers.map(|(_, range, _)| range.unwrap().start);
    assert!(samples > START.plus(HOUR) && hours == START, "{samples} {hours}");
    filled.assert_exact(&range(0, 9 * HOUR), Detail::Folded);
}

#[test]
fn what_is_older_than_the_age_limit_goes_from_every_tier() {
    let filled = Filled::new(Retention { max_age: Duration::from_hours(1), ..ROOMY }, 2 * HOUR);
    for (_, range, _) in filled.history.status().tiers {
        assert!((START.plus(40 * MINUTE)..=START.plus(HOUR)).contains(&range.unwrap().start));
    }
}

#[test]
fn steps_of_the_clock_lose_nothing() {
    let now = UnixNanos::now().minus(HOUR);
    let mut filled = Filled::new(ROOMY, 0);
    for start in [now, now.minus(MINUTE), now.plus(20 * 8760 * HOUR), now.plus(10 * MINUTE)] {
        filled.add(start, 3 * MINUTE);
    }
    let all =
        Selection { since: Some(START), until: Some(UnixNanos(i64::MAX)), ..Selection::default() };
    filled.assert_exact(&all, Detail::Times);
    filled.reopened(|_| ()).assert_exact(&all, Detail::Folded);
}

#[test]
fn consecutive_reads_by_number_neither_miss_nor_repeat() {
    let mut filled = Filled::new(ROOMY, 0);
    let (mut cursor, mut found, all) =
        (filled.history.last_number(), Totals::default(), Selection::default());
    for round in 0..40 {
        filled.add(START.plus(round * 105 * SECOND), 105 * SECOND);
        let last = filled.history.last_number();
        let mut add = |block| {
            found.add(block);
            Ok(())
        };
        filled.history.read_blocks(cursor + 1..=last, &all, Detail::Totals, &mut add).unwrap();
        cursor = last;
    }
    assert_eq!(fold(&found), fold(&filled.expected(&all)));
}

#[test]
fn a_damaged_file_is_set_aside_and_a_newer_one_is_left_as_it_is() {
    let mut newer = (PathBuf::new(), Vec::new());
    let filled = Filled::new(ROOMY, 3 * HOUR + MINUTE).reopened(|directory| {
        let files = files(directory, Tier::Samples);
        let edit = |path: &Path, change: fn(&mut Vec<u8>)| {
            let mut bytes = fs::read(path).unwrap();
            change(&mut bytes);
            fs::write(path, &bytes).unwrap();
            bytes
        };
        edit(&files[0], |bytes| bytes[..16].fill(b'x'));
        edit(&files[1], |bytes| bytes[20_000..30_000].fill(7));
        newer = (files[2].clone(), edit(&files[2], |bytes| bytes[63] = 99));
    });
    let error = filled.history.totals(&range(HOUR, HOUR), Detail::Lines).unwrap_err().to_string();
    assert!(error.contains("has been set aside"), "{error}");
    filled.assert_exact(&range(0, 4 * HOUR), Detail::Folded);
    let filled = filled.reopened(|_| ());
    let problems = filled.history.status().problems;
    assert!(problems.len() == 3 && problems[2].contains("is of version 99"), "{problems:?}");
    assert_eq!(
        (files(filled.directory.path(), Tier::Samples).len(), fs::read(newer.0).unwrap()),
        (4, newer.1)
    );
}

#[test]
fn a_file_with_an_unknown_kind_is_refused_by_name_and_left_as_it_is() {
    let mut edited = (PathBuf::new(), Vec::new());
    let filled = Filled::new(ROOMY, MINUTE).reopened(|directory| {
        let path = files(directory, Tier::Samples).remove(0);
        let add = "ALTER TABLE blocks ADD COLUMN lock BLOB";
        rusqlite::Connection::open(&path).unwrap().execute_batch(add).unwrap();
        edited = (path.clone(), fs::read(path).unwrap());
    });
    let problems = filled.history.status().problems;
    assert!(problems.len() == 1 && problems[0].contains("the kind \"lock\""), "{problems:?}");
    drop(filled.history);
    assert_eq!(fs::read(edited.0).unwrap(), edited.1);
}

fn copy_files(from: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

#[test]
fn a_migration_that_is_killed_halfway_loses_no_sample_and_no_cursor() {
    let forever = Retention { max_age: Duration::from_hours(1 << 20), ..ROOMY };
    let answers = |directory: &Path| {
        let (history, _writer) = History::open(directory, forever).unwrap();
        assert_eq!(history.status().problems, [""; 0]);
        let folded = Kind::ALL.map(|kind| {
            let all = Selection { kind, since: Some(START), ..Selection::default() };
            fold(&history.totals(&all, Detail::Totals).unwrap())
        });
        (folded, history.cursors.get("push"))
    };
    let released = copy_files(Path::new("../tests/fixtures/history-v1"));
    let cursors = r#"{"push":{"number":1798222188831,"used_unix_ns":1798222200000000000}}"#;
    fs::write(released.path().join("cursors.json"), cursors).unwrap();
    // Only totals are ever added to, and so migrated.
    remove_tier(released.path(), Tier::Samples);
    let totals =
        |directory| [Tier::Minutes, Tier::Hours].map(|tier| files(directory, tier).remove(0));
    let run = |path: &Path, statements| {
        let connection = rusqlite::Connection::open(path).unwrap();
        connection.execute_batch(statements).unwrap();
        connection
    };
    // The files are now like those from before a kind was added.
    drop(totals(released.path()).map(|path| run(&path, "ALTER TABLE blocks DROP COLUMN calls")));
    let before = answers(released.path());
    let stored = Kind::ALL.into_iter().zip(&before.0).filter(|(_, folded)| !folded.is_empty());
    assert_eq!(Vec::from_iter(stored.map(|(kind, _)| kind)), [Kind::Cpu, Kind::OffCpu]);
    assert_eq!(before.1, Some(1798222188831));

    // A copy that is made in the middle of a transaction is what a kill would leave.
    let _unfinished = totals(released.path()).map(|path| {
        let bytes = fs::read(&path).unwrap();
        let connection = run(&path, "BEGIN; ALTER TABLE blocks ADD COLUMN calls BLOB; UPDATE blocks SET cpu = zeroblob(9000)");
        connection.cache_flush().unwrap();
        assert_ne!(fs::read(path).unwrap(), bytes);
        connection
    });
    let killed = copy_files(released.path());
    assert_eq!(answers(killed.path()), before);
    for path in totals(killed.path()) {
        drop(database::Database::for_writing(&path).unwrap());
        run(&path, "SELECT calls FROM blocks WHERE 0");
    }
    assert_eq!(answers(killed.path()), before);
}
