//! What each `Key=value` does to the definition.

use std::collections::{BTreeMap, BTreeSet};

use super::keys::{Key, Kind};
use super::lines::{Line, MAX_IGNORED};
use super::name::UnitName;
use super::specifiers::{self, Expanded};
use super::words::{self, Malformed, Quoting};
use super::{
    Complaint, Context, Definition, Dependency, EnvironmentFile, Ignored, Setting, command,
    scalars, values,
};
use crate::formats::Origin;

pub struct Assignment<'a> {
    pub key: Key,
    pub value: &'a str,
    pub line: &'a Line,
    /// Where the value starts in the line.
    pub offset: usize,
}

impl Assignment<'_> {
    pub fn origin_at(&self, offset_in_value: usize) -> &Origin {
        self.line.origin_at(self.offset + offset_in_value)
    }
}

/// A key whose lines add up. Lines of one polarity in a row form one group, in which order is lost.
struct List {
    groups: Vec<(bool, BTreeSet<String>)>,
    known: bool,
    origin: Origin,
}

pub struct Builder<'a> {
    pub context: &'a Context,
    definition: Definition,
    lists: BTreeMap<&'static str, List>,
    /// Empty values that reset nothing. Each is harmless if a proper value follows.
    futile_resets: BTreeMap<&'static str, Origin>,
}

impl<'a> Builder<'a> {
    pub fn new(context: &'a Context) -> Self {
        let definition =
            Definition { unit_name: context.unit_name.clone(), ..Definition::default() };
        Self { context, definition, lists: BTreeMap::new(), futile_resets: BTreeMap::new() }
    }

    /// Keeps the first complaint about each line.
    pub fn ignore(&mut self, origin: &Origin, Complaint { why, fix }: Complaint) {
        if !self.has_said_enough()
            && self.definition.ignored.iter().all(|known| known.origin != *origin)
        {
            self.definition.ignored.push(Ignored { origin: origin.clone(), why, fix });
        }
    }

    pub fn has_said_enough(&self) -> bool {
        self.definition.ignored.len() >= MAX_IGNORED
    }

    pub fn give_up(&mut self, why: String) {
        self.definition.uncertain.get_or_insert(why);
    }

    /// An error is one that makes systemd stop reading the file.
    pub fn assign(&mut self, assignment: &Assignment) -> Result<(), Complaint> {
        let Assignment { key, value, line, .. } = *assignment;
        if !key.has_effect(self.context.systemd_version) {
            return Ok(());
        }
        match key.kind {
            Kind::Exec => return self.commands(assignment),
            Kind::Environment => self.environment(assignment),
            Kind::EnvironmentFile => self.environment_file(value, &line.origin),
            Kind::Units => self.dependencies(assignment),
            Kind::Delegate => self.delegate(assignment),
            Kind::Set | Kind::Filter | Kind::Lines => return self.list(assignment),
            _ => return self.single(key, value, &line.origin),
        }
        Ok(())
    }

    fn fail(
        &mut self,
        origin: &Origin,
        complaint: Complaint,
        fatal: bool,
    ) -> Result<(), Complaint> {
        if fatal && self.context.systemd_version >= 234 {
            return Err(complaint);
        }
        self.ignore(origin, complaint);
        Ok(())
    }

    fn set(&mut self, name: &str, Expanded { text, known }: Expanded, origin: &Origin) {
        self.futile_resets.remove(name);
        self.definition
            .settings
            .insert(name.to_owned(), Setting { value: text, known, origin: origin.clone() });
    }

