import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.stream.LongStream;

/** Hands out sends until the window ends, and counts how they end, as src/contract/meter.rs does. */
final class Meter {
    record Ticket(long index, boolean sampled, long started) {}

    private static final long JIT_WATCH_NANOS = 300_000_000L;
    private static final long QUIET_JIT_MILLIS = 15;

    private final long origin = System.nanoTime();
    private final long sampleEvery;
    private final AtomicLong issued = new AtomicLong();
    private final AtomicLong acknowledged = new AtomicLong();
    private final AtomicLong failed = new AtomicLong();
    // Replaced after the warm-up: a branch first taken then would make the JIT discard its code.
    private LongStream.Builder latencies = LongStream.builder();
    private volatile boolean ended;
    private long measured;
    private long wallNanos;
    private long cpuNanos;

    Meter(Map<String, String> options) {
        sampleEvery = Long.parseLong(options.get("sample-every"));
        long least = nanos(options.get("warm-up"));
        long most = nanos(options.get("max-warm-up"));
        long duration = nanos(options.get("duration"));
        new Thread(() -> watch(least, most, duration)).start();
    }

    private static long nanos(String seconds) {
        return (long) (Double.parseDouble(seconds) * 1e9);
    }

    private void watch(long leastWarmUp, long mostWarmUp, long duration) {
        warmUp(leastWarmUp, mostWarmUp);
        synchronized (this) {
            latencies = LongStream.builder();
        }
        long cpu = processCpuNanos();
        long wall = System.nanoTime();
        long before = acknowledged.get();
        sleepUntil(wall + duration);
        measured = acknowledged.get() - before;
        wallNanos = System.nanoTime() - wall;
        cpuNanos = processCpuNanos() - cpu;
        ended = true;
    }

    /** Goes on past its least length until the JIT is quiet: compiling is not sending. */
    private void warmUp(long least, long most) {
        sleepUntil(origin + least - JIT_WATCH_NANOS);
        do {
            long before = jitMillis();
            sleepUntil(System.nanoTime() + JIT_WATCH_NANOS);
            if (jitMillis() - before <= QUIET_JIT_MILLIS) {
                return;
            }
        } while (System.nanoTime() - origin < most);
        System.err.println("warning: the JIT is still busy, so Java is not at its best");
    }

    /** The next send, or null after the window. */
    Ticket next() {
        if (ended) {
            return null;
        }
        long index = issued.getAndIncrement();
        boolean sampled = index % sampleEvery == 0;
        return new Ticket(index, sampled, sampled ? System.nanoTime() : 0);
    }

    /** Hands over each send when it is due, timed from then, until the window ends. */
    void pace(Script script, Consumer<Ticket> handOver) {
        for (Ticket ticket; (ticket = next()) != null; ) {
            long due = origin + script.dueNanos(ticket.index());
            sleepUntil(due);
            handOver.accept(new Ticket(ticket.index(), ticket.sampled(), due));
        }
    }

    void acknowledge(Ticket ticket, int messages) {
        acknowledged.addAndGet(messages);
        if (ticket.sampled()) {
            long nanos = System.nanoTime() - ticket.started();
            synchronized (this) {
                latencies.add(nanos);
            }
        }
    }

    void fail(int messages, Object cause) {
        if (failed.getAndAdd(messages) == 0) {
            System.err.println("first failure: " + cause);
        }
    }

    void report() throws IOException {
        long peak = peakRssBytes();
        long[] sorted = latencies.build().sorted().toArray();
        System.out.printf(Locale.ROOT,
            "{\"acknowledged\":%d,\"failed\":%d,\"measured\":%d,\"seconds\":%f,\"cpu_seconds\":%f,"
                + "\"p50_us\":%s,\"p99_us\":%s,\"p999_us\":%s,\"peak_rss_bytes\":%d}%n",
            acknowledged.get(), failed.get(), measured, wallNanos / 1e9, cpuNanos / 1e9,
            micros(sorted, 0.5), micros(sorted, 0.99), micros(sorted, 0.999), peak);
    }

    private static Double micros(long[] sorted, double quantile) {
        return sorted.length == 0 ? null : sorted[(int) Math.ceil(sorted.length * quantile) - 1] / 1e3;
    }

    private static void sleepUntil(long time) {
        for (long left; (left = time - System.nanoTime()) > 0; ) {
            LockSupport.parkNanos(left);
        }
    }

    private static long jitMillis() {
        return ManagementFactory.getCompilationMXBean().getTotalCompilationTime();
    }

    private static long processCpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    private static long peakRssBytes() throws IOException {
        return Files.readAllLines(Path.of("/proc/self/status")).stream()
            .filter(line -> line.startsWith("VmHWM:"))
            .mapToLong(line -> Long.parseLong(line.replaceAll("\\D", "")) * 1024)
            .findFirst()
            .orElseThrow();
    }
}
