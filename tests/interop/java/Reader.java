import java.io.BufferedOutputStream;
import java.io.DataOutputStream;
import java.io.FileOutputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.trace.TraceContext;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Reads topics back with Apache's pull consumer. */
@SuppressWarnings("deprecation")
final class Reader {
    private static final int PULL_SIZE = 4096;

    record Queue(String broker, int id) {
        Queue(MessageQueue queue) {
            this(queue.getBrokerName(), queue.getQueueId());
        }
    }

    private record Source(String namespace, String topic, String file) {}
    private record End(Queue queue, long offset) {}
    private record Stored(String topic, String body, String tag, List<String> keys,
        Map<String, String> properties, int flag, int sysFlag, String id, String offsetId, Queue queue,
        long queueOffset, int reconsumeTimes, long bornTimestamp, long storeTimestamp, int storeSize) {}
    private record Trace(String kind, long timestamp, String region, String group, String topic, String id,
        String tag, String keys, String brokerAddress, int bodyLength, int costMillis, String messageType,
        String offsetId, boolean success, Object transactionId, Object transactionState, Object fromCheck) {}

    private interface Visitor {
        void visit(MessageQueue queue, MessageExt message) throws Exception;
    }

    private static final Map<String, DefaultMQPullConsumer> CONSUMERS = new HashMap<>();
    private static final Map<String, AtomicLong> DISPATCH_WAITS = new ConcurrentHashMap<>();

    static void register() {
        Peer.query("max_offsets", Source.class, source -> maxOffsets(source, true));
        Peer.query("count", Source.class, source -> maxOffsets(source, false).stream().mapToLong(End::offset).sum());
        Peer.query("read", Source.class, Reader::read);
        Peer.action("read_compact", Source.class, Reader::readCompact);
        Peer.query("read_traces", Source.class, Reader::readTraces);
    }

    private static synchronized DefaultMQPullConsumer consumer(String namespace) throws Exception {
        if (!CONSUMERS.containsKey(namespace)) {
            var consumer = Peer.isolate(new DefaultMQPullConsumer(namespace, "peer-reader", Peer.signer()));
            consumer.start();
            CONSUMERS.put(namespace, consumer);
        }
        return CONSUMERS.get(namespace);
    }

    /** The readable queues, by a fresh route; if complete, once they show everything that is stored. */
    private static TreeSet<MessageQueue> queues(Source source, boolean complete) throws Exception {
        var consumer = consumer(source.namespace);
        var client = consumer.getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory();
        String topic = consumer.withNamespace(source.topic);
        for (var broker : client.getMQClientAPIImpl().getTopicRouteInfoFromNameServer(topic, 10_000).getBrokerDatas()) {
            if (complete) {
                awaitDispatchTogether(broker.selectBrokerAddr());
            }
        }
        client.updateTopicRouteInfoFromNameServer(topic);
        return new TreeSet<>(consumer.fetchSubscribeMessageQueues(source.topic));
    }

    /** A 5.x broker walks its whole timer wheel for each report, so readers share a wait that began after their call. */
    private static void awaitDispatchTogether(String address) throws Exception {
        long called = System.nanoTime();
        var lastBegan = DISPATCH_WAITS.computeIfAbsent(address, _ -> new AtomicLong(called - 1));
        synchronized (lastBegan) {
            if (lastBegan.get() - called < 0) {
                long began = System.nanoTime();
                awaitDispatch(address);
                lastBegan.set(began);
            }
        }
    }

    /** A broker acknowledges a message before it adds it to its queue. */
    private static void awaitDispatch(String address) throws Exception {
        long target = -1;
        while (true) {
            var stats = runtimeStats(address);
            long stored = Long.parseLong(stats.get("commitLogMaxOffset"));
            long behind = Long.parseLong(stats.get("dispatchBehindBytes"));
            target = target < 0 ? stored : target;
            if (stored - behind >= target) {
                return;
            }
            Thread.sleep(5);
        }
    }

    /** 4.x fails to report until it has taken its first sample, a second after it starts. */
    private static Map<String, String> runtimeStats(String address) throws Exception {
        for (int attempt = 1; ; attempt++) {
            try {
                return Admin.client().fetchBrokerRuntimeStats(address).getTable();
            } catch (MQBrokerException e) {
                if (attempt == 100) {
                    throw e;
                }
                Thread.sleep(100);
            }
        }
    }

