//! Asks systemd over D-Bus what it has loaded and what it runs.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use zbus::{Connection, DynamicType, MessageStream, OwnedObjectPath, OwnedVariant, Type, Variant};

use super::files::disk::changed_at;
use crate::config::Config;
use crate::formats::unit::loaded::{self, LoadedCommand, Properties, Property};
use crate::model::{LoadedUnit, Manager, UnitDetails};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const DBUS: &str = "org.freedesktop.DBus";

const CALL_DEADLINE: Duration = Duration::from_secs(4);
/// The bus allows a client 128 unanswered calls.
const CALLS_AT_ONCE: usize = 32;

const SIGNALS: [&str; 5] = [
    "sender='org.freedesktop.systemd1',member='Reloading'",
    "sender='org.freedesktop.systemd1',member='StartupFinished'",
    "sender='org.freedesktop.systemd1',member='JobRemoved'",
    "sender='org.freedesktop.systemd1',member='PropertiesChanged',arg0='org.freedesktop.systemd1.Service'",
    "sender='org.freedesktop.DBus',member='NameOwnerChanged',arg0='org.freedesktop.systemd1'",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loaded {
    pub manager: Manager,
    /// Watched units, and all other running services.
    pub units: Vec<LoadedUnit>,
}

pub enum Signal {
    /// This service started, stopped or changed its state.
    Service(String),
    /// Any definition may have changed, or the connection is lost.
    Everything,
}

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

type Values = HashMap<String, OwnedVariant>;
type ListedUnit =
    (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);

pub struct Bus {
    connection: Connection,
    listener: Option<JoinHandle<()>>,
}

impl Drop for Bus {
    fn drop(&mut self) {
        self.listener.as_ref().inspect(|listener| listener.abort());
    }
}

impl Bus {
    pub async fn connect() -> anyhow::Result<Self> {
        let connection = within(CALL_DEADLINE, zbus::connection::Builder::system().build()).await;
        Ok(Self {
            connection: connection.context("cannot connect to the system bus")?,
            listener: None,
        })
    }

    pub async fn listen(
        &mut self,
        on_signal: impl Fn(Signal) + Send + 'static,
    ) -> anyhow::Result<()> {
        // An unread stream would stall the connection, so it has a task to itself.
        let mut messages = MessageStream::from(&self.connection);
        self.listener = Some(tokio::spawn(async move {
            while let Some(Ok(message)) = messages.next().await {
                signal_in(&message).map(&on_signal);
            }
            on_signal(Signal::Everything);
        }));
        for rule in SIGNALS {
            let rule = format!("type='signal',{rule}");
            let call = self.connection.call_method(
                Some(DBUS),
                "/org/freedesktop/DBus",
                Some(DBUS),
                "AddMatch",
                &rule,
            );
            within(CALL_DEADLINE, call).await?;
        }
        Ok(())
    }

    /// Calls a method of the manager.
    pub async fn manage<R: DeserializeOwned + Type>(
        &self,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
        deadline: Duration,
    ) -> anyhow::Result<R> {
        let call = self.connection.call_method(
            Some(SYSTEMD),
            MANAGER_PATH,
            Some(MANAGER),
            method,
            arguments,
        );
        Ok(within(deadline, call).await?.body().deserialize()?)
    }

    async fn properties<R: DeserializeOwned + Type>(
        &self,
        path: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> anyhow::Result<R> {
        let call =
            self.connection.call_method(Some(SYSTEMD), path, Some(PROPERTIES), method, arguments);
        Ok(within(CALL_DEADLINE, call).await?.body().deserialize()?)
    }

    /// `known` spares asking again about unwatched units, which change only with a reload.
    pub async fn read(
        &self,
        config: &Config,
        detailed: &BTreeSet<String>,
        known: Option<Arc<Loaded>>,
    ) -> anyhow::Result<Loaded> {
        if self.listener.is_some() && known.is_none() {
            // systemd forgets subscribers when it loses the bus, and objects to one that it knows.
            let _ = self.manage::<()>("Subscribe", &(), CALL_DEADLINE).await;
        }
        let manager = manager(&self.properties(MANAGER_PATH, "GetAll", &MANAGER).await?);
        let all = (Vec::<&str>::new(), vec!["*.service"]);
        let listed: Vec<ListedUnit> = match manager.version {
            ..230 => self.manage("ListUnits", &(), CALL_DEADLINE).await?,
            _ => self.manage("ListUnitsByPatterns", &all, CALL_DEADLINE).await?,
        };
        let known = known.iter().flat_map(|known| &known.units);
        let known: HashMap<&str, &LoadedUnit> =
            known.map(|unit| (unit.name.as_str(), unit)).collect();

        let mut reads = Vec::new();
        for (name, _, load_state, active_state, sub_state, _, path, ..) in &listed {
            let is_named_only = load_state == "not-found" && active_state == "inactive";
            let watched = config.units.watches(name) && !is_named_only;
            if watched || (sub_state == "running" && name.ends_with(".service")) {
                let known = known.get(name.as_str()).copied().filter(|_| !watched);
                reads.push(self.unit(
                    name,
                    path.as_str(),
                    watched || detailed.contains(name),
                    known,
                ));
            }
        }
        let units = stream::iter(reads).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        Ok(Loaded { manager, units })
    }

    async fn unit(
        &self,
        name: &str,
        path: &str,
        detailed: bool,
        known: Option<&LoadedUnit>,
    ) -> anyhow::Result<LoadedUnit> {
        if let Some(known) = known.filter(|known| known.details.is_some() || !detailed) {
            return Ok(known.clone());
        }
        let mut values = Values::new();
        if detailed {
            values = self.properties(path, "GetAll", &"").await?;
        } else {
            for property in ["Names", "FragmentPath", "DropInPaths"] {
                values.insert(
                    property.to_owned(),
                    self.properties(path, "Get", &(UNIT, property)).await?,
                );
            }
        }
        let view = View(&values);
        let fragment = Some(view.text("FragmentPath")).filter(|path| !path.is_empty());
        Ok(LoadedUnit {
            name: name.to_owned(),
            aliases: view.texts("Names"),
            files: fragment
                .into_iter()
                .chain(view.texts("DropInPaths"))
                .map(PathBuf::from)
                .collect(),
            details: detailed.then(|| details(&view)),
        })
    }
}

async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = zbus::Result<T>>,
) -> anyhow::Result<T> {
    let late = |_| anyhow!("no answer over D-Bus within {} s", deadline.as_secs());
    tokio::time::timeout(deadline, call).await.map_err(late)?.map_err(|error| anyhow!("{error}"))
}

fn signal_in(message: &zbus::Message) -> Option<Signal> {
    let header = message.header();
    match header.member()?.as_str() {
        "Reloading" | "StartupFinished" | "NameOwnerChanged" => Some(Signal::Everything),
        "JobRemoved" => {
            let (_, _, unit, _): (u32, OwnedObjectPath, String, String) =
                message.body().deserialize().ok()?;
            unit.ends_with(".service").then_some(Signal::Service(unit))
        }
        "PropertiesChanged" => {
            Some(Signal::Service(unescape(header.path()?.as_str().rsplit('/').next()?)))
        }
        _ => None,
    }
}

/// An object path spells each odd byte of a unit's name as `_2e`.
fn unescape(label: &str) -> String {
    let mut parts = label.split('_');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |mut name, part| {
        let (code, rest) = part.split_at_checked(2).unwrap_or(("", part));
        name.extend(u8::from_str_radix(code, 16).ok().map(char::from));
        name + rest
    })
}

