//! One SQLite file of the history. It needs no other to be read.

use std::fs;
use std::io::Read;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use profiler_model::time::UnixNanos;
use profiler_model::{ByKind, Coverage, Kind};
use rusqlite::{Connection, OpenFlags, OptionalExtension, ToSql, params, params_from_iter};
use zstd::bulk::{Compressor, Decompressor};

use super::dictionary::FileDictionary;
use super::rows::Rows;

/// Each takes a file from the version of its position to the next. Never change one: add another.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE spans (
        first INTEGER PRIMARY KEY, last INTEGER NOT NULL,
        from_ns INTEGER NOT NULL, until_ns INTEGER NOT NULL, waits_from_ns INTEGER NOT NULL);
    CREATE TABLE blocks (
        number INTEGER PRIMARY KEY,
        from_ns INTEGER NOT NULL, until_ns INTEGER NOT NULL, waits_from_ns INTEGER NOT NULL,
        covered_ns INTEGER NOT NULL, period_ns INTEGER NOT NULL, lost BLOB NOT NULL,
        additions BLOB NOT NULL, cpu_by_stack BLOB NOT NULL,
        calls BLOB NOT NULL, waits BLOB NOT NULL, cpu BLOB NOT NULL);
"];
/// So many columns of `blocks` describe the block. Each further one holds the samples of one kind.
/// A file gains a column when it is first written to by an agent that has a new kind.
const FIXED_COLUMNS: u32 = 9;
pub const VERSION: u32 = MIGRATIONS.len() as u32;

/// A file of totals repeats its CPU time here with no stacks, for questions about processes. The table is
/// made with its first row, and a block that it lacks is read whole.
const BY_LABELS: &str =
    "CREATE TABLE IF NOT EXISTS cpu_by_labels (number INTEGER PRIMARY KEY, sums BLOB NOT NULL)";

/// What a closed file of samples repeats about all of its CPU time, each in a table with one row. Totals
/// have no lines, so a question about the lines of a day would else read each sample. A file may lack either.
#[derive(Clone, Copy)]
pub enum Summary {
    /// Encoded [`Rows`].
    ByStack,
    /// An encoded [`super::line_table::LineTable`].
    ByLine,
}

impl Summary {
    fn table(self) -> &'static str {
        match self {
            Self::ByStack => "cpu_of_file",
            Self::ByLine => "lines_of_file",
        }
    }
}

const MAX_UNPACKED_BYTES: u64 = 256 << 20;
const ZSTD_LEVEL: i32 = 3;
/// A reader holds its lock for one block, and the writer for one span.
const PATIENCE: Duration = Duration::from_secs(30);

/// Blocks with the numbers `first` to `last`. They are one file of samples, or the totals of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: u64,
    pub last: u64,
    pub range: Range<UnixNanos>,
    /// A wait is stored where it ends. None in here began before this.
    pub waits_from: UnixNanos,
}

impl Span {
    pub fn extend(&mut self, next: &Self) {
        (self.last, self.range.end) = (next.last, next.range.end);
        self.waits_from = self.waits_from.min(next.waits_from);
    }
}

/// A block without its samples. Its number is the last of its span.
#[derive(Clone)]
pub struct Header {
    pub span: Span,
    pub coverage: Coverage,
}

/// From the header alone, since merely opening a database may write to it.
pub fn version(path: &Path) -> std::io::Result<u32> {
    let mut header = Vec::new();
    fs::File::open(path)?.take(64).read_to_end(&mut header)?;
    let is_sqlite = header.len() == 64 && header.starts_with(b"SQLite format 3\0");
    Ok(header.last_chunk().filter(|_| is_sqlite).map_or(0, |field| u32::from_be_bytes(*field)))
}

/// The database, and those that SQLite may keep beside it.
pub fn files(path: &Path) -> [PathBuf; 4] {
    ["", "-wal", "-shm", "-journal"]
        .map(|ending| [path.as_os_str(), ending.as_ref()].join("".as_ref()).into())
}

/// Whether the content is at fault, and not the disk or the permissions.
pub fn is_damage(error: &anyhow::Error) -> bool {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    !error.is::<std::io::Error>()
        && matches!(code, None | Some(DatabaseCorrupt | NotADatabase | Unknown))
}

