//! TLS on both sides. One proxy that listens with TLS is the HTTPS backend of another.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, mpsc},
    thread,
};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{backends, burst, http2, quick};
use crate::support::*;

/// A proxy that listens with a certificate for `localhost`, and the authority behind that.
fn secure_gauge(backend: &Backend) -> (Gauge, String) {
    let (ca_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "test authority");
    let ca_pem = ca.self_signed(&ca_key).unwrap().pem();
    let certificate = CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &Issuer::new(ca, ca_key));
    let config = backends(&[(&backend.url, "")]) + "[tls]\ncert_file = 'cert.pem'\nkey_file = 'key.pem'";
    let setup = Setup::new().file("cert.pem", certificate.unwrap().pem()).file("key.pem", key.serialize_pem());
    (setup.config(&config).start(), ca_pem)
}

fn in_front_of(host: &str, secure: &Gauge, ca: &str) -> Setup {
    let url = format!("https://{host}:{}", secure.proxy.port());
    Setup::new().file("ca.pem", ca).config(&backends(&[(&url, "ca_file = 'ca.pem'")]))
}

#[test]
fn an_https_backend_is_reached_only_under_its_own_name_and_authority() {
    let backend = Backend::always(quick());
    let ((secure, ca), (_, other_ca)) = (secure_gauge(&backend), secure_gauge(&backend));
    let gauge = in_front_of("localhost", &secure, &ca).start();
    let answer = gauge.ask(Request::chat("m"));
    assert_eq!((&answer.body, gauge.record(&answer)["token_events"].as_u64()), (&quick().body(), Some(2)));
    assert_eq!(secure.records(1)[0]["outcome"], "ok");
    for (host, ca) in [("127.0.0.1", &ca), ("localhost", &other_ca)] {
        let answer = in_front_of(host, &secure, ca).start().ask(Request::chat("m"));
        assert!(answer.status == 502 && answer.text().contains("certificate"), "{}", answer.text());
    }
}

/// Tunnels one connection to `target`, and tells the head that asked for it.
fn tunnel(target: SocketAddr) -> (SocketAddr, mpsc::Receiver<String>) {
    let (listener, (told, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(target).unwrap());
        told.send(BufReader::new(&near).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect())
            .unwrap();
        (&near).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &near, &mut &far));
            let _ = io::copy(&mut &far, &mut &near);
        });
    });
    (address, heads)
}

#[test]
fn https_proxy_is_used_unless_no_proxy_names_the_backend() {
    let backend = Backend::always(quick());
    let (secure, ca) = secure_gauge(&backend);
    let (address, heads) = tunnel(secure.proxy);
    let setup = || in_front_of("localhost", &secure, &ca).env("HTTPS_PROXY", &format!("http://u:p@{address}"));
    assert_eq!(setup().env("NO_PROXY", "localhost").start().ask(Request::chat("m")).status, 200);
    let unrelated = in_front_of("localhost", &secure, &ca).env("ALL_PROXY", &format!("socks5://{address}"));
    assert_eq!(unrelated.start().ask(Request::chat("m")).status, 200);
    assert!(heads.try_recv().is_err());
    assert_eq!(setup().start().ask(Request::chat("m")).body, quick().body());
    let head = heads.try_recv().unwrap();
    assert!(head.starts_with("CONNECT localhost:") && head.contains("proxy-authorization: Basic dTpw"), "{head}");
}

fn trusting(ca: &str) -> rustls::ClientConfig {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.as_bytes()).unwrap()).unwrap();
    #[expect(deprecated, reason = "the program has ring alone")]
    rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()
}

#[test]
fn tokens_count_once_their_tls_record_is_sent_to_a_slow_client() {
    let backend = Backend::always(burst().hang());
    let (secure, ca) = secure_gauge(&backend);
    let session = rustls::ClientConnection::new(Arc::new(trusting(&ca)), "localhost".try_into().unwrap()).unwrap();
    let mut stream = BufReader::new(rustls::StreamOwned::new(session, small_buffered(secure.proxy)));
    stream.get_mut().write_all(&Request::chat("m").bytes(secure.proxy)).unwrap();
    assert!(stream.lines().any(|line| line.unwrap().contains("tide")));
    let record = &secure.records(1)[0];
    assert!(record["status"] == 200 && (2.0..1000.0).contains(&number(&record["token_events"])), "{record}");
}

#[tokio::test]
async fn the_listener_offers_h2_and_a_handshake_long_ago_is_not_the_arrival() {
    let backend = Backend::always(quick());
    let (secure, ca) = secure_gauge(&backend);
    let mut config = trusting(&ca);
    config.alpn_protocols = vec![b"h2".to_vec()];
    let stream = tokio::net::TcpStream::connect(secure.proxy).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut client =
        http2::Client::over(connector.connect("localhost".try_into().unwrap(), stream).await.unwrap()).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let asked = std::time::Instant::now();
    let response = client.chat(0).await;
    let waited = asked.elapsed().as_secs_f64() * 1e3;
    let (bytes, _, record) = http2::finish(&secure, response).await;
    assert_eq!(bytes, quick().body());
    assert!(number(&record["dispatch_ms"]) <= waited, "{record}");
}
