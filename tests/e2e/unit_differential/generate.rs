//! Seeded units, drop-ins and environment files, both sound and faulty.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use fastrand::Rng;

use super::vocabulary::*;
use crate::support::node::Node;

const UNITS: usize = 160;

/// Each program here writes its `cmdline` and `environ` beside itself.
pub const RECORDERS: &str = "/opt/recorders/";
const RECORDER: &str =
    "#!/bin/sh\n/bin/cat /proc/$$/cmdline >$0.cmdline\n/bin/cat /proc/$$/environ >$0.environ\n";

/// Writes the units, has systemd read them, and returns their names.
pub fn install(node: &Node, seed: u64) -> Vec<String> {
    let mut generator = Generator { node, rng: Rng::with_seed(seed) };
    node.write("/opt/recorder", RECORDER);
    generator
        .write("/etc/systemd/system/service.d/05-all.conf", "[Service]\nEnvironment=FOR_ALL=1\n");
    let names = (0..UNITS).map(|number| generator.unit(number)).collect();
    node.sh("chmod +x /opt/recorder; systemctl set-environment 'FROM_MANAGER=m n' C=low; systemctl daemon-reload");
    names
}

struct Generator<'a> {
    node: &'a Node,
    rng: Rng,
}

impl Generator<'_> {
    fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    fn pick<'a>(&mut self, options: &[&'a str]) -> &'a str {
        options[self.rng.usize(..options.len())]
    }

    fn several(
        &mut self,
        most: usize,
        separator: &str,
        mut make: impl FnMut(&mut Self) -> String,
    ) -> String {
        (0..self.rng.usize(1..=most)).map(|_| make(self)).collect::<Vec<_>>().join(separator)
    }

    /// A free path. Nothing is ever written through a link, which would resolve on the host.
    fn vacate(&self, path: &str) -> PathBuf {
        let path = self.node.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::remove_file(&path).ok();
        path
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.vacate(path), content).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(target, self.vacate(path)).unwrap();
    }

    /// Even units are run; odd ones have settings that a process might not survive.
    fn unit(&mut self, number: usize) -> String {
        let runs = number.is_multiple_of(2);
        let instance = if self.one_in(4) { self.pick(&["@one", "@a-b", "@x\\x2dy"]) } else { "" };
        let at = if instance.is_empty() { "" } else { "@" };
        let (name, file) = (
            format!("g{number}-web-app{instance}.service"),
            format!("g{number}-web-app{at}.service"),
        );
        let recorder = format!("{RECORDERS}{number}");
        self.link(&recorder, "/opt/recorder");

        let mut lines = vec!["[Unit]".to_owned()];
        lines.extend((!runs).then(|| self.several(4, "\n", |g| g.setting(UNIT_SETTINGS))));
        lines.push(if runs { "[Service]\nType=oneshot" } else { "[Service]" }.to_owned());
        lines.extend((!self.one_in(25)).then(|| format!("ExecStart={}", self.command(&recorder))));
        lines.push(self.several(if runs { 6 } else { 16 }, "\n", |g| g.service_line(number, runs)));
        let content = self.save(&lines.join("\n"));
        self.place_fragment(&file, &content);

        let mut owners = vec![
            name.clone(),
            file.clone(),
            format!("g{number}-.service"),
            format!("g{number}-web-.service"),
        ];
        owners.extend([
            format!("g{number}-{at}.service"),
            format!("g{number}-web-{instance}.service"),
        ]);
        let mut asked_for = name;
        if self.one_in(5) {
            let alias = format!("other{number}{}.service", self.pick(&[at, instance]));
            let searched = self.pick(SEARCHED);
            self.link(&format!("/etc/systemd/system/{alias}"), &format!("{searched}/{file}"));
            owners.extend([alias.clone(), alias]);
            if self.one_in(3) && content.len() > 1 {
                asked_for = format!("other{number}{instance}.service");
            }
        }
        for _ in 0..self.rng.usize(..6) {
            let owner = owners[self.rng.usize(..owners.len())].clone();
            self.drop_in(&owner, number, &recorder, runs);
        }
        if self.one_in(10) {
            self.write(
                &format!("/opt/linked/{number}.d/40-linked.conf"),
                "[Service]\nEnvironment=LINKED=1\n",
            );
            let start = self.pick(&["/", "../../../"]);
            self.link(
                &format!("/etc/systemd/system.control/{file}.d"),
                &format!("{start}opt/linked/{number}.d"),
            );
        }
        asked_for
    }

    fn place_fragment(&mut self, file: &str, content: &[u8]) {
        let path = format!("{}/{file}", self.pick(SEARCHED));
        let second = format!("{}/{file}", self.pick(SEARCHED));
        match self.rng.u32(..30) {
            0 => self.link(&second, "/dev/null"),
            1 => self.write(&second, ""),
            2..=4 => self.write(&second, "[Service]\nExecStart=/bin/true other\n"),
            5..=6 => self.link(&second, &path),
            7..=9 => {
                self.write(&format!("/opt/linked/{file}"), content);
                return self.link(&path, &format!("/opt/linked/{file}"));
            }
            _ => {}
        }
        self.write(&path, content);
    }

    fn drop_in(&mut self, owner: &str, number: usize, recorder: &str, runs: bool) {
        let file = self.pick(&[
            "10-a.conf",
            "10-a.conf",
            "20-b.conf",
            "9-c.conf",
            "Z.conf",
            "05-all.conf",
            "30-d.cfg",
            ".h.conf",
        ]);
        let path = format!("{}/{owner}.d/{file}", self.pick(SEARCHED));
        if self.one_in(12) {
            let target = self.pick(&["/dev/null", "/nowhere"]);
            return self.link(&path, target);
        }
        let header = if self.one_in(8) {
            self.pick(&["", "[service]", "[Unit]", "[Service", "[Service] # note", "[X-Own]"])
        } else {
            "[Service]"
        };
        let mut lines = vec![header.to_owned()];
        if self.one_in(4) {
            lines.extend((!self.one_in(5)).then(|| "ExecStart=".to_owned()));
            lines.push(format!("ExecStart={}", self.command(recorder)));
        }
        lines.push(self.several(4, "\n", |g| g.service_line(number, runs)));
        let content = self.save(&lines.join("\n"));
        self.write(&path, content);
    }

    fn service_line(&mut self, number: usize, runs: bool) -> String {
        match self.rng.u32(..if runs { 12 } else { 36 }) {
            0..=4 => format!("Environment={}", self.several(3, " ", Self::assignment)),
            5..=8 => self.environment_file(number),
            9 => self
                .pick(&[
                    "Environment=",
                    "EnvironmentFile=",
                    "UnsetEnvironment=A B=a",
                    "UnsetEnvironment=C",
                    "UnsetEnvironment=",
                ])
                .to_owned(),
            10..=11 => self
                .pick(&[
                    "",
                    "# note",
                    "  ; note \\",
                    "no equals sign",
                    "=x",
                    "Environment=A=1 \\ ",
                    "Environment=B=1 \\",
                ])
                .to_owned(),
            12..=14 => {
                let key = self.pick(&[
                    "ExecStartPre",
                    "ExecStartPost",
                    "ExecReload",
                    "ExecStop",
                    "ExecStopPost",
                    "ExecCondition",
                ]);
                let odd = [
                    "true",
                    "/bin//./true",
                    "\"/bin/a b\"",
                    "bin/true",
                    "/bin/",
                    "",
                    "%t/x",
                    "/bin/true ; /bin/false",
                    "\"/bin/true",
                    "/bin/..",
                    "--x",
                ];
                let program = if self.one_in(3) { self.pick(&odd) } else { "/bin/true" };
                format!("{key}={}", self.command(program))
            }
            _ => self.setting(SERVICE_SETTINGS),
        }
    }

    fn setting(&mut self, table: &[(&str, &str)]) -> String {
        let (keys, values) = table[self.rng.usize(..table.len())];
        let key = self.pick(&keys.split(' ').collect::<Vec<_>>());
        let equals = self.pick(&["=", "=", "=", " = ", "=\t"]);
        format!("{key}{equals}{}", self.pick(&values.split('|').collect::<Vec<_>>()))
    }

    fn word(&mut self) -> String {
        self.several(3, "", |g| {
            let pieces = if g.one_in(25) { RISKY_PIECES } else { PIECES };
            g.pick(pieces).to_owned()
        })
    }

    fn assignment(&mut self) -> String {
        let name = if self.one_in(12) {
            self.pick(&["1A", "A-B", "export A", ""])
        } else {
            self.pick(VARIABLES)
        };
        match self.rng.u32(..6) {
            0 => format!("\"{name}={} {}\"", self.word(), self.word()),
            1 => format!("'{name}={}' \\\n", self.word()),
            _ => format!("{name}={}", self.word()),
        }
    }

    fn command(&mut self, program: &str) -> String {
        let prefix = if self.one_in(3) {
            self.pick(&["-", "-", "@", ":", "+", "!", "!!", "-@", ":-", "+!"])
        } else {
            ""
        };
        let arguments = self.several(6, "", |g| {
            let space =
                g.pick(&[" ", " ", " ", "\t ", " \\\n  ", "\\\n# note\n", " \\\n; note \\\n"]);
            format!(
                "{space}{}",
                if g.one_in(2) { g.pick(WHOLE_ARGUMENTS).to_owned() } else { g.word() }
            )
        });
        // The recorder cannot show argv[0], so that one is never a variable.
        format!("{prefix}{program}{}{arguments}", if prefix.contains('@') { " name" } else { "" })
    }

    fn environment_file(&mut self, number: usize) -> String {
        let path = format!("/opt/environment/{number}-{}", self.rng.u32(..3));
        let lines = self.several(6, "\n", |g| match g.rng.u32(..12) {
            0 => g
                .pick(&[
                    "",
                    "# note",
                    "; note",
                    "# note \\",
                    "words only",
                    "=x",
                    "A=\"open",
                    "B='open",
                    "C=",
                ])
                .to_owned(),
            _ => {
                let before = g.pick(&["", "", "", "", " ", "export "]);
                let (name, equals) = (g.pick(VARIABLES), g.pick(&["=", "=", "=", " = "]));
                format!(
                    "{before}{name}{equals}{}",
                    g.several(4, "", |g| g.pick(FILE_PIECES).to_owned())
                )
            }
        });
        let content = self.save(&lines);
        self.write(&path, content);
        let before = self.pick(&["", "", "", "-", "-", "/", "-/none", "relative", "/opt/.."]);
        format!("EnvironmentFile={before}{path}")
    }

    /// The text as one editor or another would save it.
    fn save(&mut self, text: &str) -> Vec<u8> {
        let ending = if self.one_in(6) { self.pick(&["\r\n", "\r\n", "\r"]) } else { "\n" };
        let bom = if self.one_in(12) { "\u{feff}" } else { "" };
        let mut bytes = format!("{bom}{text}{}", self.pick(&["\n", "\n", ""]))
            .replace('\n', ending)
            .into_bytes();
        if self.one_in(40) {
            bytes.extend(*self.rng.choice(&[b"\nA=\xe9\n", b"\n# \xe9\n", b"\nA=\0\n"]).unwrap());
        }
        bytes
    }
}