    fn single(&mut self, key: Key, value: &str, origin: &Origin) -> Result<(), Complaint> {
        if value.is_empty() && key.name != "DynamicUser" {
            if key.resets {
                self.definition.settings.remove(key.name);
            } else if self.definition.settings.contains_key(key.name) {
                self.futile_resets.insert(key.name, origin.clone());
            }
            return Ok(());
        }
        match values::read(self.context, key, value) {
            Ok(Expanded { text, known }) if key.name == "TimeoutSec" => {
                self.set("TimeoutStartSec", Expanded { text: text.clone(), known }, origin);
                self.set("TimeoutStopSec", Expanded { text, known }, origin);
            }
            Ok(read) if read.text.is_empty() => drop(self.definition.settings.remove(key.name)),
            Ok(read) => {
                if values::has_comment(value) && key.name != "Description" {
                    self.ignore(origin, values::comment_in_value(key.name));
                }
                self.set(key.name, read, origin);
            }
            Err(complaint) => {
                let fatal = match key.kind {
                    Kind::Account => true,
                    Kind::Directory => !value.starts_with('-'),
                    Kind::AbsolutePath => specifiers::expand(self.context, value).is_err(),
                    _ => key.name == "DynamicUser",
                };
                return self.fail(origin, complaint, fatal);
            }
        }
        Ok(())
    }

    fn commands(&mut self, assignment: &Assignment) -> Result<(), Complaint> {
        let commands = self.definition.commands.entry(assignment.key.name.to_owned()).or_default();
        if assignment.value.is_empty() {
            commands.clear();
            if assignment.key.name == "ExecStart" {
                self.definition.last_start_reset = Some(assignment.line.origin.clone());
            }
        }
        let parsed = command::parse(self.context, assignment);
        commands.extend(parsed.commands);
        if let Some((origin, complaint)) = parsed.slip {
            self.ignore(&origin, complaint);
        }
        parsed
            .fault
            .map_or(Ok(()), |complaint| self.fail(&assignment.line.origin, complaint, parsed.fatal))
    }

    /// Hands over each word with its specifiers expanded, and notes those that are turned down.
    fn each_word(
        &mut self,
        assignment: &Assignment,
        quoting: Quoting,
        mut take: impl FnMut(&mut Self, Expanded, &words::Word, &Origin) -> Result<(), Complaint>,
    ) {
        // The words of a comment are turned down one by one, which is what its writer wanted.
        let mut in_comment = false;
        for (offset, word) in words::split(assignment.value, quoting) {
            let origin = assignment.origin_at(offset);
            let taken = word.map_err(malformed).and_then(|word| {
                in_comment |= word.written.starts_with('#');
                let mut expanded = specifiers::expand(self.context, &word.text)?;
                expanded.known &= word.is_certain(self.context.systemd_version);
                take(self, expanded, &word, origin)
            });
            if let (Err(complaint), false) = (taken, in_comment) {
                self.ignore(origin, complaint);
            }
        }
    }

    fn environment(&mut self, assignment: &Assignment) {
        if assignment.value.is_empty() {
            self.definition.environment.clear();
        }
        let mut previous = None;
        self.each_word(assignment, Quoting::Strict, |builder, Expanded { text, known }, word, origin| {
            match text.split_once('=') {
                _ if !word.is_utf8 => Err(Complaint::new("an escape makes the value invalid UTF-8", "write \\\\ for a backslash")),
                Some((name, value)) if words::is_variable_name(name) => {
                    let setting = Setting { value: value.to_owned(), known, origin: origin.clone() };
                    builder.definition.environment.insert(name.to_owned(), setting);
                    previous = Some(name.to_owned());
                    Ok(())
                }
                Some((name, _)) if !known && name.contains('%') => {
                    builder.give_up(format!("only systemd can tell the name of a variable at {origin}"));
                    Ok(())
                }
                _ if text == "export" => Err(Complaint::new("export is shell syntax, and systemd skips the word", "remove export")),
                _ => Err(match &previous {
                    Some(name) => Complaint::new(
                        format!("the value of {name} ends at the first unquoted space, and what follows is dropped"),
                        format!("quote the whole assignment: Environment=\"{name}=...\""),
                    ),
                    None => Complaint::new(
                        "this is not NAME=value with a name of letters, digits and underscores",
                        "write Environment=\"NAME=value\"",
                    ),
                }),
            }
        });
    }

