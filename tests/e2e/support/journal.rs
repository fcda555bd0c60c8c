//! A service that logs on demand, and journald's settings.

use super::agent::Finding;
use super::node::Node;

impl Node {
    /// Takes effect when journald is next started.
    pub fn set_journald(&self, settings: &str) {
        self.write("/etc/systemd/journald.conf.d/test.conf", format!("[Journal]\n{settings}\n"));
    }

    /// Starts app.service, which logs whatever [`Node::app_says`].
    pub fn with_app(self) -> Self {
        let unit = "[Service]\nExecStart=/bin/sh -c 'exec cat <>/run/app.fifo'\nLogRateLimitIntervalSec=1ms\n";
        self.write("/etc/systemd/system/app.service", unit);
        self.sh("mkfifo /run/app.fifo; systemctl daemon-reload; systemctl start app");
        self
    }

    pub fn app_says(&self, lines: &[&str]) {
        self.write("/run/app.fifo", lines.join("\n") + "\n");
    }

    /// Waits until the daemon and `check` have counted just so many lines for a finding.
    #[track_caller]
    pub fn counts(&self, rule: &str, subject: &str, lines: usize) -> Finding {
        let counted = format!("\"{lines} line");
        self.status_until(&format!("{rule} for {subject} to have {lines} lines"), |status| {
            let of = |finding: Finding| {
                if finding.0["notes"].to_string().contains(&counted) {
                    Ok(finding)
                } else {
                    Err(finding.0.to_string())
                }
            };
            of(status.cause(rule, subject)?)?;
            of(self.check().cause(rule, subject)?)
        })
    }
}
