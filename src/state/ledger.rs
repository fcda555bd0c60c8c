//! The ledger, shared between the event loop, which reads it, and those who write it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};

use super::{Document, Store, clock};
use crate::model::{Ledger, Pause};

/// Time for someone to notice, and to pause again what was paused.
const PAUSE_AFTER_DAMAGE: SignedDuration = SignedDuration::from_hours(24);

impl Document for Ledger {
    const FILE: &'static str = "ledger.json";

    fn loaded(&mut self) {
        clock::with(|clock, _| self.follow(clock));
    }

    /// No number is used again, because what a repair kept is filed under it.
    fn after_damage(directory: &Path) -> Self {
        let kept = directory.join("kept").read_dir().into_iter().flatten().flatten();
        let last = kept.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).max();
        let since = Timestamp::now();
        let pause = Pause {
            name: "damaged-ledger".into(),
            reason: "the record of pauses and repairs was damaged, and is set aside".into(),
            since,
            until: since + PAUSE_AFTER_DAMAGE,
        };
        Self { pauses: vec![pause], refilled_after: last.unwrap_or(0), ..Self::default() }
    }
}

pub struct LedgerFile {
    directory: PathBuf,
    /// Held through a write. Readers never take it, and so never wait for the disk.
    store: Mutex<Option<Arc<Store>>>,
    current: Mutex<Arc<Ledger>>,
    is_unsaved: AtomicBool,
    /// Apart from `store`, whose lock is held through a write.
    has_store: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl LedgerFile {
    pub fn open(store: Arc<Store>) -> anyhow::Result<Self> {
        let file = Self::unopened(store.directory());
        file.attach(store).map(|()| file)
    }

    /// It refuses every change until it is given a store.
    pub fn unopened(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            store: Mutex::default(),
            current: Mutex::default(),
            is_unsaved: AtomicBool::new(false),
            has_store: AtomicBool::new(false),
        }
    }

    /// Shows what is stored, if that can be read, while there is no right to write it.
    pub fn peek(&self) {
        if let Ok(stored) = super::read(&self.directory) {
            *lock(&self.current) = Arc::new(stored);
        }
    }

    /// A store without a ledger is given the present one.
    pub fn attach(&self, store: Arc<Store>) -> anyhow::Result<()> {
        let (mut slot, path) = (lock(&self.store), self.directory.join(Ledger::FILE));
        let (was_there, stored) = (path.exists(), store.load()?);
        if was_there {
            *lock(&self.current) = Arc::new(stored);
        }
        let ledger = self.get();
        let is_empty = ledger.entries.is_empty() && ledger.pauses.is_empty();
        self.is_unsaved.fetch_or(!is_empty && !path.exists(), Ordering::Relaxed);
        *slot = Some(store);
        self.has_store.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub fn has_store(&self) -> bool {
        self.has_store.load(Ordering::Relaxed)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn get(&self) -> Arc<Ledger> {
        let mut current = lock(&self.current);
        clock::with(|clock, _| {
            if current.clock != clock.setting() {
                let was_stepped = clock.step_since(&current.clock).is_some();
                self.is_unsaved.fetch_or(was_stepped, Ordering::Relaxed);
                Arc::make_mut(&mut current).follow(clock);
            }
        });
        Arc::clone(&current)
    }

    /// A change that cannot be saved does not happen, unless it `is_fact`: true whether saved or not.
    pub fn change<T>(
        &self,
        is_fact: bool,
        change: impl FnOnce(&mut Ledger) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let slot = lock(&self.store);
        let store = slot
            .as_ref()
            .context("the state directory cannot be used, so nothing can be recorded")?;
        let mut ledger = Ledger::clone(&self.get());
        let answer = change(&mut ledger)?;
        let saved = store.save(&ledger);
        if saved.is_ok() || is_fact {
            *lock(&self.current) = Arc::new(ledger);
            self.is_unsaved.store(saved.is_err(), Ordering::Relaxed);
        }
        saved.map(|()| answer)
    }

    /// Saves what so far holds only in memory.
    pub fn flush(&self) -> anyhow::Result<()> {
        self.get();
        if self.is_unsaved.load(Ordering::Relaxed) { self.change(true, |_| Ok(())) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn open(directory: &Path) -> LedgerFile {
        LedgerFile::open(Arc::new(Store::open(directory).unwrap().unwrap())).unwrap()
    }

    #[test]
    fn a_fact_that_could_not_be_saved_is_saved_later() {
        let directory = tempfile::tempdir().unwrap();
        let file = open(directory.path());
        let obstacle = crate::state::atomic::staging_path(&directory.path().join(Ledger::FILE));
        fs::create_dir(&obstacle).unwrap();
        let note = |ledger: &mut Ledger| Ok(std::mem::replace(&mut ledger.refilled_after, 7));
        assert!(file.change(true, note).is_err() && file.flush().is_err());
        fs::remove_dir(obstacle).unwrap();
        file.flush().unwrap();
        assert_eq!(crate::state::read::<Ledger>(directory.path()).unwrap().refilled_after, 7);
    }

    #[test]
    fn a_damaged_ledger_pauses_repairs_and_frees_no_number() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir_all(directory.path().join("kept/12")).unwrap();
        fs::write(directory.path().join(Ledger::FILE), "\0\0\0").unwrap();
        for _restart in 0..2 {
            let ledger = open(directory.path()).get();
            assert_eq!((ledger.next_id(), ledger.active_pauses(Timestamp::now()).count()), (13, 1));
        }
    }
}
