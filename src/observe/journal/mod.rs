//! The journal, read by a supervised child process that sends back only counts and facts.

mod entry;
pub mod export;
mod library;
pub mod reader;

use std::convert::Infallible;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::config::Units;
use crate::formats::messages::Message;
use crate::model::{LogEvent, LogFact, Logs};

/// The hidden command that makes this binary the reader.
pub const READER_COMMAND: &str = "read-journal";
/// A reader with nothing to say still says so this often.
const HEARTBEAT: Duration = Duration::from_secs(20);
const SINGLE_LOOK_DEADLINE: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Order {
    units: Units,
    start: Start,
}

#[derive(Clone, Serialize, Deserialize)]
enum Start {
    After(String),
    Lately,
    End,
    /// Only the last entries of these units, once.
    Recent(Vec<String>),
}

pub type Answer = Result<Batch, String>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    pub cursor: Option<String>,
    pub entries: u64,
    pub drop_notices: u64,
    pub dropped: u64,
    pub logs: Logs,
    pub containers_changed: bool,
}

impl Batch {
    /// Only a message's first line in a batch is quoted, which keeps a flood cheap.
    pub fn note(
        &mut self,
        unit: &str,
        message: Message,
        at: Timestamp,
        quote: impl FnOnce(LogEvent) -> LogFact,
    ) {
        if message == Message::ContainerChanged {
            self.containers_changed = true;
            return;
        }
        let event = LogEvent::Said(message);
        match self.logs.get_mut(unit, &event) {
            Some(fact) => fact.repeat(at),
            None => self.logs.add(quote(event)),
        }
    }
}

struct Reader {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Reader {
    fn start(units: &Units, start: Start) -> anyhow::Result<Self> {
        // This path still leads to our own version after an upgrade has replaced the file.
        let mut child = Command::new("/proc/self/exe")
            .arg0("nodemend")
            .args([READER_COMMAND, &serde_json::to_string(&Order { units: units.clone(), start })?])
            .env_remove("NOTIFY_SOCKET")
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start the journal reader")?;
        let lines = BufReader::new(child.stdout.take().context("the reader has no pipe")?).lines();
        Ok(Self { child, lines })
    }

    async fn next(&mut self, deadline: Duration) -> anyhow::Result<Batch> {
        let line = tokio::time::timeout(deadline, self.lines.next_line()).await;
        match line.context("the journal reader hangs")?? {
            Some(line) => serde_json::from_str::<Answer>(&line)?.map_err(|why| anyhow!(why)),
            None => Err(anyhow!("the journal reader ended ({})", self.child.wait().await?)),
        }
    }
}

/// What `names` have logged lately.
pub async fn recent(units: &Units, names: Vec<String>) -> Answer {
    let batch =
        async { Reader::start(units, Start::Recent(names))?.next(SINGLE_LOOK_DEADLINE).await };
    batch.await.map_err(|error| format!("{error:#}"))
}

/// Follows the journal for ever, and starts a new reader when one ends.
pub async fn follow(units: Units, cursor: Option<String>, deliver: impl Fn(Answer)) {
    let mut start = cursor.map_or(Start::Lately, Start::After);
    let mut quick_failures = 0u32;
    loop {
        let began = Instant::now();
        let Err(error) = relay(&units, &mut start, &deliver).await;
        deliver(Err(format!("{error:#}")));
        quick_failures = if began.elapsed() < LONGEST_BACKOFF { quick_failures + 1 } else { 1 };
        // Whatever lies just after the cursor may be what kills it.
        if quick_failures >= 2 {
            start = Start::End;
        }
        tokio::time::sleep(
            (Duration::from_millis(250) * (1 << quick_failures.min(8))).min(LONGEST_BACKOFF),
        )
        .await;
    }
}

/// Passes on one reader's batches, and keeps `start` at the place that it has reached.
async fn relay(
    units: &Units,
    start: &mut Start,
    deliver: &impl Fn(Answer),
) -> anyhow::Result<Infallible> {
    let mut reader = Reader::start(units, start.clone())?;
    loop {
        let batch = reader.next(HEARTBEAT * 3).await?;
        if let Some(cursor) = &batch.cursor {
            *start = Start::After(cursor.clone());
        }
        deliver(Ok(batch));
    }
}
