//! The ledger, shared between the event loop, which reads it, and those who write it.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use super::{Document, Store};
use crate::model::Ledger;

impl Document for Ledger {
    const FILE: &'static str = "ledger.json";
}

pub struct LedgerFile {
    store: Arc<Store>,
    /// Held through a write. Readers never take it, and so never wait for the disk.
    writing: Mutex<()>,
    current: RwLock<Arc<Ledger>>,
}

impl LedgerFile {
    pub fn open(store: Arc<Store>) -> anyhow::Result<Self> {
        Ok(Self { current: RwLock::new(Arc::new(store.load()?)), store, writing: Mutex::default() })
    }

    pub fn directory(&self) -> &Path {
        self.store.directory()
    }

    pub fn get(&self) -> Arc<Ledger> {
        Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// A change that cannot be saved does not happen, unless it `is_fact`: true whether saved or not.
    pub fn change<T>(
        &self,
        is_fact: bool,
        change: impl FnOnce(&mut Ledger) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let _one_at_a_time = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let mut ledger = Ledger::clone(&self.get());
        let answer = change(&mut ledger)?;
        let saved = self.store.save(&ledger);
        if saved.is_ok() || is_fact {
            *self.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(ledger);
        }
        saved.map(|()| answer)
    }
}
