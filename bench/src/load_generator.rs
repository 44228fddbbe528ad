//! A single-threaded REST load generator. It shares the CPU cores with the appliance, so requests
//! are serialized in advance, and only the status of each response is checked.

use std::{cell::RefCell, collections::VecDeque, rc::Rc, time::Duration};

use manyseal_identity::base64;
use manyseal_testbed::Demo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::{JoinSet, LocalSet},
    time::{Instant, sleep_until},
};

use crate::processes::build_requests;

/// The result of a load test. The latencies are in ascending order.
#[derive(Default)]
pub struct LoadResult {
    pub signed_latencies: Vec<Duration>,
    pub refused_latencies: Vec<Duration>,
    pub elapsed: Duration,
}

struct LoadGenerator {
    pending_requests: VecDeque<Vec<u8>>,
    /// The Poisson arrival rate in requests per second. If `None`, each connection sends its next
    /// request immediately.
    rate: Option<f64>,
    next_send_time: Instant,
    result: LoadResult,
}

impl LoadResult {
    pub fn compute_signatures_per_second(&self) -> f64 {
        self.signed_latencies.len() as f64 / self.elapsed.as_secs_f64()
    }
}

/// Sends requests until `request_count` are signed. A request that receives 429 is queued again.
pub fn generate_load(
    demo: &Demo,
    request_count: usize,
    connection_count: usize,
    rate: Option<f64>,
) -> LoadResult {
    let address = demo.summary.url.replace("http://localhost", "127.0.0.1");
    let token = &demo.summary.token;
    let pending_requests = build_requests(demo, 32, request_count).into_iter().map(|request| {
        let signature = base64::encode_bytes(&request.signature);
let len = request.body.len();
        let head = format!(
            "POST /v1/sessions HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nPrefer: wait=60\r\n\
             Content-Type: application/json\r\nManyseal-Signature: {signature}\r\nContent-Length: {len}\r\n\r\n"
        );
        [head.as_bytes(), &request.body].concat()
    });
    let pending_requests = pending_requests.collect();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("the Tokio runtime starts");
    let mut result = LocalSet::new().block_on(&runtime, async {
        let mut sockets = Vec::new();
        for _ in 0..connection_count {
            sockets.push(TcpStream::connect(&address).await.expect("the host listens"));
        }
        let start_time = Instant::now();
        let mut tasks = JoinSet::new();
        let generator = Rc::new(RefCell::new(LoadGenerator {
            pending_requests,
            rate,
            next_send_time: start_time,
            result: LoadResult::default(),
        }));
        sockets
            .into_iter()
            .for_each(|socket| _ = tasks.spawn_local(run_connection(socket, generator.clone())));
        tasks.join_all().await;
        LoadResult {
            elapsed: start_time.elapsed(),
            ..std::mem::take(&mut generator.borrow_mut().result)
        }
    });
    result.signed_latencies.sort();
    result.refused_latencies.sort();
    result
}

impl LoadGenerator {
    /// Returns the scheduled time of the next request. Latency is measured from that time, which
    /// avoids coordinated omission.
    fn schedule_next_request(&mut self) -> Instant {
        let Some(rate) = self.rate else { return Instant::now() };
        self.next_send_time += Duration::from_secs_f64(-(1.0 - rand::random::<f64>()).ln() / rate);
        self.next_send_time
    }
}

async fn run_connection(mut socket: TcpStream, generator: Rc<RefCell<LoadGenerator>>) {
    let mut response_bytes = Vec::with_capacity(8 << 10);
    socket.set_nodelay(true).expect("`TCP_NODELAY` can be set");
    loop {
        let send_time = generator.borrow_mut().schedule_next_request();
        if send_time > Instant::now() {
            sleep_until(send_time).await;
        }
        let Some(request) = generator.borrow_mut().pending_requests.pop_front() else { return };
        socket.write_all(&request).await.expect("the request is written to the host");
        let status = read_response_status(&mut socket, &mut response_bytes).await;
        let generator = &mut *generator.borrow_mut();
        match status {
            200 => generator.result.signed_latencies.push(send_time.elapsed()),
            429 => {
                generator.result.refused_latencies.push(send_time.elapsed());
                generator.pending_requests.push_front(request);
            }
            _ => panic!("{}", String::from_utf8_lossy(&response_bytes)),
        }
    }
}

async fn read_response_status(socket: &mut TcpStream, response_bytes: &mut Vec<u8>) -> u16 {
    response_bytes.clear();
    loop {
        assert!(
            socket.read_buf(response_bytes).await.expect("the response is readable") > 0,
            "the host closed the connection"
        );
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head_len) =
            response.parse(response_bytes).expect("the response is valid HTTP")
        else {
            continue;
        };
        let length = response.headers.iter().find(|header| header.name == "content-length");
        let length =
            length.and_then(|header| str::from_utf8(header.value).ok()?.parse::<usize>().ok());
        if response_bytes.len() >= head_len + length.expect("the response has `content-length`") {
            let status = response.code.expect("a complete response head has a status code");
            let body_prefix = String::from_utf8_lossy(
                &response_bytes[head_len..response_bytes.len().min(head_len + 100)],
            );
            assert!(status != 200 || body_prefix.contains(r#""state":"signed""#), "{body_prefix}");
            return status;
        }
    }
}
