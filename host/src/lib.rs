//! The host stores sessions in PostgreSQL, serves the REST API and the console, and relays packets.
//!
//! The host is untrusted. Its checks give callers fast and clear errors, and only the members'
//! checks protect the keys.
//!
//! This file constructs the components and starts the background tasks. The components form
//! layers, each of which imports only the layers below it, as `tests/layers.rs` checks:
//!
//! | Layer       | Responsibility                                                      |
//! |-------------|---------------------------------------------------------------------|
//! | `http`      | REST endpoints, the console's backend, and status codes             |
//! | `service`   | Use cases, such as creating a session or amending the charter       |
//! | `scheduler` | The job driver, with backends for P1, committees and ceremonies     |
//! | `relay`     | Connections to the daemons and the enclave, routing, and quotas     |
//! | `cluster`   | Leases and notifications between the hosts that share a database    |
//! | `store`     | SQL and records                                                     |
//!
//! A layer reports to a higher layer through a listener trait that the lower layer defines. The
//! remaining modules import no layer.

mod cluster;
mod http;
mod http_client;
mod metrics;
mod rate_limit;
mod relay;
mod scheduler;
mod service;
mod settings;
mod shutdown;
mod store;
mod sync;
mod tasks;
mod tls;

use std::{
    net::{SocketAddr, TcpListener},
    num::NonZeroU16,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use actix_web::{HttpServer, rt};
use anyhow::Context;
use cluster::{Cluster, Membership};
use http::AppState;
use manyseal_ca::PrivateCa;
use manyseal_charter::Charter;
use manyseal_console::ConsoleSite;
use metrics::Metrics;
use relay::{Attestor, CollateralService, Relay, RelayServer};
use scheduler::{JobDriver, Scheduler};
use service::{
    Services,
    acknowledgements::AcknowledgementService,
    approvals::ApprovalService,
    attestation::AttestationService,
    audit::{AuditDependencies, AuditService},
    ceremonies::CeremonyService,
    charters::CharterService,
    cluster_events::ClusterEventHandler,
    invitations::InvitationService,
    keys::KeyService,
    metrics::{MetricsDependencies, MetricsService},
    pairings::PairingService,
    readiness::ReadinessService,
    sessions::SessionService,
    status::StatusService,
    sums::{SumDependencies, SumService},
    tokens::TokenService,
    webhooks::WebhookService,
};
use settings::{Settings, Token};
use shutdown::{Shutdown, ShutdownHooks};
use store::{CharterChain, Store};
use tasks::TaskMonitor;
use tls::TlsFiles;

const MAX_WORKER_COUNT: usize = 8;
const WORKER_SHUTDOWN_TIMEOUT_SECONDS: u64 = 1;

#[derive(clap::Args)]
pub struct Options {
    /// The host's settings, in TOML
    settings: PathBuf,
}

/// The components below the service layer, from which the services are constructed.
struct HostComponents {
    store: Arc<Store>,
    charters: Arc<CharterChain>,
    cluster: Arc<Cluster>,
    relay: Arc<Relay>,
    attestor: Arc<Attestor>,
    scheduler: Arc<Scheduler>,
    site: Arc<ConsoleSite>,
    metrics: Arc<Metrics>,
    tasks: Arc<TaskMonitor>,
    shutdown: Arc<Shutdown>,
}

/// The background tasks of the first HTTP worker. That worker also serves the enclave, so that on
/// a machine with one worker a signature never moves between threads.
struct WorkerTasks {
    enclave_listener: TcpListener,
    relay_server: Arc<RelayServer>,
    job_driver: Arc<JobDriver>,
    cluster: Arc<Cluster>,
    audit: Arc<AuditService>,
    webhooks: Arc<WebhookService>,
    monitor: Arc<TaskMonitor>,
}

/// The components that a shutdown drains and closes.
struct DrainHandles {
    store: Arc<Store>,
    scheduler: Arc<Scheduler>,
}

/// Runs the host until it receives SIGINT or SIGTERM.
pub fn run(options: Options) -> anyhow::Result<()> {
    let settings = Settings::read(&options.settings)?;
    rt::System::new().block_on(run_server(settings))
}

async fn run_server(settings: Settings) -> anyhow::Result<()> {
    let charter =
        manyseal_files::parse_text_file(&settings.charter, |text| Charter::from_json(text))?;
    anyhow::ensure!(
        settings.collateral_url.is_some() || charter.enclave.is_simulated(),
        "set `collateral_url` to your PCCS, or to Intel's https://api.trustedservices.intel.com"
    );
    let tls_config = settings.tls.as_ref().map(TlsFiles::load_server_config).transpose()?;
    let private_ca = settings.ca_file.as_deref().map(PrivateCa::from_file).transpose()?;
    let private_ca = private_ca.as_ref();
    let connect_options = settings.database_url.to_connect_options(private_ca);
    let store = Store::open(connect_options).await.context("cannot open the database")?;
    let charters = CharterChain::load(&store, &charter).await?;
    let rest_listener = bind_listener(settings.listen)?;
    let enclave_listener = bind_listener(settings.enclave_listen)?;
    enclave_listener.set_nonblocking(true)?;
    let site = ConsoleSite::new(settings.get_console_url(rest_listener.local_addr()?.port()), None);

    let components = HostComponents::open(&settings, store, charters, site, private_ca).await?;
    let webhooks = WebhookService::new(components.store.clone(), settings.webhooks, private_ca)?;
    let services = components.build_services(webhooks, settings.token, settings.rate_limit);
    let job_driver = Arc::new(JobDriver::new(
        components.scheduler.clone(),
        services.approvals.clone(),
        components.shutdown.clone(),
    ));
    let relay_server =
        components.build_relay_server(&services, &job_driver, settings.enclave_token);
    let cluster_listener = components.build_cluster_listener(&services);
    let HostComponents { store, cluster, scheduler, site, metrics, tasks, shutdown, .. } =
        components;

    let membership = Membership::join(cluster.clone(), cluster_listener)
        .await
        .context("cannot open the database")?;
    let host_number = store.host_number();
    // The main thread renews the lease, so that load on the workers cannot make it expire.
    tokio::spawn(membership.run(tasks.clone()));

    let worker_tasks = Arc::new(Mutex::new(Some(WorkerTasks {
        enclave_listener,
        relay_server: relay_server.clone(),
        job_driver,
        cluster: cluster.clone(),
        audit: services.audit.clone(),
        webhooks: services.webhooks.clone(),
        monitor: tasks,
    })));
    let state =
        AppState { services, relay_server, cluster, site, metrics, shutdown: shutdown.clone() };
    let worker_count = std::thread::available_parallelism()?.get().div_ceil(2);
    let server = HttpServer::new(move || {
        if let Some(worker_tasks) = sync::lock(&worker_tasks).take() {
            worker_tasks.spawn_all();
        }
        http::build_app(state.clone())
    })
    .workers(worker_count.min(MAX_WORKER_COUNT))
    .tcp_nodelay(true)
    .disable_signals()
    .shutdown_timeout(WORKER_SHUTDOWN_TIMEOUT_SECONDS);
    let server = match tls_config {
        Some(tls_config) => server.listen_rustls_0_23(rest_listener, tls_config)?,
        None => server.listen(rest_listener)?,
    };
    tracing::info!(
        rest = %settings.listen,
        enclave = %settings.enclave_listen,
        number = host_number.0,
        "listening"
    );
    let server = server.run();
    let drain_handles = DrainHandles { store, scheduler };
    rt::spawn(shutdown::stop_on_signal(shutdown, server.handle(), drain_handles));
    Ok(server.await?)
}

fn bind_listener(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
}

impl HostComponents {
    async fn open(
        settings: &Settings,
        store: Store,
        charters: CharterChain,
        site: ConsoleSite,
        private_ca: Option<&PrivateCa>,
    ) -> anyhow::Result<Self> {
        let store = Arc::new(store);
        let charters = Arc::new(charters);
        let site = Arc::new(site);
        let cluster = Arc::new(Cluster::new(store.clone()));
        let relay = Arc::new(Relay::new(site.clone()));
        let collateral_url = settings.collateral_url.as_ref();
        let collateral =
            collateral_url.map(|url| CollateralService::new(url, private_ca)).transpose()?;
        let attestor = Attestor::new(relay.clone(), store.clone(), charters.clone(), collateral);
        let scheduler = Scheduler::open(
            store.clone(),
            cluster.clone(),
            relay.clone(),
            charters.clone(),
            settings.queue_limit,
        )
        .await?;
        Ok(Self {
            store,
            charters,
            cluster,
            relay,
            attestor: attestor.into(),
            scheduler: scheduler.into(),
            site,
            metrics: Arc::default(),
            tasks: Arc::default(),
            shutdown: Arc::default(),
        })
    }

    fn build_services(
        &self,
        webhooks: WebhookService,
        root_token: Token,
        default_rate_limit: NonZeroU16,
    ) -> Services {
        let Self {
            store,
            charters,
            cluster,
            relay,
            attestor,
            scheduler,
            site,
            metrics,
            tasks,
            shutdown,
        } = self;
        let webhooks = Arc::new(webhooks);
        let audit = Arc::new(AuditService::new(AuditDependencies {
            store: store.clone(),
            charters: charters.clone(),
            cluster: cluster.clone(),
            webhooks: webhooks.clone(),
            metrics: metrics.clone(),
            site: site.clone(),
            shutdown: shutdown.clone(),
        }));
        Services {
            acknowledgements: Arc::new(AcknowledgementService {
                store: store.clone(),
                charters: charters.clone(),
            }),
            approvals: Arc::new(ApprovalService {
                store: store.clone(),
                charters: charters.clone(),
                cluster: cluster.clone(),
                relay: relay.clone(),
                scheduler: scheduler.clone(),
            }),
            attestation: Arc::new(AttestationService::new(attestor.clone())),
            ceremonies: Arc::new(CeremonyService {
                store: store.clone(),
                charters: charters.clone(),
                scheduler: scheduler.clone(),
            }),
            charters: Arc::new(CharterService {
                store: store.clone(),
                charters: charters.clone(),
                relay: relay.clone(),
                scheduler: scheduler.clone(),
            }),
            invitations: Arc::new(InvitationService {
                store: store.clone(),
                charters: charters.clone(),
                site: site.clone(),
            }),
            keys: Arc::new(KeyService {
                store: store.clone(),
                charters: charters.clone(),
                scheduler: scheduler.clone(),
            }),
            metrics: Arc::new(MetricsService::new(MetricsDependencies {
                metrics: metrics.clone(),
                store: store.clone(),
                charters: charters.clone(),
                audit: audit.clone(),
                webhooks: webhooks.clone(),
                tasks: tasks.clone(),
            })),
            pairings: Arc::new(PairingService { store: store.clone() }),
            readiness: Arc::new(ReadinessService {
                store: store.clone(),
                charters: charters.clone(),
                scheduler: scheduler.clone(),
                tasks: tasks.clone(),
                shutdown: shutdown.clone(),
            }),
            sessions: Arc::new(SessionService {
                store: store.clone(),
                charters: charters.clone(),
                cluster: cluster.clone(),
                scheduler: scheduler.clone(),
                shutdown: shutdown.clone(),
            }),
            status: Arc::new(StatusService {
                store: store.clone(),
                charters: charters.clone(),
                cluster: cluster.clone(),
                relay: relay.clone(),
                attestor: attestor.clone(),
                scheduler: scheduler.clone(),
                audit: audit.clone(),
                webhooks: webhooks.clone(),
                tasks: tasks.clone(),
            }),
            sums: Arc::new(SumService::new(SumDependencies {
                store: store.clone(),
                charters: charters.clone(),
                relay: relay.clone(),
                attestor: attestor.clone(),
                site: site.clone(),
            })),
            tokens: Arc::new(TokenService::new(
                store.clone(),
                charters.clone(),
                root_token,
                default_rate_limit,
            )),
            audit,
            webhooks,
        }
    }

    /// Connects the relay's events to the job driver and the services.
    fn build_relay_server(
        &self,
        services: &Services,
        job_driver: &Arc<JobDriver>,
        enclave_token: Token,
    ) -> Arc<RelayServer> {
        Arc::new(RelayServer {
            relay: self.relay.clone(),
            store: self.store.clone(),
            charters: self.charters.clone(),
            attestor: self.attestor.clone(),
            enclave_token,
            jobs: job_driver.clone(),
            approvals: services.approvals.clone(),
            invitations: services.invitations.clone(),
            audit_log: services.audit.clone(),
            sums: services.sums.clone(),
        })
    }

    /// Connects the other hosts' notifications to the components whose state they invalidate.
    fn build_cluster_listener(&self, services: &Services) -> Arc<ClusterEventHandler> {
        Arc::new(ClusterEventHandler {
            relay: self.relay.clone(),
            scheduler: self.scheduler.clone(),
            site: self.site.clone(),
            audit: services.audit.clone(),
            charters: services.charters.clone(),
            tokens: services.tokens.clone(),
            webhooks: services.webhooks.clone(),
        })
    }
}

impl WorkerTasks {
    /// Spawns the tasks on the current worker's runtime.
    fn spawn_all(self) {
        rt::spawn(self.relay_server.accept_enclaves(self.enclave_listener));
        self.job_driver.spawn_tasks(&self.monitor);
        tokio::spawn(self.cluster.run_publisher());
        tokio::spawn(self.audit.run_appender(self.monitor.clone()));
        self.webhooks.spawn_tasks(&self.monitor);
    }
}

impl ShutdownHooks for DrainHandles {
    fn is_signing(&self) -> bool {
        self.scheduler.is_signing()
    }

    fn release_waiters(&self) {
        self.scheduler.close_waiters();
    }

    async fn close_store(&self) {
        self.store.close().await;
    }
}