    private static List<End> maxOffsets(Source source, boolean complete) throws Exception {
        List<End> ends = new ArrayList<>();
        for (var queue : queues(source, complete)) {
            ends.add(new End(new Queue(queue), maxOffset(consumer(source.namespace), queue)));
        }
        return ends;
    }

    /** One at a time, since it connects: in 4.5.2 a thread that connects closes what another has just opened. */
    private static long maxOffset(DefaultMQPullConsumer consumer, MessageQueue queue) throws Exception {
        synchronized (consumer) {
            return consumer.maxOffset(copy(queue));
        }
    }

    private static void scan(Source source, Visitor visitor) throws Exception {
        var consumer = consumer(source.namespace);
        for (var queue : queues(source, true)) {
            long end = maxOffset(consumer, queue);
            for (long offset = 0; offset < end; ) {
                var pulled = consumer.pull(copy(queue), "*", offset, PULL_SIZE);
                if (pulled.getNextBeginOffset() <= offset) {
                    throw new IllegalStateException(queue + " is stuck at offset " + offset + ": " + pulled);
                }
                for (var message : Objects.requireNonNullElse(pulled.getMsgFoundList(), List.<MessageExt>of())) {
                    visitor.visit(queue, message);
                }
                offset = pulled.getNextBeginOffset();
            }
        }
    }

    /** The consumer writes its namespace into the queue that it is given. */
    private static MessageQueue copy(MessageQueue queue) {
        return new MessageQueue(queue.getTopic(), queue.getBrokerName(), queue.getQueueId());
    }

    /** Not getMsgId, which hides a missing id behind the offset id. */
    private static String id(MessageExt message) {
        return Objects.requireNonNullElse(MessageClientIDSetter.getUniqID(message), "");
    }

    private static List<Stored> read(Source source) throws Exception {
        List<Stored> all = new ArrayList<>();
        scan(source, (queue, m) -> all.add(new Stored(m.getTopic(), HexFormat.of().formatHex(m.getBody()),
            m.getTags(), m.getKeys() == null ? List.of() : List.of(m.getKeys().split(" ")), m.getProperties(),
            m.getFlag(), m.getSysFlag(), id(m), ((MessageClientExt) m).getOffsetMsgId(), new Queue(queue),
            m.getQueueOffset(), m.getReconsumeTimes(), m.getBornTimestamp(), m.getStoreTimestamp(),
            m.getStoreSize())));
        return all;
    }

    private static void readCompact(Source source) throws Exception {
        try (var out = new DataOutputStream(new BufferedOutputStream(new FileOutputStream(source.file), 1 << 16))) {
            scan(source, (queue, message) -> {
                writeSized(out, id(message).getBytes(StandardCharsets.UTF_8));
                writeSized(out, queue.getBrokerName().getBytes(StandardCharsets.UTF_8));
                out.writeInt(queue.getQueueId());
                out.writeLong(message.getQueueOffset());
                writeSized(out, message.getBody());
            });
        }
    }

    private static void writeSized(DataOutputStream out, byte[] bytes) throws Exception {
        out.writeInt(bytes.length);
        out.write(bytes);
    }

    private static List<Trace> readTraces(Source source) throws Exception {
        List<Trace> all = new ArrayList<>();
        scan(source, (queue, message) -> {
            String text = new String(message.getBody(), StandardCharsets.UTF_8);
            for (var context : TraceDataEncoder.decoderFromTraceDataString(text)) {
                all.add(trace(context));
            }
        });
        return all;
    }

    private static Trace trace(TraceContext context) throws Exception {
        var bean = context.getTraceBeans().getFirst();
        String kind = context.getTraceType().name();
        // 4.5.2 has neither this kind nor its getters.
        Peer.Query<String> ending = getter ->
            kind.equals("EndTransaction") ? bean.getClass().getMethod(getter).invoke(bean) : null;
        return new Trace(kind, context.getTimeStamp(), context.getRegionId(), context.getGroupName(),
            bean.getTopic(), bean.getMsgId(), bean.getTags(), bean.getKeys(), bean.getStoreHost(),
            bean.getBodyLength(), context.getCostTime(), Objects.toString(bean.getMsgType(), null),
            bean.getOffsetMsgId(), context.isSuccess(), ending.run("getTransactionId"),
            ending.run("getTransactionState"), ending.run("isFromTransactionCheck"));
    }
}
