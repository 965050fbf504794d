//! Servers that refuse plain text.

use std::assert_matches;
use std::sync::Arc;

use rmq_conformance::{
    Config, Error, Tls,
    rustls::{
        self, ClientConfig, RootCertStore,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use rmq_interop::{Certificates, Version};

use crate::{
    case::{self, Case, assert_delivered, run_cases, send_each, shared_cluster},
    ledger::Ledger,
};

on_versions!(mutual_tls: all);

fn mutual_tls(version: Version) {
    // These servers also write binary headers, which no others here do.
    let builder = case::builder(version).jvm_option("-Drocketmq.serialize.type=ROCKETMQ");
    run_cases!(
        &builder.tls(rmq_interop::Tls::Mutual).start().unwrap(),
        [
            a_custom_ca_and_a_client_certificate,
            a_server_name_override,
            a_client_config_of_ones_own,
            a_wrong_certificate_is_named,
            a_client_with_no_certificate_or_no_tls_is_refused,
        ]
    );
}

#[test]
fn server_tls() {
    fn needs_only_the_ca(case: &Case) {
        assert_sends(case, Tls::new().ca_file(&files(case).ca));
    }
    fn never_falls_back_to_plain_text(case: &Case) {
        let plain = shared_cluster(Version::V5).name_servers();
        connect_error(case, case.config_at(plain).tls(Tls::new().ca_file(&files(case).ca)));
    }
    let cluster = &case::builder(Version::V5).tls(rmq_interop::Tls::Server).start().unwrap();
    run_cases!(cluster, [needs_only_the_ca, never_falls_back_to_plain_text]);
}

fn files<'a>(case: &Case<'a>) -> &'a Certificates {
    case.cluster.certificates().unwrap()
}

fn mutual(case: &Case) -> Tls {
    let files = files(case);
    Tls::new().ca_file(&files.ca).identity_files(&files.client_certificate, &files.client_key)
}

fn assert_sends(case: &Case, tls: Tls) {
    case.create_topic();
    case.assert_holds(&send_each(&case.connect(case.config().tls(tls)), case.messages(0..3)));
}

#[track_caller]
fn connect_error(case: &Case, config: Config) -> String {
    let error = case.runtime.connect(config).unwrap_err();
    assert_matches!(error, Error::NoNameServer { .. });
    error.to_string()
}

fn a_custom_ca_and_a_client_certificate(case: &Case) {
    case.create_topic();
    let ledger = Ledger::connect(case, case.config().tls(mutual(case)).compress(false));
    let mut many_records = case.compressible(0);
    many_records.set_body(many_records.body().repeat(20));
    let mut sent = case.send_every_way(&ledger);
    case.assert_holds(&sent);
    sent.push(ledger.commit_by_check(many_records));
    assert_delivered(&case.wait_for(sent.len()), &sent);
    ledger.close().unwrap();
}

fn a_server_name_override(case: &Case) {
    assert_sends(case, mutual(case).server_name("rocketmq.test"));
}

fn a_client_config_of_ones_own(case: &Case) {
    let files = files(case);
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&files.ca).unwrap()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(
            vec![CertificateDer::from_pem_file(&files.client_certificate).unwrap()],
            PrivateKeyDer::from_pem_file(&files.client_key).unwrap(),
        );
    assert_sends(case, Tls::with_client_config(config.unwrap()));
}

fn a_wrong_certificate_is_named(case: &Case) {
    let stranger = rcgen::generate_simple_self_signed(["stranger.test".to_owned()]).unwrap();
    for (tls, reason) in [
        (mutual(case).ca_pem(stranger.cert.pem()), "UnknownIssuer"),
        (mutual(case).server_name("other.test"), "not valid for name"),
    ] {
        let error = connect_error(case, case.config().tls(tls));
        assert!(error.contains("certificate") && error.contains(reason), "{error}");
    }
}

fn a_client_with_no_certificate_or_no_tls_is_refused(case: &Case) {
    connect_error(case, case.config().tls(Tls::new().ca_file(&files(case).ca)));
    connect_error(case, case.config());
}
