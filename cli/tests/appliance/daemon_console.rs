//! The origin and host name checks of a daemon's local console.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use manyseal_testbed::Demo;

use crate::start_demo_with_approvals;

#[test]
fn refuses_cross_site_requests_and_foreign_host_names() {
    let demo = start_demo_with_approvals(0);
    let port = Demo::read_process_arguments(demo.summary.pids.signers[2]);
    let port = port.iter().skip_while(|argument| *argument != "--console").nth(1).unwrap();
    let send_request = |request: &str, host: &str, headers: &str| {
        let mut socket = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        write!(socket, "{request} HTTP/1.1\r\nHost: {host}:{port}\r\nContent-Length: 0\r\n{headers}Connection: close\r\n\r\n").unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert!(reply.contains("content-security-policy: default-src 'none'"), "{reply}");
        reply[9..12].to_owned()
    };
    let console_origin = format!("Origin: http://localhost:{port}\r\n");
    let host_origin = format!("Origin: {}\r\n", demo.summary.url);
    let format_fetch_headers =
        |site: &str, dest: &str| format!("Sec-Fetch-Site: {site}\r\nSec-Fetch-Dest: {dest}\r\n");
    let session_request = format!("GET /requests/{}", demo.summary.waiting_session);
    for (request, host, headers, status) in [
        ("GET /sign-in", "localhost", "", "200"),
        ("GET /sign-in", "rebound.example", "", "403"),
        ("GET /sign-in", "127.0.0.1", "", "403"),
        ("GET /sign-in", "localhost", &format_fetch_headers("cross-site", "document"), "200"),
        ("GET /sign-in", "localhost", &format_fetch_headers("cross-site", "iframe"), "403"),
        ("GET /sign-in", "localhost", &format_fetch_headers("same-site", "empty"), "403"),
        ("POST /sign-in/challenge", "localhost", &console_origin, "200"),
        ("POST /sign-in/challenge", "localhost", &host_origin, "403"),
        ("POST /sign-out", "localhost", "Origin: null\r\n", "403"),
        (&session_request, "localhost", "", "303"),
        ("GET /history", "localhost", "", "404"),
    ] {
        assert_eq!(send_request(request, host, headers), status, "{request} {host} {headers}");
    }
}
