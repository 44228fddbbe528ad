//! `ca_file`, which adds to the system's roots. The tests set those roots with `SSL_CERT_FILE`.

use std::{
    fs,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use manyseal_testbed::{Demo, wait_until};
use openssl::{
    pkey::{PKey, Private},
    ssl::{SslAcceptor, SslMethod},
    x509::X509,
};

use crate::{
    LONG_TIMEOUT, MANYSEAL, reconfigure_host, run_expecting_failure, sign_sample_message,
    split_arguments, start_demo, webhooks,
};

pub struct TlsIdentity {
    pub certificate: X509,
    pub key: PKey<Private>,
}

/// Writes a self-signed certificate for `localhost` to `{name}.crt`, and its key to `{name}.key`.
fn create_certificate(demo: &Demo, name: &str) -> TlsIdentity {
    let mut parameters = rcgen::CertificateParams::new(["localhost".into()]).unwrap();
    parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = parameters.self_signed(&key).unwrap();
    fs::write(demo.resolve_path(&format!("{name}.crt")), certificate.pem()).unwrap();
    fs::write(demo.resolve_path(&format!("{name}.key")), key.serialize_pem()).unwrap();
    let key = PKey::private_key_from_der(&key.serialize_der()).unwrap();
    TlsIdentity { certificate: X509::from_der(certificate.der()).unwrap(), key }
}

/// Returns the port of a proxy that terminates TLS and forwards to `backend_port`.
pub fn start_tls_proxy(backend_port: u16, TlsIdentity { certificate, key }: TlsIdentity) -> u16 {
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor.set_certificate(&certificate).unwrap();
    acceptor.set_private_key(&key).unwrap();
    let acceptor = acceptor.build();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let Ok(mut client) = acceptor.accept(socket) else { continue };
            let mut backend = TcpStream::connect(("127.0.0.1", backend_port)).unwrap();
            for socket in [client.get_ref(), &backend] {
                socket.set_read_timeout(Some(Duration::from_millis(5))).unwrap();
            }
            while forward_bytes(&mut client, &mut backend)
                && forward_bytes(&mut backend, &mut client)
            {}
            client.shutdown().ok();
        }
    });
    port
}

/// Forwards the bytes that arrive within the read timeout. Returns false if either side has closed.
fn forward_bytes(source: &mut impl Read, destination: &mut impl Write) -> bool {
    let mut buffer = [0; 16 << 10];
    match source.read(&mut buffer) {
        Ok(len) => len > 0 && destination.write_all(&buffer[..len]).is_ok(),
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    }
}

#[test]
fn trusts_ca_file_and_system_roots_in_clients_and_daemons() {
    let mut demo = start_demo(2, 2);
    for name in ["system", "private", "unknown"] {
        create_certificate(&demo, name);
    }
    // Adds a byte order mark and CRLF line endings, as a Windows editor does.
    let pem = fs::read_to_string(demo.resolve_path("private.crt")).unwrap();
    fs::write(demo.resolve_path("ca.pem"), format!("\u{feff}{}", pem.replace('\n', "\r\n")))
        .unwrap();
    let to_https = |text: &str| text.replace("http:", "https:");
    let config = to_https(&fs::read_to_string(demo.resolve_path("client.toml")).unwrap());
    fs::write(demo.resolve_path("client.toml"), format!("ca_file = 'ca.pem'\n{config}")).unwrap();
    let build_command = |demo: &Demo, arguments: &[&str]| {
        let mut command = demo.build_command(arguments);
        command.env("SSL_CERT_FILE", "system.crt");
        command
    };
    for pid in demo.summary.pids.signers.clone() {
        let arguments =
            Vec::from_iter(demo.kill_process(pid).iter().map(|argument| to_https(argument)));
        let mut daemon = build_command(&demo, &[]);
        demo.spawn_managed_process(
            daemon.args(arguments).args(["--ca-file", "ca.pem"]).stderr(Stdio::null()),
        );
    }
    let serve_certificate = |demo: &mut Demo, name: &str| {
        let tls = format!("tls = {{ certificate = '{name}.crt', key = '{name}.key' }}");
        reconfigure_host(demo, &tls);
    };
    for name in ["private", "system"] {
        serve_certificate(&mut demo, name);
        wait_until(&format!("a signature is made under the {name} root"), || {
            let output =
                build_command(&demo, &split_arguments("sign sample.txt")).output().unwrap();
            output.status.success().then_some(())
        });
    }
    serve_certificate(&mut demo, "unknown");
    wait_until("the client refuses the certificate", || {
        run_expecting_failure(&demo, &["status"]).contains("certificate").then_some(())
    });

    fs::copy(demo.resolve_path("private.key"), demo.resolve_path("ca.pem")).unwrap();
    assert!(run_expecting_failure(&demo, &["status"]).contains("ca.pem: "));
}

#[test]
fn trusts_ca_file_and_system_roots_for_database_and_webhooks() {
    let mut demo = start_demo(2, 2);
    let mut settings = fs::read_to_string(demo.resolve_path("host.toml"))
        .unwrap()
        .replace("@127.0.0.1", "@localhost")
        .replace("sslmode=disable", "sslmode=verify-full");
    let receivers = ["system", "private"].map(|name| {
        let (port, calls) = webhooks::start_receiver(&["200 OK"]);
        let port = start_tls_proxy(port, create_certificate(&demo, name));
        settings += &webhooks::format_webhook_settings(port)
            .replace("http://127.0.0.1", "https://localhost")
            .replace("webhooks.ledger", &format!("webhooks.{name}"));
        calls
    });
    let data_directory = demo.resolve_path("postgres/data");
    for extension in ["crt", "key"] {
        let path = data_directory.join(format!("server.{extension}"));
        fs::copy(demo.resolve_path(&format!("private.{extension}")), &path).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, Some(data_directory.metadata().unwrap().uid()), None).unwrap();
    }
    demo.execute_sql("ALTER SYSTEM SET ssl = on");
    demo.execute_sql("SELECT pg_reload_conf()");
    wait_until("PostgreSQL serves TLS", || (demo.execute_sql("SHOW ssl") == "on").then_some(()));

    crate::audit::wait_for_cosignatures(&demo);
    let arguments = demo.kill_process(demo.summary.pids.host);
    fs::write(demo.resolve_path("host.toml"), &settings).unwrap();
    assert!(
        run_expecting_failure(&demo, &split_arguments("host host.toml")).contains("certificate")
    );
    fs::write(demo.resolve_path("host.toml"), format!("ca_file = 'private.crt'\n{settings}"))
        .unwrap();
    let mut host = Command::new(MANYSEAL);
    host.args(arguments).env("SSL_CERT_FILE", demo.resolve_path("system.crt"));
    demo.spawn_managed_process(
        host.stderr(fs::File::create(demo.resolve_path("logs/host.log")).unwrap()),
    );
    demo.wait_for_online_signers(&[1, 2]);
    sign_sample_message(&demo);
    for calls in receivers {
        assert_eq!(calls.recv_timeout(LONG_TIMEOUT).unwrap().1["type"], "session.signed");
    }
}
