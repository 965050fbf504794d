//! TLS, ended in front of the test cluster.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use rmq_blocking::rustls::crypto::aws_lc_rs;
use rmq_blocking::rustls::{ServerConfig, ServerConnection, StreamOwned};
use rmq_testkit::Cluster;

use crate::support::{Session, bodies, builder, rmq_send, run};

/// Speaks TLS for a cluster's name server and broker.
struct Front {
    name_server: String,
    config: Arc<Mutex<Arc<ServerConfig>>>,
}

impl Front {
    fn start(cluster: &Cluster, ca_file: &Path) -> Self {
        let config = Arc::new(Mutex::new(issue(ca_file)));
        let broker = cluster.broker("a");
        broker.advertise(listen(broker.address(), config.clone()));
        let name_server = listen(cluster.name_server(0).address(), config.clone()).to_string();
        Self { name_server, config }
    }
}

/// Makes a self-signed certificate, and writes it where the client looks for its authority.
fn issue(ca_file: &Path) -> Arc<ServerConfig> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(ca_file, made.cert.pem()).unwrap();
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    builder.with_single_cert(vec![made.cert.into()], made.signing_key.into()).unwrap().into()
}

fn listen(target: SocketAddr, config: Arc<Mutex<Arc<ServerConfig>>>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let session = ServerConnection::new(config.lock().unwrap().clone()).unwrap();
            thread::spawn(move || relay(StreamOwned::new(session, client), target));
        }
    });
    address
}

/// One session cannot be shared by two threads, so this takes turns.
fn relay(
    mut client: StreamOwned<ServerConnection, TcpStream>,
    target: SocketAddr,
) -> io::Result<()> {
    fn pass(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
        let mut buffer = [0; 4096];
        match from.read(&mut buffer) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => to.write_all(&buffer[..count]),
            Err(error) => match error.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Ok(()),
                _ => Err(error),
            },
        }
    }
    let mut server = TcpStream::connect(target)?;
    for socket in [&client.sock, &server] {
        socket.set_read_timeout(Some(Duration::from_millis(5)))?;
    }
    loop {
        pass(&mut client, &mut server)?;
        pass(&mut server, &mut client)?;
    }
}

#[test]
fn a_new_connection_uses_the_renewed_files_or_else_the_last_good_ones() {
    let (cluster, folder) = (builder().start(), tempfile::tempdir().unwrap());
    let ca_file = folder.path().join("ca.pem");
    let front = Front::start(&cluster, &ca_file);
    let mut command = rmq_send(&cluster, &["-n", &front.name_server, "--json", "--timeout", "20s"]);
    let mut session = Session::start(command.arg("--tls-ca").arg(&ca_file));
    let mut send_on_a_new_connection = || {
        let accepted = cluster.broker("a").accepted_connections();
        cluster.broker("a").cut_connections();
        session.write("line\n");
        let record = session.next_record();
        assert_eq!(record["ok"], true, "{record}");
        assert!(cluster.broker("a").accepted_connections() > accepted);
    };
    send_on_a_new_connection();
    *front.config.lock().unwrap() = issue(&ca_file);
    send_on_a_new_connection();
    fs::write(&ca_file, "-----BEGIN CERT").unwrap();
    send_on_a_new_connection();
}

#[test]
fn each_mismatch_gets_its_own_advice() {
    let (cluster, folder) = (builder().start(), tempfile::tempdir().unwrap());
    let front = Front::start(&cluster, &folder.path().join("ca.pem"));
    issue(&folder.path().join("other.pem"));
    let cases: [(&[_], _, &[_]); 4] = [
        (&["--tls-ca=other.pem"], 1, &["invalid peer certificate", "--tls-ca names"]),
        (&["--tls-ca=ca.pem", "--tls-server-name=x.test"], 1, &["not valid for name"]),
        (&[], 1, &["whether it needs --tls"]),
        (
            &["--tls-ca=ca.pem", "--tls-cert=ca.pem", "--tls-key=other.pem"],
            2,
            &["the client key in \"other.pem\" holds no unencrypted private key"],
        ),
    ];
    for (args, code, phrases) in cases {
        let mut command = rmq_send(&cluster, &["-n", &front.name_server, "--timeout", "3s"]);
        let done = run(command.args(args).current_dir(&folder), "one").expect(code, phrases);
        assert!(done.stderr.matches("hint: ").count() <= 1, "{}", done.stderr);
    }
    assert_eq!(bodies(&cluster), [""; 0]);
}