    fn environment_file(&mut self, value: &str, origin: &Origin) {
        if value.is_empty() {
            return self.definition.environment_files.clear();
        }
        let Expanded { text, known } = match specifiers::expand(self.context, value) {
            Ok(expanded) => expanded,
            Err(complaint) => return self.ignore(origin, complaint),
        };
        let path = text.strip_prefix('-').unwrap_or(&text);
        let Some(pattern) =
            (if known { scalars::absolute_path(path) } else { Some(path.to_owned()) })
        else {
            let why = "EnvironmentFile= takes only an absolute path, without quotes or ..";
            return self.ignore(origin, Complaint::new(why, "write the path from /"));
        };
        if values::has_comment(value) {
            self.ignore(origin, values::comment_in_value("EnvironmentFile"));
        }
        let optional = text.starts_with('-');
        self.definition.environment_files.push(EnvironmentFile {
            pattern,
            optional,
            known,
            origin: Some(origin.clone()),
        });
    }

    fn dependencies(&mut self, assignment: &Assignment) {
        let key = assignment.key.name;
        self.each_word(assignment, Quoting::None, |builder, unit, word, origin| {
            let name = UnitName::parse(&unit.text);
            if unit.known && name.is_none() {
                let why = format!("{key}= holds a word that is not a unit name");
                return Err(Complaint::new(
                    why,
                    "write full names such as containerd.service, with only spaces between them",
                ));
            }
            let is_shown_as_written =
                name.zip(builder.context.aliases.as_ref()).is_some_and(|(name, aliases)| {
                    let is_alias = |name: UnitName| aliases.contains(&name.to_string());
                    !(is_alias(name)
                        || name.template().is_some_and(is_alias)
                        || name.is_template()
                        || name.kind == "device")
                });
            if is_shown_as_written
                && !word.text.contains('%')
                && unit.text != builder.context.unit_name
            {
                let dependency = Dependency {
                    key: key.to_owned(),
                    unit: unit.text.clone(),
                    origin: origin.clone(),
                };
                builder.definition.dependencies.push(dependency);
            }
            builder.add(key, false, unit, origin);
            Ok(())
        });
    }

    /// `Delegate=` is a boolean or a list of controllers, and an empty list is not `no`.
    fn delegate(&mut self, assignment: &Assignment) {
        let Assignment { key, value, line, .. } = *assignment;
        let is_everything = self.definition.effective(key.name) == Some("yes");
        if let Some(all) = scalars::boolean(value) {
            self.lists.remove(key.name);
            self.set(
                key.name,
                Expanded { text: scalars::show_boolean(all).to_owned(), known: true },
                &line.origin,
            );
        } else if value.is_empty() {
            self.lists.remove(key.name);
            self.set(key.name, Expanded { text: String::new(), known: true }, &line.origin);
        } else if !is_everything {
            for text in words::texts(value, Quoting::Relaxed) {
                self.add(key.name, false, Expanded { text, known: true }, &line.origin);
            }
        }
        if values::has_comment(value) {
            self.ignore(&line.origin, values::comment_in_value(key.name));
        }
    }

    fn list(&mut self, assignment: &Assignment) -> Result<(), Complaint> {
        let Assignment { key, value, line, .. } = *assignment;
        let boolean = scalars::boolean(value).filter(|_| key.name.ends_with("Namespaces"));
        if value.is_empty() || boolean.is_some() {
            self.reset_list(key.name, boolean, &line.origin);
        } else if key.kind == Kind::Lines {
            let text = words::texts(value, Quoting::None).collect::<Vec<_>>().join(" ");
            // Some of these keys take a percentage, so an unknown specifier proves nothing.
            let entry =
                specifiers::expand(self.context, &text).unwrap_or(Expanded { text, known: false });
            self.add(key.name, false, entry, &line.origin);
        } else {
            let inverted = value.strip_prefix('~').filter(|_| key.kind == Kind::Filter);
            let offset = assignment.offset + usize::from(inverted.is_some());
            let words = Assignment { value: inverted.unwrap_or(value), offset, ..*assignment };
            let quoting =
                if key.name == "UnsetEnvironment" { Quoting::Strict } else { Quoting::Relaxed };
            let mut has_bad_group = false;
            self.each_word(&words, quoting, |builder, word, _, origin| {
                has_bad_group |= key.name == "SupplementaryGroups"
                    && word.known
                    && !values::is_account(&word.text);
                builder.add(key.name, inverted.is_some(), word, origin);
                Ok(())
            });
            if has_bad_group {
                let complaint = Complaint::new(
                    "this is not a list of groups",
                    "write names or numeric IDs with spaces between them",
                );
                return self.fail(&line.origin, complaint, true);
            }
        }
        Ok(())
    }

