//! The commands that people paste along with their output.

use std::sync::LazyLock;

use regex::Regex;

use super::{Place, pattern};
use crate::formats::log_event::Container;
use crate::formats::messages::PodRef;
use crate::formats::messages::text::name;

/// A command at a shell's prompt.
#[derive(Default)]
pub struct Prompt<'a> {
    /// The machine that the output is about, if the command is one that looks at its own.
    pub host: Option<&'a str>,
    pub namespace: Option<&'a str>,
    /// Whose log it asks for.
    pub logs_of: Option<Container>,
    /// The pod that it describes, whose events are often pasted without the rest.
    pub described: Option<PodRef>,
    /// How it names that container to the runtime.
    pub id: Option<&'a str>,
    pub reloads_systemd: bool,
    /// A tool has chosen what follows, and not a person.
    pub is_heading: bool,
}

/// Whatever ends one command's output and starts the next.
pub fn any(line: &str) -> Option<Prompt<'_>> {
    heading(line).or_else(|| parse(line)).or_else(|| is_other_command(line).then(Prompt::default))
}

pub fn parse(line: &str) -> Option<Prompt<'_>> {
    static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^\s*(?:\(\S+\) )?(?:\[?[\w.-]+@(?<host>[\w.-]+)[^$#]{0,80}[$#]|\S{1,80}(?::[~/]\S* )?[$#]|PS [^>]{1,80}>|[$#%❯➜]",
            r"|➜\s+\S{1,80}(?: git:\S{1,80})?(?: ✗)?)?\s*(?:sudo )?(?:(?:k3s|k0s|microk8s)[ .])?",
            r"(?<program>kubectl|oc|k|crictl|docker|systemctl|journalctl|cat|tail) (?<rest>.*)"
        ))
    });
    let found = PROMPT.captures(line.get(..line.floor_char_boundary(400))?)?;
    let words: Vec<_> =
        found.name("rest")?.as_str().split_whitespace().take_while(|word| *word != "|").collect();
    let option = |names: [&str; 2]| {
        let spaced = words.windows(2).find(|pair| names.contains(&pair[0])).map(|pair| pair[1]);
        spaced.or_else(|| {
            words.iter().find_map(|word| {
                names.iter().find_map(|name| word.strip_prefix(name)?.strip_prefix('='))
            })
        })
    };
    let is_kubectl = matches!(&found["program"], "kubectl" | "oc" | "k");
    // To docker and the others, `-n` is a number of lines.
    let namespace = option(["-n", "--namespace"]).filter(|_| is_kubectl);
    let container = option(["-c", "--container"]);
    let operands = |verb: &str| {
        let rest = &words[words.iter().position(|word| *word == verb)? + 1..];
        Some(rest.iter().copied().filter(|word| {
            !word.starts_with('-')
                && !word.contains(['<', '>', '$', '`'])
                && ![namespace, container].contains(&Some(*word))
        }))
    };
    let pod = |word: Option<&str>| PodRef {
        name: word.map(|word| name(word.rsplit('/').next().unwrap_or(word))),
        namespace: namespace.map(name),
        uid: None,
    };
    let logs_of = operands("logs").map(|mut words| Container {
        pod: pod(words.find(|word| is_kubectl && !word.starts_with(|c: char| c.is_ascii_digit()))),
        name: container.map(name).unwrap_or_default(),
    });
    let described = match operands("describe").into_iter().flatten().collect::<Vec<_>>()[..] {
        ["po" | "pod" | "pods", word] if !word.contains('=') => Some(pod(Some(word))),
        [word] if word.starts_with("pod/") => Some(pod(Some(word))),
        _ => None,
    };
    Some(Prompt {
        described,
        is_heading: false,
        id: operands("logs").filter(|_| !is_kubectl).and_then(Iterator::last),
        host: found.name("host").map(|host| host.as_str()).filter(|_| !is_kubectl),
        namespace,
        logs_of,
        reloads_systemd: words.contains(&"daemon-reload"),
    })
}

/// Whether it is any other command, with which the last one's output has ended. An application's
/// start script prints a bare `$` too, so after one only the tools of a node count.
fn is_other_command(line: &str) -> bool {
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^\s*(?:(?:\(\S+\) )?(?:\[[\w.-]+@[\w.-]+ \S+\]|(?:[\w.-]+@)?[\w.-]+ ?:[~/]\S* ?)[$#] ?\S",
            r"|[$#%❯➜] (?:sudo|ssh|dmesg|kubeadm|kubelet|containerd|ctr|nerdctl|etcdctl|talosctl|minikube|kind",
            r"|modprobe|lsmod|sysctl|mount|df|free|ip|iptables|grep|less)\b)"
        ))
    });
    COMMAND.is_match(&line[..line.floor_char_boundary(400)])
}

/// The line by which `kubectl cluster-info dump`, `minikube logs` or `tail` starts a part of its output.
fn heading(line: &str) -> Option<Prompt<'_>> {
    let of = |logs_of| Some(Prompt { logs_of, is_heading: true, ..Prompt::default() });
    let line = line.trim().trim_start_matches("* ");
    if let Some(rest) = line.strip_prefix("==== START logs for container ") {
        let (own, pod) = rest.trim_end_matches([' ', '=']).split_once(" of pod ")?;
        return of(Some(Container { pod: PodRef::parse(pod), name: name(own) }));
    } else if line.contains("==== END logs for container ") {
        return of(None);
    }
    let title = line.strip_prefix("==> ")?.strip_suffix(" <==")?;
    match title.strip_suffix(']').and_then(|it| it.split_once(" [")) {
        Some((own, id)) => {
            let container = Container { pod: PodRef::default(), name: name(own) };
            Some(Prompt { id: Some(id), ..of(Some(container))? })
        }
        None => of(Place::of(title).container),
    }
}