/// The name of the kind's column in `blocks`.
fn column(kind: Kind) -> &'static str {
    match kind {
        Kind::OffCpu => "waits",
        Kind::Call => "calls",
        other => other.name(),
    }
}

/// What a reader needs of each row. The other part may then be wrong, apart from how a stack ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needed {
    Both,
    Stacks,
    Labels,
}

pub struct Database {
    connection: Connection,
    /// The columns of kinds that the file had when it was opened.
    kinds: Vec<String>,
    has_cpu_by_labels: bool,
    packer: Option<Compressor<'static>>,
    unpacker: Decompressor<'static>,
}

impl Database {
    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        let connection =
            Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(PATIENCE)?;
        // Blocks are read once each, so a cache would only take memory.
        connection.execute_batch(
            "PRAGMA cache_size = 32; PRAGMA page_size = 2048; PRAGMA synchronous = NORMAL",
        )?;
        Ok(Self {
            connection,
            kinds: Vec::new(),
            has_cpu_by_labels: false,
            packer: None,
            unpacker: Decompressor::new()?,
        })
    }

    pub fn for_reading(path: &Path) -> Result<Self> {
        let database = Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let has_cpu_by_labels = database.connection.table_exists(None, "cpu_by_labels")?;
        Ok(Self { kinds: kind_columns(&database.connection)?, has_cpu_by_labels, ..database })
    }

    /// It can finish what a crash has left, and does not migrate the file. So a file that is only
    /// read stays as it is, and opens on a full disk.
    pub fn for_recovery(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
    }

    /// The names of the kinds in it that this version does not know.
    pub fn unknown_kinds(&self) -> Result<Vec<String>> {
        let mut names = kind_columns(&self.connection)?;
        names.retain(|name| Kind::ALL.into_iter().all(|kind| column(kind) != name));
        Ok(names)
    }

    /// Creates it, or brings it up to [`VERSION`], and gives it a column for each kind.
    pub fn for_writing(path: &Path) -> Result<Self> {
        let mut database =
            Self::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        // One transaction waits for the disk once.
        let transaction = database.connection.transaction()?;
        let version: u32 =
            transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        for (version, migration) in (1..).zip(MIGRATIONS).skip(version as usize) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", version)?;
        }
        let present = kind_columns(&transaction)?;
        for name in Kind::ALL
            .map(column)
            .into_iter()
            .filter(|name| !present.iter().any(|other| other == name))
        {
            let add = format!("ALTER TABLE blocks ADD COLUMN `{name}` BLOB NOT NULL DEFAULT x''");
            transaction.execute_batch(&add)?;
        }
        transaction.commit()?;
        Ok(Self { kinds: kind_columns(&database.connection)?, ..database })
    }

    /// With a log, a commit waits neither for the disk nor for readers.
    pub fn start_log(&self) -> Result<()> {
        Ok(self.connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 48; PRAGMA journal_size_limit = 0")?)
    }

    /// Without a log, reading takes no further file, and so works on a full disk. While there is a
    /// reader this fails, and then the next start does it.
    pub fn end_log(&self) {
        let _ = self
            .connection
            .busy_timeout(Duration::ZERO)
            .and_then(|()| self.connection.execute_batch("PRAGMA journal_mode = DELETE"));
    }

    /// All that `write` adds to the span is stored, or none of it.
    pub fn commit(&mut self, write: impl FnOnce(&mut Self) -> Result<Span>) -> Result<Span> {
        self.connection.execute_batch("BEGIN IMMEDIATE")?;
        let committed = write(self).and_then(|span| {
            let Span { first, last, range, waits_from } = &span;
            self.connection
                .prepare_cached("REPLACE INTO spans VALUES (?, ?, ?, ?, ?)")?
                .execute([*first as i64, *last as i64, range.start.0, range.end.0, waits_from.0])?;
            self.connection.execute_batch("COMMIT")?;
            Ok(span)
        });
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("ROLLBACK")?;
        }
        committed
    }

    /// `rows` are in the order of [`Kind::ALL`]. `cpu_by_stack` may repeat the first without its labels.
    pub fn add(
        &mut self,
        Header { span, coverage }: &Header,
        dictionary: &FileDictionary,
        rows: ByKind<Rows>,
        cpu_by_stack: Rows,
    ) -> Result<()> {
        let additions = self.pack(&dictionary.additions()?)?;
        let cpu_by_stack = self.pack(&cpu_by_stack.encode()?)?;
        let packed =
            rows.into_iter().map(|rows| self.pack(&rows.encode()?)).collect::<Result<Vec<_>>>()?;
        let insert = format!(
            "INSERT INTO blocks (number, from_ns, until_ns, waits_from_ns, covered_ns, period_ns, lost, additions, cpu_by_stack, `{}`)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?{})",
            Kind::ALL.map(column).join("`, `"),
            ", ?".repeat(packed.len())
        );
        let fixed = params![
            span.last as i64,
            span.range.start.0,
            span.range.end.0,
            span.waits_from.0,
            coverage.covered_ns as i64,
            coverage.period_ns as i64,
            postcard::to_stdvec(&coverage.lost)?,
            additions,
            cpu_by_stack,
        ];
        let values = fixed.iter().copied().chain(packed.iter().map(|rows| rows as &dyn ToSql));
        self.connection.prepare_cached(&insert)?.execute(params_from_iter(values))?;
        Ok(())
    }

    pub fn add_cpu_by_labels(&mut self, header: &Header, sums: Rows) -> Result<()> {
        let packed = self.pack(&sums.encode()?)?;
        self.connection.execute_batch(BY_LABELS)?;
        self.connection
            .prepare_cached("REPLACE INTO cpu_by_labels VALUES (?, ?)")?
            .execute(params![header.span.last as i64, packed])?;
        Ok(())
    }

    /// It is of all the blocks in `span`.
    pub fn add_summary(&mut self, summary: Summary, span: &Span, bytes: &[u8]) -> Result<()> {
        let (table, packed) = (summary.table(), self.pack(bytes)?);
        let transaction = self.connection.transaction()?;
        transaction.execute_batch(&format!(
            "CREATE TABLE IF NOT EXISTS {table} (first INTEGER PRIMARY KEY, last INTEGER NOT NULL, sums BLOB NOT NULL)"
        ))?;
        transaction.execute(
            &format!("REPLACE INTO {table} VALUES (?, ?, ?)"),
            params![span.first as i64, span.last as i64, packed],
        )?;
        Ok(transaction.commit()?)
    }

    /// Returns it if the file has it for exactly these blocks.
    pub fn summary(
        &mut self,
        summary: Summary,
        numbers: RangeInclusive<u64>,
    ) -> Result<Option<Vec<u8>>> {
        if !self.connection.table_exists(None, summary.table())? {
            return Ok(None);
        }
        let query = format!("SELECT sums FROM {} WHERE first = ? AND last = ?", summary.table());
        let numbers = [*numbers.start() as i64, *numbers.end() as i64];
        let packed: Option<Vec<u8>> =
            self.connection.query_row(&query, numbers, |row| row.get(0)).optional()?;
        packed.map(|packed| unpack(&mut self.unpacker, &packed)).transpose()
    }

    pub fn spans(&self) -> Result<Vec<Span>> {
        if kind_columns(&self.connection)?.is_empty() {
            return Ok(Vec::new());
        }
        let mut statement = self
            .connection
            .prepare("SELECT first, last, from_ns, until_ns, waits_from_ns FROM spans")?;
        let spans = statement.query_map([], |row| {
            Ok(Span { first: row.get::<_, i64>(0)? as u64, ..span(row, 1)? })
        })?;
        Ok(spans.collect::<Result<_, _>>()?)
    }

    pub fn headers(&self, numbers: &RangeInclusive<u64>) -> Result<Vec<Header>> {
        let mut statement = self.connection.prepare(
            "SELECT number, from_ns, until_ns, waits_from_ns, covered_ns, period_ns, lost FROM blocks WHERE number BETWEEN ? AND ?",
        )?;
        let headers =
            statement.query_and_then([*numbers.start() as i64, *numbers.end() as i64], |row| {
                let span = span(row, 0)?;
                let coverage = Coverage {
                    covered_ns: row.get::<_, i64>(4)? as u64,
                    lost: postcard::from_bytes(row.get_ref(6)?.as_blob()?)?,
                    ..Coverage::of(span.range.clone(), row.get::<_, i64>(5)? as u64)
                };
                Ok(Header { span, coverage })
            })?;
        headers.collect()
    }

    /// Returns the dictionary as it was once block `last` had been added.
    pub fn dictionary(&mut self, last: u64) -> Result<FileDictionary> {
        let mut dictionary = FileDictionary::default();
        let mut statement = self
            .connection
            .prepare("SELECT additions FROM blocks WHERE number <= ? AND length(additions) > 0")?;
        let mut rows = statement.query([last as i64])?;
        while let Some(row) = rows.next()? {
            dictionary.load(&unpack(&mut self.unpacker, row.get_ref(0)?.as_blob()?)?)?;
        }
        Ok(dictionary)
    }

    /// Whether any of these blocks has samples of that kind.
    pub fn has_rows(&self, numbers: &RangeInclusive<u64>, kind: Kind) -> Result<bool> {
        let name = column(kind);
        let query =
            format!("SELECT 1 FROM blocks WHERE number BETWEEN ? AND ? AND length(`{name}`) > 0");
        let numbers = [*numbers.start() as i64, *numbers.end() as i64];
        Ok(self.kinds.iter().any(|present| present == name)
            && self.connection.prepare(&query)?.exists(numbers)?)
    }

    pub fn rows(
        &mut self,
        Header { span, .. }: &Header,
        kind: Kind,
        needed: Needed,
    ) -> Result<Rows> {
        let column = match column(kind) {
            _ if (kind, needed) == (Kind::Cpu, Needed::Labels) && self.has_cpu_by_labels => {
                "coalesce((SELECT sums FROM cpu_by_labels AS other WHERE other.number = blocks.number), cpu)".into()
            }
            _ if (kind, needed) == (Kind::Cpu, Needed::Stacks) => {
                "iif(length(cpu_by_stack) > 0, cpu_by_stack, cpu)".into()
            }
            name if self.kinds.iter().any(|present| present == name) => format!("`{name}`"),
            _ => "x''".into(),
        };
        let mut statement = self
            .connection
            .prepare_cached(&format!("SELECT {column} FROM blocks WHERE number = ?"))?;
        let mut rows = statement.query([span.last as i64])?;
        let packed = rows.next()?.context("a block is missing")?.get_ref(0)?.as_blob()?;
        Rows::decode(&unpack(&mut self.unpacker, packed)?, span.range.start)
    }

    fn pack(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        if bytes.is_empty() {
            return Ok(Vec::new());
        }
        let packer = match &mut self.packer {
            Some(packer) => packer,
            none => none.insert(Compressor::new(ZSTD_LEVEL)?),
        };
        packer.include_checksum(true)?;
        Ok(packer.compress(bytes)?)
    }
}

