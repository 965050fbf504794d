import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.java.message.MessageViewImpl;

/** Apache's gRPC consumer and producer, which reach the brokers through the proxy. */
final class Grpc {
    private record Receive(String proxy, String topic, int count, long patienceMillis) {}
    private record Send(String proxy, String topic, List<String> groups, int each, int bodySize) {}
    private record Received(String id, String body, String tag, Collection<String> keys, String group,
        String liteTopic, Integer priority, Map<String, String> properties) {}

    private static final ClientServiceProvider CLIENTS = ClientServiceProvider.loadService();
    private static final Duration PATIENCE = Duration.ofSeconds(60);
    /** Each poll asks one broker, and waits there if it has nothing. */
    private static final int POLLS = 4;

    static void register() {
        Peer.query("grpc_receive", Receive.class, Grpc::receive);
        Peer.query("grpc_send", Send.class, Grpc::send);
    }

    private static ClientConfiguration config(String proxy) {
        return ClientConfiguration.newBuilder().setEndpoints(proxy).enableSsl(false).setRequestTimeout(PATIENCE).build();
    }

    private static Collection<Received> receive(Receive args) throws Exception {
        var consumer = CLIENTS.newSimpleConsumerBuilder()
            .setClientConfiguration(config(args.proxy))
            .setConsumerGroup("grpc-" + args.topic)
            .setAwaitDuration(Duration.ofSeconds(5))
            .setSubscriptionExpressions(Map.of(args.topic, FilterExpression.SUB_ALL))
            .build();
        var received = new ConcurrentLinkedQueue<Received>();
        var done = new CompletableFuture<Void>();
        try (consumer) {
            for (int i = 0; i < POLLS; i++) {
                poll(consumer, args.count, received, done);
            }
            done.get(args.patienceMillis, TimeUnit.MILLISECONDS);
        }
        return received;
    }

    private static void poll(SimpleConsumer consumer, int count, Collection<Received> received, CompletableFuture<Void> done) {
        consumer.receiveAsync(32, Duration.ofMinutes(10)).thenAcceptAsync(messages -> {
            for (MessageView message : messages) {
                var copy = describe((MessageViewImpl) message);
                received.add(copy);
            }
            if (received.size() >= count) {
                done.complete(null);
            } else if (!done.isDone()) {
                poll(consumer, count, received, done);
            }
        }).exceptionally(error -> {
            done.completeExceptionally(error);
            return null;
        });
    }

    private static Received describe(MessageViewImpl message) {
        if (message.isCorrupted()) {
            throw new IllegalStateException("cannot read the body of " + message.getMessageId());
        }
        ByteBuffer buffer = message.getBody();
        byte[] body = new byte[buffer.remaining()];
        buffer.get(body);
        return new Received(message.getMessageId().toString(), HexFormat.of().formatHex(body),
            message.getTag().orElse(null), message.getKeys(), message.getMessageGroup().orElse(null),
            message.getLiteTopic().orElse(null), message.getPriority().orElse(null), message.getProperties());
    }

    /** Keeps one message of each group in flight, which is all that order allows. Gives the seconds taken. */
    private static double send(Send args) throws Exception {
        var builder = CLIENTS.newProducerBuilder().setClientConfiguration(config(args.proxy)).setTopics(args.topic);
        try (Producer producer = builder.build()) {
            long start = System.nanoTime();
            var chains = new ArrayList<CompletableFuture<?>>();
            for (String group : args.groups) {
                var message = CLIENTS.newMessageBuilder()
                    .setTopic(args.topic).setMessageGroup(group).setBody(new byte[args.bodySize]).build();
                CompletableFuture<?> chain = producer.sendAsync(message);
                for (int i = 1; i < args.each; i++) {
                    chain = chain.thenCompose(receipt -> producer.sendAsync(message));
                }
                chains.add(chain);
            }
            chains.forEach(CompletableFuture::join);
            return (System.nanoTime() - start) / 1e9;
        }
    }
}
