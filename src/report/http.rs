//! Serves /metrics, /healthz and /readyz from memory, on a thread of its own.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::metrics::Metrics;

/// A further connection closes the oldest one, so idle ones cannot lock a scraper out.
const MOST_CONNECTIONS: usize = 64;
const LARGEST_REQUEST: usize = 16 * 1024;
/// Also how long a connection may idle between requests.
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
/// The event loop beats every few seconds.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// What the event loop tells the endpoints about itself.
pub struct Pulse(Mutex<(Instant, bool)>);

impl Default for Pulse {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), false)))
    }
}

impl Pulse {
    pub fn beat(&self, ready: bool) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (Instant::now(), ready);
    }

    /// Whether the loop is alive, and whether it has had its first look.
    fn read(&self) -> (bool, bool) {
        let (beat, ready) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (beat.elapsed() < LONGEST_SILENCE, ready)
    }
}

#[derive(Clone)]
pub struct Endpoints {
    pub metrics: Arc<Metrics>,
    pub pulse: Arc<Pulse>,
}

/// Listens until it is dropped.
pub struct Server {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Server {
    pub fn start(address: SocketAddr, endpoints: Endpoints) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("http".to_owned()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    Err(error) = accept(listener, endpoints) => log::error!("HTTP has stopped: {error}"),
                    _ = stopped => {}
                }
            });
        })?;
        Ok(Self { stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for Server {
    /// Waits, so that the port is free for a new listener.
    fn drop(&mut self) {
        self.stop.take();
        self.thread.take().map(std::thread::JoinHandle::join);
    }
}

async fn accept(listener: std::net::TcpListener, endpoints: Endpoints) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely. Spinning would not bring them back.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        connections.push_back(tokio::spawn(converse(stream, endpoints.clone())));
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, endpoints: Endpoints) {
    let _ = stream.set_nodelay(true);
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(endpoints.answer(&request))));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(REQUEST_DEADLINE)
        .max_buf_size(LARGEST_REQUEST);
    // A client that goes away or talks nonsense is its own problem.
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

impl Endpoints {
    fn answer(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let (alive, ready) = self.pulse.read();
        let readable = matches!(*request.method(), Method::GET | Method::HEAD);
        let (status, body) = match request.uri().path() {
            _ if !readable => (StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n".into()),
            "/metrics" => (StatusCode::OK, self.metrics.render().into()),
            "/healthz" | "/readyz" if !alive => {
                (StatusCode::SERVICE_UNAVAILABLE, "the event loop is stuck\n".into())
            }
            "/readyz" if !ready => {
                (StatusCode::SERVICE_UNAVAILABLE, "the first look is under way\n".into())
            }
            "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
            _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
        );
        if !readable {
            headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        }
        response
    }
}
