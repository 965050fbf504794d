import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;

/** Messages that take turns, as src/contract/script.rs has them. */
final class Script {
    enum Kind { PLAIN, ORDERED, DELAYED, TRANSACTION }

    record Step(String topic, Kind kind, long dueNanos, byte[] body) {}

    private final List<Step> steps = new ArrayList<>();

    Script(Path path) throws IOException {
        byte[] file = Files.readAllBytes(path);
        for (int at = 0; at < file.length; ) {
            int end = at;
            while (file[end] != '\n') {
                end++;
            }
            String[] words = new String(file, at, end - at, StandardCharsets.UTF_8).split(" ");
            at = end + 1 + Integer.parseInt(words[3]);
            steps.add(new Step(words[0].intern(), Kind.valueOf(words[1].toUpperCase(Locale.ROOT)),
                Long.parseLong(words[2]), Arrays.copyOfRange(file, end + 1, at)));
        }
    }

    Step step(long index) {
        return steps.get((int) (index % steps.size()));
    }

    long dueNanos(long index) {
        return steps.getLast().dueNanos() * (index / steps.size()) + step(index).dueNanos();
    }
}
