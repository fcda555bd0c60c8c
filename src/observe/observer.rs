//! Keeps a snapshot current. Events only say "look again", and no source waits for another.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::cri::{self, Cri};
use super::journal::{self, Answer};
use super::log_file::LogFile;
use super::looks::{self, Event, FilesSeen, READ_DEADLINE, Seen, WatchedFiles};
use super::schedule::{Lane, Schedule};
use super::systemd::{self, Bus, Loaded, Signal};
use super::worker::Worker;
use super::{files, network, probes};
use crate::cluster;
use crate::config::Config;
use crate::formats::messages::Message;
use crate::model::{
    History, LogEvent, Logs, Process, RuntimeFault, Sight, Snapshot, Source, Wants,
};

const NOW: Duration = Duration::ZERO;
/// Lets a save finish, and a burst of events become one look.
const AFTER_EVENT: Duration = Duration::from_millis(35);
/// For a source that is blind, polled, or about to change.
const SOON: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(10);
const POLL_NODE: Duration = Duration::from_secs(15);
/// Most nodes on most clouds are in this state, and their API server should not feel it.
const POLL_SERVED_NODE: Duration = Duration::from_secs(600);
/// A process this young may still be a wrapper that is about to exec something else.
const YOUNG: jiff::SignedDuration = jiff::SignedDuration::from_secs(10);
/// A single look waits this many times for a file to hold still.
const MOST_RETRIES: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Look until everything has been seen once.
    Once,
    Follow,
}

#[derive(Default)]
pub struct JournalCounts {
    pub entries: u64,
    pub drop_notices: u64,
    pub dropped: u64,
}

pub struct Observer {
    pub snapshot: Snapshot,
    /// When the last look at the files began that had systemd's present state to go by.
    pub looked_at: Option<Timestamp>,
    pub journal_cursor: Option<String>,
    /// Since the caller last took them.
    pub journal_counts: JournalCounts,
    mode: Mode,
    config: Arc<Config>,
    wants: Wants,
    schedule: Schedule,
    looks: FuturesUnordered<LocalBoxFuture<'static, (Lane, Seen)>>,
    events: (UnboundedSender<Event>, UnboundedReceiver<Event>),
    followers: JoinSet<()>,
    bus: Option<Bus>,
    loaded: Option<Arc<Loaded>>,
    /// No reload has happened since `loaded` was read.
    definitions_stand: bool,
    files_are_in_step: bool,
    retries: u32,
    files: Worker<WatchedFiles>,
    log_file: Worker<LogFile>,
    network: Worker<()>,
    cri: Option<Box<Cri>>,
}

impl Observer {
    pub fn new(
        mode: Mode,
        config: Arc<Config>,
        history: History,
        logs: Logs,
        journal_cursor: Option<String>,
    ) -> Self {
        let events = unbounded_channel();
        let mut observer = Self {
            snapshot: Snapshot { now: Timestamp::now(), history, logs, ..Snapshot::default() },
            looked_at: None,
            journal_cursor,
            journal_counts: JournalCounts::default(),
            mode,
            config: Arc::clone(&config),
            wants: Wants::default(),
            schedule: Schedule::default(),
            looks: FuturesUnordered::new(),
            files: Worker::new(WatchedFiles::new((mode == Mode::Follow).then(|| events.0.clone()))),
            events,
            followers: JoinSet::new(),
            bus: None,
            loaded: None,
            definitions_stand: false,
            files_are_in_step: false,
            retries: 0,
            log_file: Worker::default(),
            network: Worker::default(),
            cri: None,
        };
        observer.configure(config);
        observer
    }

