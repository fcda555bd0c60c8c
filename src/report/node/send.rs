//! The two tasks that write to the API server. Each backs off by itself, so Events that are
//! refused never delay a condition.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::{conditions, notices};
use crate::cluster::node::OwnNode;
use crate::cluster::pace::{Allowance, Backoff, jittered};
use crate::model::{Condition, Identity, Notice, Sight};

const CHANGES_AT_ONCE: u32 = 20;
const THEN_A_CHANGE_EVERY: Duration = Duration::from_secs(10);
const THEN_AN_EVENT_EVERY: Duration = Duration::from_secs(30);
/// Some messages hold a count or an age, which is not worth a request each time that it grows.
const NEW_WORDS_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq)]
pub struct Target {
    pub identity: Identity,
    pub heartbeat: Duration,
}

#[derive(Default)]
pub struct Outbox {
    pub conditions: Vec<Condition>,
    pub has_conditions: bool,
    pub notices: Vec<Notice>,
    /// When the conditions were first derived, which is not when they began.
    pub started_at: Timestamp,
    pub conditions_sight: Option<Sight>,
    pub events_fault: Option<Sight>,
}

impl Outbox {
    /// Returns whether that changed anything.
    pub fn set_conditions(&mut self, conditions: Vec<Condition>, now: Timestamp) -> bool {
        if self.conditions.is_empty() {
            self.started_at = now;
        }
        self.has_conditions = true;
        std::mem::replace(&mut self.conditions, conditions) != self.conditions
    }

    pub fn clear(&mut self) -> bool {
        let had_conditions = !self.conditions.is_empty();
        *self = Self { has_conditions: self.has_conditions, ..Self::default() };
        had_conditions
    }

    pub fn sight(&self) -> Option<Sight> {
        self.events_fault.clone().or_else(|| self.conditions_sight.clone())
    }
}

struct Sender {
    target: Target,
    outbox: watch::Sender<Outbox>,
    news: Arc<Notify>,
}

pub fn start(target: &Target, outbox: &watch::Sender<Outbox>, news: &Arc<Notify>) -> JoinSet<()> {
    let sender =
        || Sender { target: target.clone(), outbox: outbox.clone(), news: Arc::clone(news) };
    let mut tasks = JoinSet::new();
    tasks.spawn(sender().keep_conditions());
    tasks.spawn(sender().keep_events());
    tasks
}

impl Sender {
    fn note(&self, change: impl FnOnce(&mut Outbox)) {
        self.outbox.send_modify(change);
        self.news.notify_one();
    }

    async fn until(&self, is_due: impl FnMut(&Outbox) -> bool) {
        let _ = self.outbox.subscribe().wait_for(is_due).await;
    }

    async fn keep_conditions(self) {
        let (mut node, mut backoff) = (None, Backoff::default());
        let mut allowance = Allowance::new(CHANGES_AT_ONCE, THEN_A_CHANGE_EVERY);
        loop {
            allowance.wait().await;
            match self.post(&mut node).await {
                Ok(posted) => {
                    backoff = Backoff::default();
                    self.note(|outbox| {
                        outbox.conditions_sight = Some(Sight::Seen { at: Timestamp::now() });
                        outbox.has_conditions = !posted.is_empty() || !outbox.conditions.is_empty();
                    });
                    tokio::select! {
                    () = self.until_outdated(&posted) => allowance.spend(),
                    () = tokio::time::sleep(jittered(self.target.heartbeat)) => {}
                    }
                }
                Err(error) => {
                    self.note(|outbox| outbox.conditions_sight = Some(Sight::blind(&error)));
                    tokio::time::sleep(backoff.after(&error)).await;
                }
            }
        }
    }

    /// The answer to one patch stands in for the read before the next.
    async fn post(&self, known: &mut Option<OwnNode>) -> anyhow::Result<Vec<Condition>> {
        let (node, identity) = (known.take(), &self.target.identity);
        let client = identity.connect().await?;
        let node = match node {
            Some(node) => node,
            None => OwnNode::find(&client, identity).await?,
        };
        self.outbox.send_modify(|outbox| {
            conditions::adopt_times(&mut outbox.conditions, &node.conditions, outbox.started_at)
        });
        let conditions = self.outbox.borrow().conditions.clone();
        *known = Some(node.post(&client, &conditions).await?);
        Ok(conditions)
    }

    async fn until_outdated(&self, posted: &[Condition]) {
        let verdicts = |conditions: &[Condition]| -> Vec<_> {
            conditions.iter().map(|known| (known.has_problem, known.reason.clone())).collect()
        };
        let new_words = async {
            self.until(|outbox| outbox.conditions != posted).await;
            tokio::time::sleep(jittered(NEW_WORDS_WAIT)).await;
        };
        tokio::select! {
            () = self.until(|outbox| verdicts(&outbox.conditions) != verdicts(posted)) => {}
            () = new_words => {}
        }
    }

    async fn keep_events(self) {
        let mut backoff = Backoff::default();
        let mut allowance = Allowance::new(notices::MOST_WAITING as u32, THEN_AN_EVENT_EVERY);
        loop {
            self.until(|outbox| !outbox.notices.is_empty()).await;
            allowance.wait().await;
            let sent = self.announce(&mut allowance).await;
            self.note(|outbox| outbox.events_fault = sent.as_ref().err().map(Sight::blind));
            match sent {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => tokio::time::sleep(backoff.after(&error)).await,
            }
        }
    }

    async fn announce(&self, allowance: &mut Allowance) -> anyhow::Result<()> {
        let client = self.target.identity.connect().await?;
        let node = OwnNode::find(&client, &self.target.identity).await?;
        for _ in 0..notices::MOST_WAITING {
            if !self.outbox.borrow().notices.is_empty() {
                allowance.wait().await;
            }
            let Some(notice) = self.outbox.borrow().notices.first().cloned() else { break };
            node.announce(&client, &notice).await?;
            allowance.spend();
            self.note(|outbox| notices::dequeue(&mut outbox.notices, &notice));
        }
        Ok(())
    }
}
