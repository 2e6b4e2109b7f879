//! `clickwit serve`: the cache behind HTTP. This file owns the socket and each connection's bounds.

mod answer;
mod exchange;
mod job;
mod metrics;
mod routes;
mod stream;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tower_service::Service;

use self::metrics::Metrics;
use crate::access::SecretFile;
use crate::answer::Host;
use crate::config::Config;
use crate::log::{self, Level, Record};
use crate::secret::Secret;

/// For a client to send its whole request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// ClickHouse's users can reach any address with `url()`, loopback included.
const NEEDS_TOKEN: &str = "the bridge has no token, and a source that is installed needs one: set `token_file` in its [bridge], and restart it";

/// Run a bridge: a server that all ClickHouse hosts ask, so that the engine runs each search only once
#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to listen; any address but loopback needs a token in the configuration's [bridge] section, or --no-token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7380")]
    listen: String,
    /// Answer anybody who can reach the address, as long as no source is installed
    #[arg(long)]
    no_token: bool,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Refuse a request that needs a search while so many are running or queued
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    max_fills: u16,
    /// Refuse a connection while so many are open
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,
    /// After SIGTERM, how long the requests in progress may take
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration)]
    drain_timeout: Duration,
}

/// What all requests share.
struct Bridge {
    /// Sources are read from it at each request, as they are on the hosts that ask.
    config_path: PathBuf,
    host: Arc<Host>,
    token: Option<String>,
    tls: Option<TlsAcceptor>,
    reader_timeout: Duration,
    metrics: Metrics,
    routes: axum::Router,
}

/// One client. It makes one request, so the connection ends when that request's time does.
struct Connection {
    bridge: Arc<Bridge>,
    peer: SocketAddr,
    is_admitted: bool,
    end: Mutex<Instant>,
}

pub(super) fn run(args: Args, config_path: &Path) -> Result<()> {
    let config = Config::load(config_path)?;
    let token = config.bridges.token.as_ref().map(Secret::read).transpose()?;
    let address = args.listen.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    let address =
        address.with_context(|| format!("--listen `{}`: expected HOST:PORT, as in 0.0.0.0:7380", args.listen))?;
    ensure!(!args.no_token || token.is_none(), "--no-token contradicts the token in [bridge]");
    ensure!(
        address.ip().is_loopback() || token.is_some() || args.no_token,
        "{address} is open to other hosts: set `token_file` in [bridge], or pass --no-token"
    );
    ensure!(token.is_some() || !SecretFile::any_exists(&config.path), NEEDS_TOKEN);
    let tls = args.tls_cert.as_deref().zip(args.tls_key.as_deref()).map(tls).transpose()?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    // Root has now read the key and the token, which the cache's owner may not be able to.
    let config = super::enter(config_path)?;
    config.source_names().try_for_each(|name| config.source(name).map(drop))?;
    let bridge = Arc::new(Bridge {
        config_path: config.path.clone(),
        host: Host::of_bridge(&config, args.max_fills.into()).into(),
        token,
        tls,
        reader_timeout: config.limits.reader_timeout,
        metrics: Metrics::new(),
        routes: routes::router(),
    });
    log::copy_to_stderr();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.max_blocking_threads(2 * usize::from(args.max_connections)).enable_all().build()?;
    let end = runtime.block_on(listen(address, bridge, &args))?;
    // A fill whose callers have left is still worth finishing.
    runtime.shutdown_timeout(end.saturating_duration_since(Instant::now()));
    Ok(())
}

fn tls((chain, key): (&Path, &Path)) -> Result<TlsAcceptor> {
    let certificates = CertificateDer::pem_slice_iter(&fs_err::read(chain)?).collect::<Result<_, _>>();
    let certificates = certificates.context("--tls-cert holds no PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(&fs_err::read(key)?).ok().context("--tls-key holds no PEM private key")?;
    let server =
        ServerConfig::builder_with_provider(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates, key);
    Ok(Arc::new(server.context("--tls-cert and --tls-key cannot be used together")?).into())
}

/// Serves until a signal comes, and drains. Gives the time at which the drain must be over.
async fn listen(address: SocketAddr, bridge: Arc<Bridge>, args: &Args) -> Result<Instant> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    let listener = socket.bind(address).and_then(|()| socket.listen(4096));
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    Record::new(Level::Info, format!("listening on {}", listener.local_addr()?)).write();
    let (mut connections, limit) = (JoinSet::new(), usize::from(args.max_connections));
    loop {
        let accepted = tokio::select! {
            biased;
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            // Refusing politely takes a connection too, so that is bounded as well.
            Ok((socket, peer)) if connections.len() < 2 * limit + 16 => {
                let (is_admitted, end) = (connections.len() < limit, Mutex::new(Instant::now() + REQUEST_TIMEOUT));
                connections.spawn(Arc::new(Connection { bridge: bridge.clone(), peer, is_admitted, end }).run(socket));
            }
            Ok(_) => {}
            Err(error) => {
                log::warn(&anyhow::Error::new(error).context("cannot accept a connection"));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    Record::new(Level::Info, format!("draining {} connections", connections.len())).write();
    let end = Instant::now() + args.drain_timeout;
    // Whatever is cut off now is an error for its caller, who then asks the next bridge.
    let _ = timeout(args.drain_timeout, connections.join_all()).await;
    Ok(end)
}

impl Connection {
    fn allow(&self, time: Duration) {
        *self.end.lock().unwrap() = Instant::now() + time;
    }

    async fn run(self: Arc<Self>, socket: TcpStream) {
        self.bridge.metrics.connections.inc();
        let mut socket = Box::pin(tokio_io_timeout::TimeoutWriter::new(socket));
        socket.as_mut().set_timeout_pinned(Some(self.bridge.reader_timeout));
        let mut served = pin!(async {
            match &self.bridge.tls {
                Some(tls) => self.serve(tls.accept(socket).await.ok()?).await,
                None => self.serve(socket).await,
            }
        });
        let end = || *self.end.lock().unwrap();
        while end() > Instant::now() && timeout_at(end(), &mut served).await.is_err() {}
        self.bridge.metrics.connections.dec();
    }

    /// A broken connection is its client's news, not ours.
    async fn serve(self: &Arc<Self>, socket: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let service = hyper::service::service_fn(|mut request: hyper::Request<_>| {
            request.extensions_mut().insert(self.clone());
            self.bridge.routes.clone().call(request)
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.keep_alive(false).timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service).await.ok()
    }
}
