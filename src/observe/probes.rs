//! Runs a manifest's HTTP probes as kubelet does: any 2xx or 3xx passes, and no certificate is checked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use hyper::{Request, Uri};
use jiff::Timestamp;

use crate::model::Probe;

const DEADLINE: Duration = Duration::from_secs(5);

pub async fn run(urls: BTreeSet<String>) -> BTreeMap<String, Probe> {
    let probe = async |url: String| {
        let at = Timestamp::now();
        let passed = matches!(tokio::time::timeout(DEADLINE, status(&url)).await, Ok(Ok(200..400)));
        (url, Probe { at, passed })
    };
    join_all(urls.into_iter().map(probe)).await.into_iter().collect()
}

async fn status(url: &str) -> anyhow::Result<u16> {
    let url: Uri = url.parse()?;
    let path = url.path_and_query().map_or("/", |path| path.as_str()).to_owned();
    let mut origin = url.into_parts();
    origin.path_and_query = Some("/".parse()?);
    let mut config = kube::Config::new(origin.try_into()?);
    (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()));
    let request = Request::get(path).body(kube::client::Body::empty())?;
    Ok(kube::Client::try_from(config)?.send(request).await?.status().as_u16())
}
