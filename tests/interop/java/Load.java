import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;

/** Synchronous sends at a steady rate, by a producer with default settings. */
final class Load {
    private record Plan(String topic, int perSecond, int threads, int padding, int timeoutMillis) {}
    private record Handle(long load) {}
    private record Send(long sequence, String id, long dueMicros, long startMicros, long endMicros, String error) {}

    private static final AtomicLong HANDLES = new AtomicLong();
    private static final Map<Long, Load> RUNNING = new ConcurrentHashMap<>();

    private final DefaultMQProducer producer = Peer.startProducer("peer-load");
    private final long origin = System.nanoTime();
    private final AtomicLong next = new AtomicLong();
    private final List<Thread> threads = new ArrayList<>();
    private final ConcurrentLinkedQueue<Send> sends = new ConcurrentLinkedQueue<>();
    private volatile boolean stopped;

    static void register() {
        Peer.query("start_load", Plan.class, plan -> {
            long handle = HANDLES.incrementAndGet();
            RUNNING.put(handle, new Load(plan));
            return handle;
        });
        Peer.query("stop_load", Handle.class, handle -> RUNNING.remove(handle.load).stop());
    }

    private Load(Plan plan) throws Exception {
        if (plan.timeoutMillis > 0) {
            producer.setSendMsgTimeout(plan.timeoutMillis);
        }
        for (int i = 0; i < plan.threads; i++) {
            threads.add(new Thread(() -> {
                while (!stopped) {
                    sends.add(send(plan, next.getAndIncrement()));
                }
            }));
        }
        threads.forEach(Thread::start);
    }

    private long micros() {
        return (System.nanoTime() - origin) / 1000;
    }

    private Send send(Plan plan, long sequence) {
        var message = new Message(plan.topic, ("0".repeat(plan.padding) + sequence).getBytes(StandardCharsets.UTF_8));
        MessageClientIDSetter.setUniqID(message);
        long due = sequence * 1_000_000 / plan.perSecond;
        long start = due;
        String error;
        try {
            TimeUnit.MICROSECONDS.sleep(due - micros());
            start = micros();
            var status = producer.send(message).getSendStatus();
            error = status == SendStatus.SEND_OK ? null : status.name();
        } catch (Exception e) {
            error = Peer.describe(e);
        }
        return new Send(sequence, MessageClientIDSetter.getUniqID(message), due, start, micros(), error);
    }

    private List<Send> stop() throws Exception {
        stopped = true;
        for (Thread thread : threads) {
            thread.join();
        }
        producer.shutdown();
        return sends.stream().sorted(Comparator.comparingLong(Send::sequence)).toList();
    }
}