    /// Looks at everything again, under these settings.
    pub fn configure(&mut self, config: Arc<Config>) {
        let restarts_followers = self.followers.is_empty() || config.units != self.config.units;
        self.config = config;
        self.definitions_stand = false;
        self.schedule.ask(Lane::Network, NOW);
        if systemd::is_running() {
            self.schedule.ask(Lane::Systemd, NOW);
        } else {
            self.see(Source::Systemd, Sight::not_applicable("this machine does not run systemd"));
            self.see(Source::Journal, Sight::not_applicable("this machine does not run systemd"));
            self.schedule.ask(Lane::Files, NOW);
        }
        if self.mode == Mode::Follow && restarts_followers {
            self.followers = JoinSet::new();
            let events = self.events.0.clone();
            // Without these events the rescan still finds every change.
            self.followers
                .spawn(network::follow(move || drop(events.send(Event::NetworkChanged))).map(drop));
            if systemd::is_running() {
                let (events, cursor) = (self.events.0.clone(), self.journal_cursor.clone());
                let deliver = move |answer| drop(events.send(Event::Journal(answer)));
                self.followers.spawn(journal::follow(self.config.units.clone(), cursor, deliver));
            }
        }
    }

    /// Whether nothing is left to look at for now.
    pub fn is_settled(&self) -> bool {
        self.schedule.is_settled() && self.snapshot.sights.contains_key(&Source::Journal)
    }

    /// Takes the questions that the rules have asked.
    pub fn want(&mut self, wants: Wants) {
        let before = std::mem::replace(&mut self.wants, wants);
        let news = [
            (Lane::Files, !self.wants.paths.is_subset(&before.paths)),
            (Lane::Files, !self.wants.namespaces.is_subset(&before.namespaces)),
            (Lane::Systemd, !self.wants.unit_details.is_subset(&before.unit_details)),
            (
                Lane::Probes,
                !self.wants.probes.is_subset(&before.probes) && self.mode == Mode::Follow,
            ),
            (Lane::Files, self.wants.pending_edits && !before.pending_edits),
            (Lane::Node, self.wants.node && !before.node),
        ];
        for (lane, _) in news.into_iter().filter(|(_, is_new)| *is_new) {
            self.schedule.ask(lane, NOW);
        }
        if !self.wants.node {
            self.snapshot.node = None;
            self.snapshot.sights.remove(&Source::Kubernetes);
        }
    }

    /// For the second look that a finding needs.
    pub fn look_at_files_by(&mut self, time: Timestamp) {
        self.schedule.ask(Lane::Files, until(time));
    }

    /// For a verdict that is about to change with time.
    pub fn look_at_all_by(&mut self, time: Timestamp) {
        for lane in [Lane::Systemd, Lane::Files, Lane::Cri] {
            self.schedule.ask(lane, until(time));
        }
    }

    /// Returns when the snapshot has changed, or the journal's counts have. True for the former.
    /// Dropping the future loses nothing.
    pub async fn advance(&mut self) -> bool {
        loop {
            let next = self.schedule.next();
            let due = async { tokio::time::sleep_until(next?.0).map(|()| next).await };
            let changed = tokio::select! {
                biased;
                Some((lane, seen)) = self.looks.next() => {
                    self.schedule.finish(lane);
                    self.take(seen)
                }
                Some((_, lane)) = due => {
                    if self.start(lane) { continue } else { true }
                }
                Some(event) = self.events.1.recv() => match event {
                    Event::Journal(answer) => self.take_logs(Source::Journal, answer),
                    hint => {
                        self.take_hint(hint);
                        continue;
                    }
                },
            };
            self.snapshot.now = Timestamp::now();
            self.snapshot.logs.expire(self.snapshot.now);
            return changed;
        }
    }

    fn see(&mut self, source: Source, sight: Sight) {
        self.snapshot.sights.insert(source, sight);
    }

    fn seen<T>(&mut self, source: Source, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        self.see(
            source,
            result.as_ref().map_or_else(Sight::blind, |_| Sight::Seen { at: Timestamp::now() }),
        );
        result.ok()
    }

    fn repeat(&mut self, lane: Lane, after: Duration) {
        if self.mode == Mode::Follow {
            self.schedule.ask(lane, after);
        }
    }

    fn rescan(&self) -> Duration {
        self.config.daemon.rescan.unsigned().max(SOON)
    }