/// Before version 250 systemd does not say when it reloaded, and no version says so of a re-exec.
/// Both make the generators' directory anew, just before the units are read.
fn generated_at() -> Option<Timestamp> {
    changed_at(&Path::new("/run/systemd/generator").metadata().ok()?)
}

fn manager(values: &Values) -> Manager {
    let view = View(values);
    let version = view.text("Version");
    let number =
        version.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
    let started_at = view.time("UserspaceTimestamp");
    Manager {
        version: number.unwrap_or(0),
        state: view.text("SystemState"),
        started_at,
        loaded_at: view.time("UnitsLoadTimestamp").max(generated_at()).or(started_at),
        read_at: Timestamp::now(),
        unit_path: view.texts("UnitPath").into_iter().map(PathBuf::from).collect(),
        properties: view.compared(),
    }
}

fn details(view: &View<'_>) -> UnitDetails {
    let field = |name, index: usize| view.get(name).and_then(|value| fields(value).get(index));
    // The last run of the last ExecReload=: its exit time and its status.
    let reload = view.get("ExecReload").and_then(|commands| items(commands).last()).map(fields);
    let reload = reload.filter(|command| command.get(9).and_then(number) == Some(0));
    let invocation =
        view.get("InvocationID").map(items).unwrap_or_default().iter().filter_map(number);
    let started = view.number("ExecMainStartTimestampMonotonic");
    UnitDetails {
        load_state: view.text("LoadState"),
        load_error: field("LoadError", 1).and_then(text).unwrap_or_default(),
        active_state: view.text("ActiveState"),
        sub_state: view.text("SubState"),
        result: view.text("Result"),
        has_job: field("Job", 0).and_then(number).is_some_and(|id| id != 0),
        thinks_it_is_stale: matches!(view.get("NeedDaemonReload"), Some(Variant::Bool(true))),
        invocation: invocation
            .map(|byte| format!("{byte:02x}"))
            .chain([format!("-{started}")])
            .collect(),
        main_pid: view.number("MainPID").try_into().ok().filter(|&pid| pid != 0),
        started_at: view.time("ExecMainStartTimestamp"),
        state_changed_at: view.time("StateChangeTimestamp"),
        reloaded_at: reload.and_then(|command| time(command.get(5)?)),
        main_exit: (view.number("ExecMainCode"), view.number("ExecMainStatus")),
        restarts: view.number("NRestarts").try_into().unwrap_or(0),
        properties: view.compared(),
    }
}