    fn reset_list(&mut self, name: &'static str, boolean: Option<bool>, origin: &Origin) {
        if name.ends_with("MountsFor") {
            return;
        }
        // An empty condition resets the conditions of every kind, and so does an empty assertion.
        let family = ["Condition", "Assert"].into_iter().find(|family| name.starts_with(family));
        self.lists.retain(|other, _| {
            *other != name && !family.is_some_and(|family| other.starts_with(family))
        });
        self.definition.settings.remove(name);
        if boolean.is_some() || name == "CapabilityBoundingSet" {
            let text = boolean.map(scalars::show_boolean).unwrap_or_default().to_owned();
            self.set(name, Expanded { text, known: true }, origin);
        }
    }

    fn add(&mut self, name: &'static str, inverted: bool, entry: Expanded, origin: &Origin) {
        let list = self.lists.entry(name).or_insert_with(|| List {
            groups: Vec::new(),
            known: true,
            origin: origin.clone(),
        });
        list.known &= entry.known;
        list.origin.clone_from(origin);
        match list.groups.last_mut() {
            Some((polarity, entries)) if *polarity == inverted => drop(entries.insert(entry.text)),
            _ => list.groups.push((inverted, BTreeSet::from([entry.text]))),
        }
    }

    /// Gives lists, commands and environment files a [`Setting`] too, so that all compare alike.
    pub fn finish(mut self) -> Definition {
        for (name, origin) in std::mem::take(&mut self.futile_resets) {
            let why = format!("an empty value does not reset {name}=, so the earlier one stays");
            self.ignore(&origin, Complaint::new(why, "write the value that it should have"));
        }
        let Self { mut definition, lists, context, .. } = self;
        let mut summarise =
            |name: &str, parts: Vec<String>, separator, known, origin: Option<&Origin>| {
                if let Some(origin) = origin.cloned() {
                    definition.settings.insert(
                        name.to_owned(),
                        Setting { value: parts.join(separator), known, origin },
                    );
                }
            };
        for (name, List { groups, known, origin }) in lists {
            let show = |(inverted, entries): &(bool, _)| {
                format!("{}{}", if *inverted { "~" } else { "" }, words::join(entries))
            };
            summarise(name, groups.iter().map(show).collect(), " ; ", known, Some(&origin));
        }
        for (name, commands) in &definition.commands {
            let parts =
                commands.iter().map(|c| command::show(&c.prefixes, &c.path, &c.argv)).collect();
            summarise(
                name,
                parts,
                " ; ",
                commands.iter().all(|c| c.known),
                commands.last().map(|c| &c.origin),
            );
        }
        let files = &definition.environment_files;
        let origin = files.last().and_then(|file| file.origin.as_ref());
        summarise(
            "EnvironmentFile",
            vec![EnvironmentFile::show(files)],
            "",
            files.iter().all(|file| file.known),
            origin,
        );
        super::verify::infer_type(&mut definition, context.systemd_version);
        definition
    }
}

impl EnvironmentFile {
    pub(super) fn show(files: &[Self]) -> String {
        let show = |file: &Self| {
            format!(
                "{}{}",
                if file.optional { "-" } else { "" },
                scalars::simplify_path(&file.pattern)
            )
        };
        words::join(&files.iter().map(show).collect::<Vec<_>>())
    }
}

fn malformed(how: Malformed) -> Complaint {
    match how {
        Malformed::OpenQuote => Complaint::new(
            "a quote is never closed, so the rest of the line is dropped",
            "close the quote",
        ),
        Malformed::BadEscape => Complaint::new(
            "a backslash starts no known escape, so the rest of the line is dropped",
            "write \\\\ for a backslash",
        ),
    }
}