    fn take_hint(&mut self, event: Event) {
        match event {
            Event::FileChanged => self.schedule.ask(Lane::Files, AFTER_EVENT),
            Event::NetworkChanged => self.schedule.ask(Lane::Network, AFTER_EVENT),
            Event::Systemd(Signal::Everything) => {
                self.definitions_stand = false;
                self.schedule.ask(Lane::Systemd, NOW);
            }
            Event::Systemd(Signal::Service(name)) => {
                let is_watched = self.config.units.watches(&name);
                self.schedule.ask(Lane::Systemd, if is_watched { NOW } else { SOON });
            }
            Event::Journal(_) => {}
        }
    }

    /// False if there is nothing to look at.
    fn start(&mut self, lane: Lane) -> bool {
        self.schedule.start(lane);
        let Some(look) = self.look(lane) else {
            self.schedule.finish(lane);
            return false;
        };
        self.looks.push(look.map(move |seen| (lane, seen)).boxed_local());
        true
    }

    fn look(&mut self, lane: Lane) -> Option<LocalBoxFuture<'static, Seen>> {
        let config = Arc::clone(&self.config);
        let kubelet = self.snapshot.kubelet.as_ref();
        Some(match lane {
            Lane::Systemd if !systemd::is_running() => return None,
            Lane::Systemd => {
                let events = (self.mode == Mode::Follow).then(|| self.events.0.clone());
                let known = self.loaded.clone().filter(|_| self.definitions_stand);
                self.definitions_stand = true;
                let detailed = self.wants.unit_details.clone();
                looks::at_systemd(self.bus.take(), events, config, detailed, known)
                    .map(Seen::Systemd)
                    .boxed_local()
            }
            Lane::Files => {
                self.files_are_in_step = !self.schedule.is_pending(Lane::Systemd)
                    || self.snapshot.is_blind(Source::Systemd);
                let (worker, request) = (self.files.clone(), self.files_request());
                async move {
                    Seen::Files(worker.run(READ_DEADLINE, move |files| files.look(&request)).await)
                }
                .boxed_local()
            }
            Lane::Journal => {
                let names = self.snapshot.watched_units().map(|unit| unit.name.clone()).collect();
                async move { Seen::Journal(journal::recent(&config.units, names).await) }
                    .boxed_local()
            }
            Lane::KubeletLog => {
                let (path, unit) =
                    (kubelet?.log_file.clone()?, kubelet?.unit.clone().unwrap_or_default());
                let (worker, place) = (self.log_file.clone(), path.display().to_string());
                async move {
                    let read =
                        worker.run(READ_DEADLINE, move |log| log.read_new(&path, &unit)).await;
                    Seen::KubeletLog(
                        read.and_then(|read| Ok(read?))
                            .map_err(|error| format!("{place}: {error}")),
                    )
                }
                .boxed_local()
            }
            Lane::Cri => {
                let socket = self.snapshot.runtime_setup.as_ref()?.socket.clone();
                let mut cri = self.cri.take().unwrap_or_default();
                async move {
                    let seen = cri.look(&socket).await;
                    Seen::Cri(cri, seen)
                }
                .boxed_local()
            }
            Lane::Network => {
                let worker = self.network.clone();
                async move {
                    Seen::Network(
                        worker
                            .run(READ_DEADLINE, |()| network::look())
                            .await
                            .and_then(|read| Ok(read?)),
                    )
                }
                .boxed_local()
            }
            Lane::Node => {
                let kubeconfig =
                    kubelet?.kubeconfig.as_ref().filter(|_| self.wants.node)?.path.clone();
                cluster::read_node(kubeconfig, kubelet?.node_name.clone())
                    .map(Seen::Node)
                    .boxed_local()
            }
            Lane::Probes => probes::run(self.wants.probes.clone()).map(Seen::Probes).boxed_local(),
        })
    }

    fn files_request(&self) -> files::Request {
        let logged =
            self.snapshot.running_kubelet_said().filter_map(|(message, fact)| match message {
                Message::KubeletArguments { args } => Some((fact.last, args)),
                _ => None,
            });
        let logged_arguments = logged.max().map(|(_, arguments)| arguments.clone());
        files::Request {
            config: Arc::clone(&self.config),
            loaded: self.loaded.clone(),
            history: self.snapshot.history.clone(),
            wants: self.wants.clone(),
            logged_arguments,
        }
    }

    /// Returns whether rules have anything new to look at.
    fn take(&mut self, seen: Seen) -> bool {
        match seen {
            Seen::Systemd(result) => {
                let result = self.seen(Source::Systemd, result);
                self.repeat(Lane::Systemd, if result.is_some() { self.rescan() } else { SOON });
                if let Some((bus, loaded)) = result {
                    (self.bus, self.loaded) = (Some(bus), Some(Arc::new(loaded)));
                    self.schedule.ask(Lane::Files, NOW);
                } else if !self.files_are_in_step {
                    self.schedule.ask(Lane::Files, NOW);
                }
            }
            Seen::Files(Ok(seen)) => self.take_files(*seen),
            Seen::Files(Err(error)) => {
                self.see(Source::Files, Sight::blind(error));
                self.snapshot
                    .sights
                    .entry(Source::Journal)
                    .or_insert_with(|| Sight::blind("the units are not known"));
                // The other sources' findings must not wait for this one.
                self.looked_at = Some(Timestamp::now());
                self.repeat(Lane::Files, SOON);
            }
            Seen::Journal(answer) => drop(self.take_logs(Source::Journal, answer)),
            Seen::KubeletLog(answer) => {
                self.repeat(Lane::KubeletLog, SOON);
                return self.take_logs(Source::KubeletLog, answer);
            }
            Seen::Cri(cri, seen) => {
                self.cri = Some(cri);
                self.take_runtime(seen);
            }
            Seen::Network(result) => {
                self.snapshot.network = self.seen(Source::Network, result);
                self.repeat(Lane::Network, self.rescan());
            }
            Seen::Node(result) => {
                self.snapshot.node = self.seen(Source::Kubernetes, result).flatten();
                let is_served = self.snapshot.node.as_ref().is_some_and(|node| node.has_address());
                self.repeat(Lane::Node, if is_served { POLL_SERVED_NODE } else { POLL_NODE });
            }
            Seen::Probes(probes) => {
                if !probes.is_empty() {
                    self.repeat(
                        Lane::Probes,
                        (self.config.static_pods.known_good_after.unsigned() / 5).clamp(SOON, POLL),
                    );
                }
                self.snapshot.probes = probes;
            }
        }
        true
    }

    fn take_files(&mut self, FilesSeen { look, inotify, watches_more }: FilesSeen) {
        if self.files_are_in_step {
            self.looked_at = Some(look.began_at);
        }
        self.retries = if look.in_flux { self.retries + 1 } else { 0 };
        if watches_more || (1..=MOST_RETRIES).contains(&self.retries) {
            self.schedule.ask(Lane::Files, AFTER_EVENT);
        }
        let runtime_state = |snapshot: &Snapshot| {
            let unit = snapshot
                .runtime_setup
                .as_ref()
                .and_then(|setup| snapshot.unit(setup.unit.as_ref()?));
            let manifests = snapshot
                .static_pods
                .manifests
                .iter()
                .map(|manifest| manifest.file.changed_at)
                .max();
            (
                snapshot.runtime_setup.clone(),
                unit.and_then(|unit| unit.details()).map(|details| details.state_changed_at),
                manifests,
            )
        };
        let before = runtime_state(&self.snapshot);
        let in_flux = look.in_flux;
        look.apply_to(&mut self.snapshot);
        self.snapshot.sights.extend(inotify.map(|sight| (Source::Inotify, sight)));

        if self.snapshot.runtime_setup.is_none() {
            (self.snapshot.runtime, self.snapshot.unreachable) = (None, None);
            self.see(
                Source::Cri,
                Sight::not_applicable("no kubelet here names a container runtime"),
            );
            self.snapshot.sights.remove(&Source::PodLogs);
        } else if before != runtime_state(&self.snapshot) {
            self.schedule.ask(Lane::Cri, NOW);
        }
        let has_log_file =
            self.snapshot.kubelet.as_ref().is_some_and(|kubelet| kubelet.log_file.is_some());
        if !has_log_file {
            self.snapshot.sights.remove(&Source::KubeletLog);
        } else if !self.snapshot.sights.contains_key(&Source::KubeletLog) {
            self.schedule.ask(Lane::KubeletLog, NOW);
        }
        let journal_is_unread = !self.snapshot.sights.contains_key(&Source::Journal);
        if self.mode == Mode::Once && journal_is_unread && !self.schedule.is_pending(Lane::Journal)
        {
            self.schedule.ask(Lane::Journal, NOW);
        }

        let is_young = |process: &Process| self.snapshot.age(process.started_at) < YOUNG;
        let is_starting =
            self.snapshot.watched_units().any(|unit| unit.process.as_ref().is_some_and(is_young));
        let must_poll = in_flux || is_starting || self.snapshot.is_blind(Source::Inotify);
        self.repeat(Lane::Files, if must_poll { SOON } else { self.rescan() });
    }

    fn take_runtime(&mut self, seen: Result<cri::Seen, cri::Failure>) {
        let Some(socket) = self.snapshot.runtime_setup.as_ref().map(|setup| setup.socket.clone())
        else {
            return;
        };
        (self.snapshot.runtime, self.snapshot.unreachable) = (None, None);
        self.repeat(Lane::Cri, if seen.is_ok() { POLL } else { 2 * SOON });
        let sight = match seen {
            Ok(seen) => {
                if seen.has_more {
                    self.schedule.ask(Lane::Cri, NOW);
                }
                self.see(Source::PodLogs, seen.pod_logs);
                Sight::Seen { at: self.snapshot.runtime.insert(seen.runtime).seen_at }
            }
            Err(cri::Failure::Blind(reason)) => Sight::blind(reason),
            Err(cri::Failure::Unreachable(unreachable))
                if unreachable.fault == RuntimeFault::NoSocket && self.snapshot.is_unjoined() =>
            {
                Sight::not_applicable(
                    "this node has not joined a cluster, and its runtime is not running",
                )
            }
            Err(cri::Failure::Unreachable(unreachable)) => {
                let detail = &self.snapshot.unreachable.insert(unreachable).detail;
                Sight::blind(format!("{}: {detail}", socket.display()))
            }
        };
        self.see(Source::Cri, sight);
    }

    /// Returns whether rules have anything new to look at.
    fn take_logs(&mut self, source: Source, answer: Answer) -> bool {
        let was_seen = matches!(self.snapshot.sights.get(&source), Some(Sight::Seen { .. }));
        let Some(batch) = self.seen(source, answer) else { return true };
        self.journal_cursor = batch.cursor.or(self.journal_cursor.take());
        self.journal_counts.entries += batch.entries;
        self.journal_counts.drop_notices += batch.drop_notices;
        self.journal_counts.dropped += batch.dropped;
        if batch.containers_changed {
            self.repeat(Lane::Cri, NOW);
        }
        let mut is_news = !was_seen;
        for fact in batch.logs.into_facts() {
            // A worker without static pods says this every second.
            is_news |=
                !matches!(fact.event, LogEvent::Said(Message::StaticPodPathUnreadable { .. }));
            // A repeat of what is known is no reason to look.
            if self.snapshot.logs.get(&fact.unit, &fact.event).is_none() {
                match fact.event {
                    LogEvent::Said(Message::KubeletArguments { .. }) => {
                        self.schedule.ask(Lane::Files, NOW)
                    }
                    _ => self.repeat(Lane::Cri, NOW),
                }
            }
            self.snapshot.logs.add(fact);
        }
        is_news
    }
}

fn until(time: Timestamp) -> Duration {
    let left = Timestamp::now().duration_until(time);
    // Timers round down as well as up, and a look that comes early has to be made again.
    left.try_into().unwrap_or(NOW) + Duration::from_millis(2)
}