fn kind_columns(connection: &Connection) -> Result<Vec<String>> {
    let query = "SELECT name FROM pragma_table_info('blocks') WHERE cid >= ?";
    let mut statement = connection.prepare_cached(query)?;
    Ok(statement.query_map([FIXED_COLUMNS], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// Reads the span of one block from four columns.
fn span(row: &rusqlite::Row, first_column: usize) -> rusqlite::Result<Span> {
    let [number, from, until, waits_from] =
        [0, 1, 2, 3].map(|column| row.get::<_, i64>(first_column + column));
    let number = number? as u64;
    Ok(Span {
        first: number,
        last: number,
        range: UnixNanos(from?)..UnixNanos(until?),
        waits_from: UnixNanos(waits_from?),
    })
}

fn unpack(unpacker: &mut Decompressor, packed: &[u8]) -> Result<Vec<u8>> {
    if packed.is_empty() {
        return Ok(Vec::new());
    }
    let size = zstd::zstd_safe::get_frame_content_size(packed)
        .ok()
        .flatten()
        .context("a block has no size")?;
    ensure!(size <= MAX_UNPACKED_BYTES, "a block claims to hold {size} bytes");
    unpacker
        .decompress(packed, size as usize)
        .map_err(|error| anyhow::anyhow!("a block does not unpack: {error}"))
}
