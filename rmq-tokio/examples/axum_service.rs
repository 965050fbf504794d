//! A web service whose handlers share one producer, and which drains it before it exits.
//!
//! With `NAMESRV_ADDR` set it serves until SIGTERM or Ctrl-C. Try
//! `curl -d hello 127.0.0.1:3000/orders`. Without, it serves a few requests of its own, and then
//! sends itself SIGTERM.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use rmq_testkit::Cluster;
use rmq_tokio::{Config, Message, Producer, SendError, Stored};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

type Refusal = (StatusCode, &'static str);

/// An order is confirmed only once a broker has it.
async fn order(State(producer): State<Producer>, body: Bytes) -> Result<String, Refusal> {
    let receipt = producer.send(Message::new("orders", body)).await.map_err(refusal)?;
    Ok(receipt.id().to_string())
}

/// A click is answered at once, so some are still on their way when the service stops.
async fn click(State(producer): State<Producer>, body: Bytes) -> Result<StatusCode, Refusal> {
    let log_failure = |outcome: Result<_, SendError>| {
        if let Err(error) = outcome {
            eprintln!("a click failed: {error}");
        }
    };
    producer.enqueue_with(Message::new("clicks", body), log_failure).await.map_err(refusal)?;
    Ok(StatusCode::ACCEPTED)
}

/// The error's text names brokers, so it goes to the log and not to the client.
fn refusal(error: SendError) -> Refusal {
    eprintln!("{error}");
    match (error.cause(), error.stored()) {
        (rmq_tokio::Error::Invalid(_), _) => (StatusCode::BAD_REQUEST, "empty or too large"),
        (_, Stored::No) => (StatusCode::SERVICE_UNAVAILABLE, "not taken; try again"),
        _ => (StatusCode::BAD_GATEWAY, "this may have been taken"),
    }
}

async fn serve(
    config: Config,
    listener: TcpListener,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<(), Box<dyn Error>> {
    let producer = Producer::connect(config).await?;
    let app = Router::new().route("/orders", post(order)).route("/clicks", post(click));
    let server = axum::serve(listener, app.with_state(producer.clone()));
    // The server stops first, since requests under way still need the producer.
    server.with_graceful_shutdown(shutdown).await?;
    producer.close().await?;
    println!("drained: {} messages acknowledged", producer.stats().acknowledged);
    Ok(())
}

#[cfg(unix)]
fn termination() -> impl Future<Output = ()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut sigterm = signal(SignalKind::terminate()).expect("SIGTERM can be handled");
    async move {
        tokio::select! {
            _ = sigterm.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    }
}

#[cfg(not(unix))]
async fn termination() {
    tokio::signal::ctrl_c().await.expect("Ctrl-C can be handled");
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    match Config::from_env("shop") {
        Ok(config) => {
            serve(config, TcpListener::bind("127.0.0.1:3000").await?, termination()).await
        }
        Err(error) if error.setting == "name_servers" => demonstrate().await,
        Err(error) => Err(error.into()),
    }
}

async fn demonstrate() -> Result<(), Box<dyn Error>> {
    let cluster = Cluster::builder().topic("orders", 4).topic("clicks", 4).start();
    // With this linger the clicks are still in the producer when the server stops.
    let config = Config::new("shop", cluster.name_servers()).linger(Duration::from_millis(500));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let visit = async move {
        assert_eq!(status_of(address, "/orders", "one book").await.unwrap(), "200");
        assert_eq!(status_of(address, "/orders", "").await.unwrap(), "400");
        for _ in 0..3 {
            assert_eq!(status_of(address, "/clicks", "home").await.unwrap(), "202");
        }
        #[cfg(unix)]
        {
            let (terminated, kill) = (termination(), format!("kill {}", std::process::id()));
            std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
            terminated.await;
        }
    };
    serve(config, listener, visit).await?;
    assert_eq!((cluster.messages("orders").len(), cluster.messages("clicks").len()), (1, 3));
    Ok(())
}

async fn status_of(address: SocketAddr, path: &str, body: &str) -> io::Result<String> {
    let request = format!("POST {path} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let (mut stream, mut response) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    Ok(response.split(' ').nth(1).unwrap_or_default().to_owned())
}

#[tokio::test]
async fn runs() {
    demonstrate().await.unwrap();
}
