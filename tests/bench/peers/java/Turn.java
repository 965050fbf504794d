import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;

/** One workload, from its warm-up to its report. */
final class Turn {
    private static final MessageQueueSelector BY_KEY = new SelectMessageQueueByHash();
    private static final int DELAY_LEVEL = 18;
    private static final Meter.Ticket END = new Meter.Ticket(-1, false, 0);

    private final TransactionMQProducer producer;
    private final String mode;
    private final int callers;
    private final int window;
    private final int batch;
    private final long orderingKeys;
    private final Script script;
    private final Meter meter;

    Turn(TransactionMQProducer producer, Map<String, String> options) throws IOException {
        this.producer = producer;
        mode = options.get("mode");
        callers = Integer.parseInt(options.get("callers"));
        window = Integer.parseInt(options.get("window"));
        batch = Integer.parseInt(options.get("batch"));
        orderingKeys = Long.parseLong(options.get("ordering-keys"));
        script = new Script(Path.of(options.get("script")));
        meter = new Meter(options);
    }

    void run() throws Exception {
        switch (mode) {
            case "wait" -> join(startCallers(meter::next));
            case "paced" -> pace();
            case "in-flight", "batches" -> pipeline();
            default -> throw new IllegalArgumentException("this peer has no mode " + mode);
        }
        meter.report();
    }

    private List<Thread> startCallers(Supplier<Meter.Ticket> tickets) {
        List<Thread> threads = Stream.generate(() -> new Thread(() -> call(tickets))).limit(callers).toList();
        threads.forEach(Thread::start);
        return threads;
    }

    private static void join(List<Thread> threads) throws InterruptedException {
        for (Thread thread : threads) {
            thread.join();
        }
    }

    private void pace() throws InterruptedException {
        BlockingQueue<Meter.Ticket> arrivals = new LinkedBlockingQueue<>();
        List<Thread> threads = startCallers(() -> {
            try {
                Meter.Ticket ticket = arrivals.take();
                return ticket == END ? null : ticket;
            } catch (InterruptedException error) {
                throw new IllegalStateException(error);
            }
        });
        meter.pace(script, arrivals::add);
        threads.forEach(thread -> arrivals.add(END));
        join(threads);
    }

    private void call(Supplier<Meter.Ticket> tickets) {
        for (Meter.Ticket ticket; (ticket = tickets.get()) != null; ) {
            Message message = message(ticket.index());
            try {
                settle(ticket, switch (script.step(ticket.index()).kind()) {
                    case PLAIN, DELAYED -> producer.send(message);
                    case ORDERED -> producer.send(message, BY_KEY, key(ticket.index() % orderingKeys));
                    case TRANSACTION -> producer.sendMessageInTransaction(message, null);
                });
            } catch (Exception error) {
                meter.fail(1, error);
            }
        }
    }

    private void pipeline() throws InterruptedException {
        int slots = window / batch;
        boolean isBatched = mode.equals("batches");
        Semaphore room = new Semaphore(slots - 1);
        for (Meter.Ticket ticket; (ticket = meter.next()) != null; room.acquire()) {
            SendCallback done = callback(ticket, room);
            try {
                if (isBatched) {
                    List<Message> messages = new ArrayList<>(batch);
                    for (int entry = 0; entry < batch; entry++) {
                        messages.add(message(ticket.index() * batch + entry));
                    }
                    producer.send(messages, done);
                } else {
                    producer.send(message(ticket.index()), done);
                }
            } catch (Exception error) {
                done.onException(error);
            }
        }
        room.acquire(slots - 1);
    }

    private SendCallback callback(Meter.Ticket ticket, Semaphore room) {
        return new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                settle(ticket, result);
                room.release();
            }

            @Override
            public void onException(Throwable error) {
                meter.fail(batch, error);
                room.release();
            }
        };
    }

    private void settle(Meter.Ticket ticket, SendResult result) {
        if (result.getSendStatus() == SendStatus.SEND_OK) {
            meter.acknowledge(ticket, batch);
        } else {
            meter.fail(batch, result.getSendStatus());
        }
    }

    private Message message(long index) {
        Script.Step step = script.step(index);
        Message message = new Message(step.topic(), "created", key(index), step.body());
        if (step.kind() == Script.Kind.DELAYED) {
            message.setDelayTimeLevel(DELAY_LEVEL);
        }
        return message;
    }

    private static String key(long index) {
        return Long.toString(1_000_000_000L + index);
    }
}
