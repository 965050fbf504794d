//! An interceptor that gives each message a span, by OpenTelemetry's conventions for messaging and
//! for RocketMQ. See `traceparent` for how a consumer's spans can join the trace.

use std::error::Error;
use std::future::ready;
use std::sync::mpsc;

use opentelemetry::trace::{
    FutureExt, Span as _, SpanKind, Status, TraceContextExt, Tracer, TracerProvider,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span, SpanData, SpanExporter};
use rmq_testkit::Cluster;
use rmq_tokio::{Config, Message, Producer, SendReport, SendStyle, StatefulInterceptor, Veto};

const GROUP: &str = "checkout";

struct Spans(SdkTracer);

impl StatefulInterceptor for Spans {
    type State = Span;

    /// This runs on the caller, so the span's parent is the caller's.
    fn before_send(&self, message: &mut Message, _: SendStyle) -> Result<Span, Veto> {
        let mut attributes = vec![
            KeyValue::new("messaging.system", "rocketmq"),
            KeyValue::new("messaging.operation.name", "send"),
            KeyValue::new("messaging.operation.type", "send"),
            KeyValue::new("messaging.destination.name", message.topic().to_owned()),
            KeyValue::new("messaging.message.body.size", message.body().len() as i64),
        ];
        let optional = [
            ("messaging.rocketmq.message.tag", message.get_tag()),
            ("messaging.rocketmq.message.group", message.get_message_group()),
        ];
        attributes.extend(
            optional.into_iter().filter_map(|(key, it)| Some(KeyValue::new(key, it?.to_owned()))),
        );
        let span = self.0.span_builder(format!("send {}", message.topic()));
        Ok(span.with_kind(SpanKind::Producer).with_attributes(attributes).start(&self.0))
    }

    fn after_send(&self, mut span: Span, report: &SendReport, index: usize) {
        let id = match &report.outcome {
            Ok(receipts) => receipts.get(index).map(|receipt| receipt.id()),
            Err(error) => {
                // The conventions want few different values here; the status has the whole story.
                let code = error.attempts().last().and_then(|attempt| attempt.code());
                let kind = code.map_or("_OTHER".to_owned(), |code| code.0.to_string());
                span.set_attribute(KeyValue::new("error.type", kind));
                span.set_status(Status::error(error.to_string()));
                error.ids().get(index).copied()
            }
        };
        span.set_attributes(id.map(|id| KeyValue::new("messaging.message.id", id.to_string())));
        span.set_attributes(report.queue.as_ref().map(|queue| {
            let partition = format!("{}/{}", queue.broker(), queue.id());
            KeyValue::new("messaging.destination.partition.id", partition)
        }));
        span.end();
    }
}

/// Stands in for an exporter that talks to a collector.
#[derive(Debug)]
struct Collect(mpsc::Sender<SpanData>);

impl SpanExporter for Collect {
    fn export(&self, spans: Vec<SpanData>) -> impl Future<Output = OTelSdkResult> + Send {
        spans.into_iter().for_each(|span| drop(self.0.send(span)));
        ready(Ok(()))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let cluster = Cluster::builder().topic("orders", 1).auto_create_topics(false).start();
    let (exporter, exported) = mpsc::channel();
    let provider = SdkTracerProvider::builder().with_simple_exporter(Collect(exporter)).build();
    let config = Config::new(GROUP, cluster.name_servers());
    let producer =
        Producer::connect(config.stateful_interceptor(Spans(provider.tracer("rmq")))).await?;

    let context = Context::current_with_span(provider.tracer(GROUP).start("place order"));
    let order = Message::new("orders", "order-1").tag("created");
    let receipt = producer.send(order).with_context(context.clone()).await?;
    producer.send(Message::new("odrers", "order-2")).await.expect_err("there is no such topic");
    producer.close().await?;

    let spans: Vec<_> = exported.try_iter().collect();
    let [sent, failed] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!((&*sent.name, &sent.status), ("send orders", &Status::Unset));
    assert_eq!(sent.parent_span_id, context.span().span_context().span_id());
    assert!(
        sent.attributes.contains(&KeyValue::new("messaging.message.id", receipt.id().to_string()))
    );
    assert!(
        matches!(&failed.status, Status::Error { description } if description.contains("odrers"))
    );
    for span in &spans {
        println!("{}: {:?}", span.name, span.status);
        span.attributes.iter().for_each(|it| println!("  {} = {}", it.key, it.value));
    }
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
