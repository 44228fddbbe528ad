//! TCP proxies on loopback that add latency, or that inspect and drop traffic.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

/// Starts a proxy to `port` that delays all bytes by `delay` in each direction. Returns the proxy's
/// port.
pub fn start_delay_proxy(port: u16, delay: Duration) -> u16 {
    start_proxy(port, delay, Arc::new(|_, _| true))
}

/// Starts a proxy to `port` without delay, and returns the proxy's port. `filter` receives the
/// connection index and each chunk in either direction. A chunk is dropped if `filter` returns
/// false.
pub fn start_filter_proxy(
    port: u16,
    filter: impl Fn(usize, &[u8]) -> bool + Send + Sync + 'static,
) -> u16 {
    start_proxy(port, Duration::ZERO, Arc::new(filter))
}

type ChunkFilter = Arc<dyn Fn(usize, &[u8]) -> bool + Send + Sync>;

fn start_proxy(port: u16, delay: Duration, filter: ChunkFilter) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy_port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for (connection_index, client) in listener.incoming().flatten().enumerate() {
            let Ok(upstream) = TcpStream::connect(("127.0.0.1", port)) else { continue };
            forward_stream(&client, &upstream, delay, connection_index, filter.clone());
            forward_stream(&upstream, &client, delay, connection_index, filter.clone());
        }
    });
    proxy_port
}

fn forward_stream(
    source: &TcpStream,
    destination: &TcpStream,
    delay: Duration,
    connection_index: usize,
    filter: ChunkFilter,
) {
    let mut source = source.try_clone().unwrap();
    let mut destination = destination.try_clone().unwrap();
    let (sender, in_flight) = mpsc::channel();
    destination.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut chunk = vec![0; 256 << 10];
        while let Ok(len @ 1..) = source.read(&mut chunk) {
            sender.send((Instant::now() + delay, chunk[..len].to_vec())).ok();
        }
    });
    thread::spawn(move || {
        for (delivery_time, bytes) in in_flight {
            thread::sleep(delivery_time.saturating_duration_since(Instant::now()));
            if filter(connection_index, &bytes) {
                destination.write_all(&bytes).ok();
            }
        }
        if filter(connection_index, &[]) {
            destination.shutdown(Shutdown::Both).ok();
        }
    });
}
