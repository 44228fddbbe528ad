//! Complete appliances for tests and benchmarks. These helpers panic instead of returning errors.

mod demo;
mod fault_injection;
mod in_process;
mod liboqs;
pub mod sums;
mod tcp_proxy;

pub use demo::{Demo, HttpResponse, is_running, send_signal, wait_until};
pub use fault_injection::{Component, FaultReport, inject_faults};
pub use in_process::{
    HostFrame, InProcessAppliance, TlsDaemon, TlsEnclave, TrafficCounter, connect_daemons,
    create_appliance, create_disconnected_appliance, inject_frame,
};
pub use liboqs::Liboqs;
pub use tcp_proxy::{start_delay_proxy, start_filter_proxy};