/// Reads properties leniently, because older versions of systemd lack some.
struct View<'a>(&'a Values);

impl View<'_> {
    fn get(&self, name: &str) -> Option<&Variant<'static>> {
        self.0.get(name).map(|value| &**value)
    }

    fn text(&self, name: &str) -> String {
        self.get(name).and_then(text).unwrap_or_default()
    }

    fn texts(&self, name: &str) -> Vec<String> {
        self.get(name).map(texts).unwrap_or_default()
    }

    fn number(&self, name: &str) -> i64 {
        self.get(name).and_then(number).unwrap_or(0)
    }

    fn time(&self, name: &str) -> Option<Timestamp> {
        self.get(name).and_then(time)
    }

    fn compared(&self) -> Properties {
        let wanted = self.0.iter().filter(|(name, _)| loaded::is_compared(name));
        wanted.filter_map(|(name, value)| Some((name.clone(), property(value)?))).collect()
    }
}

fn text(value: &Variant<'_>) -> Option<String> {
    if let Variant::Str(text) = value { Some(text.to_string()) } else { None }
}

fn texts(value: &Variant<'_>) -> Vec<String> {
    items(value).iter().filter_map(text).collect()
}

fn number(value: &Variant<'_>) -> Option<i64> {
    match *value {
        Variant::U8(number) => Some(number.into()),
        Variant::I32(number) => Some(number.into()),
        Variant::U32(number) => Some(number.into()),
        Variant::I64(number) => Some(number),
        Variant::U64(number) => number.try_into().ok(),
        _ => None,
    }
}

fn time(value: &Variant<'_>) -> Option<Timestamp> {
    Timestamp::from_microsecond(number(value).filter(|&micros| micros > 0)?).ok()
}

fn items<'a>(value: &'a Variant<'a>) -> &'a [Variant<'a>] {
    if let Variant::Array(array) = value { array.inner() } else { &[] }
}

fn fields<'a>(value: &'a Variant<'a>) -> &'a [Variant<'a>] {
    if let Variant::Structure(structure) = value { structure.fields() } else { &[] }
}

fn property(value: &Variant<'_>) -> Option<Property> {
    let is_true = |value: &Variant<'_>| matches!(value, Variant::Bool(true));
    Some(match value {
        Variant::Bool(value) => Property::Bool(*value),
        Variant::I32(_) | Variant::I64(_) => Property::Signed(number(value)?),
        Variant::U32(value) => Property::Unsigned((*value).into()),
        Variant::U64(value) => Property::Unsigned(*value),
        Variant::Str(_) => Property::Text(text(value)?),
        Variant::Array(array) => match array.element_signature().to_string().as_str() {
            "s" => Property::Texts(texts(value)),
            "(sb)" => {
                let file =
                    |item| Some((text(fields(item).first()?)?, is_true(fields(item).get(1)?)));
                Property::Files(array.inner().iter().filter_map(file).collect())
            }
            "(sasbttttuii)" | "(sasasttttuii)" => {
                let command = |item| {
                    let [path, argv, flags, ..] = fields(item) else { return None };
                    let (path, argv) = (text(path)?, texts(argv));
                    Some(LoadedCommand {
                        path,
                        argv,
                        ignore_failure: is_true(flags),
                        flags: texts(flags),
                    })
                };
                Property::Commands(array.inner().iter().filter_map(command).collect())
            }
            _ => return None,
        },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn object_paths_give_back_unit_names() {
        assert_eq!(super::unescape("cri_2ddocker_2eservice"), "cri-docker.service");
    }
}
