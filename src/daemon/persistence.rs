//! Keeps the store current without ever making the event loop wait for a disk.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use tokio::sync::watch;

use crate::model::{History, Sight};
use crate::observe::worker::Worker;
use crate::state::ledger::LedgerFile;
use crate::state::{self, Document, Progress, Store};

const WRITE_DEADLINE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(5);
/// A command such as `forget` holds the lock for a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Default, PartialEq)]
struct Documents {
    history: History,
    progress: Progress,
}

pub struct Persistence {
    pub ledger: Option<Arc<LedgerFile>>,
    wanted: watch::Sender<Documents>,
    /// What is on disk, or why it is not what is wanted.
    written: watch::Receiver<Result<Documents, String>>,
}

#[derive(Debug)]
struct Locked;

impl std::fmt::Display for Locked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("another nodemend is using the state directory")
    }
}

/// Waits for the lock.
pub async fn lock_store() -> anyhow::Result<Store> {
    let lock = async {
        loop {
            if let Some(store) = Store::open(Path::new(state::DIRECTORY))? {
                return Ok(store);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(LOCK_PATIENCE, lock).await.context(Locked)?
}

async fn open() -> anyhow::Result<(Documents, Arc<Store>, LedgerFile)> {
    let store = Arc::new(lock_store().await?);
    let documents = Documents { history: store.load()?, progress: store.load()? };
    Ok((documents, Arc::clone(&store), LedgerFile::open(store)?))
}

impl Persistence {
    /// A store that cannot be used is a blind source, and no reason not to watch the node.
    /// One that is only in use, as by `nodemend repair`, is worth starting again for.
    pub async fn start() -> anyhow::Result<(Self, History, Progress)> {
        let (store, ledger, written) = match open().await {
            Ok((documents, store, ledger)) => (Some(store), Some(Arc::new(ledger)), Ok(documents)),
            Err(error) if error.is::<Locked>() => return Err(error),
            Err(error) => (None, None, Err(format!("{error:#}"))),
        };
        let Documents { history, progress } = written.clone().unwrap_or_default();
        let (wanted, wishes) = watch::channel(written.clone().unwrap_or_default());
        let (outcomes, written) = watch::channel(written);
        if let Some(store) = store {
            tokio::spawn(write_changes(store, wishes, outcomes));
        }
        Ok((Self { ledger, wanted, written }, history, progress))
    }

    pub fn save_history(&self, history: &History) {
        self.wanted.send_if_modified(|wanted| replace(&mut wanted.history, history));
    }

    pub fn save_progress(&self, progress: &Progress) {
        self.wanted.send_if_modified(|wanted| replace(&mut wanted.progress, progress));
    }

    pub fn sight(&self) -> Sight {
        self.written
            .borrow()
            .as_ref()
            .map_or_else(Sight::blind, |_| Sight::Seen { at: Timestamp::now() })
    }

    /// Ends when all that was asked for so far is on disk, or has failed to get there.
    pub fn flushed(&self) -> impl Future<Output = Result<(), String>> + use<> {
        let (mut written, wanted) = (self.written.clone(), self.wanted.subscribe());
        async move {
            let is_done = |outcome: &Result<Documents, String>| {
                outcome.as_ref().map_or(true, |written| *written == *wanted.borrow())
            };
            let outcome = written.wait_for(is_done).await.map_err(|error| error.to_string())?;
            outcome.as_ref().map(drop).map_err(String::clone)
        }
    }
}

fn replace<T: Clone + PartialEq>(slot: &mut T, value: &T) -> bool {
    let differs = slot != value;
    if differs {
        slot.clone_from(value);
    }
    differs
}

fn save_if_changed<T: Document + Clone + PartialEq>(
    store: &Store,
    written: &mut T,
    wanted: &T,
) -> anyhow::Result<()> {
    if written != wanted {
        store.save(wanted)?;
        written.clone_from(wanted);
    }
    Ok(())
}

async fn write_changes(
    store: Arc<Store>,
    mut wishes: watch::Receiver<Documents>,
    outcomes: watch::Sender<Result<Documents, String>>,
) {
    let worker = Worker::new(outcomes.borrow().clone().unwrap_or_default());
    while wishes.changed().await.is_ok() {
        let (store, wanted) = (Arc::clone(&store), wishes.borrow_and_update().clone());
        let write = move |written: &mut Documents| {
            save_if_changed(&store, &mut written.history, &wanted.history)?;
            save_if_changed(&store, &mut written.progress, &wanted.progress).map(|()| wanted)
        };
        let outcome = worker.run(WRITE_DEADLINE, write).await.flatten();
        let has_failed = outcome.is_err();
        outcomes.send_replace(outcome.map_err(|error| format!("{error:#}"))).ok();
        if has_failed {
            tokio::time::sleep(RETRY).await;
            wishes.mark_changed();
        }
    }
}
