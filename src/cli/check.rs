//! `nodemend check`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::args::CheckArgs;
use super::output;
use crate::config::{Config, Period};
use crate::daemon::monitor::{Memory, Monitor};
use crate::report::text;

const LOOK_AGAIN: Duration = Duration::from_millis(500);

pub async fn run(args: &CheckArgs, config: Config) -> anyhow::Result<u8> {
    let (config, deadline) =
        (Arc::new(config), Instant::now() + args.wait.map_or(Duration::ZERO, Period::unsigned));
    loop {
        let report = Monitor::look_once(Arc::clone(&config), Memory::fetch().await).await.report();
        let (code, left) =
            (report.exit_code(args.fail_on), deadline.saturating_duration_since(Instant::now()));
        if code == 0 || left.is_zero() {
            output::print(args.output.format, &report, || match args.brief {
                true => text::brief(&report) + "\n",
                false => output::text_style().report(&report),
            })?;
            return Ok(code);
        }
        tokio::time::sleep(LOOK_AGAIN.min(left)).await;
    }
}
