import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Apache's Java client as a contender; src/contract describes the options and the result.
 * It stays warm between turns: each line of input holds the options of one, separated by tabs.
 */
public final class Peer implements TransactionListener {
    private TransactionMQProducer producer;

    public static void main(String[] arguments) {
        // The client's threads would keep the process alive.
        try {
            new Peer().serve(new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)));
            Runtime.getRuntime().halt(0);
        } catch (Exception error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private void serve(BufferedReader input) throws Exception {
        for (String line; (line = input.readLine()) != null; ) {
            Map<String, String> options = new HashMap<>();
            for (String option : line.split("\t")) {
                String[] pair = option.substring("--".length()).split("=", 2);
                options.put(pair[0], pair[1]);
            }
            connect(options.getOrDefault("name-server", ""));
            new Turn(producer, options).run();
        }
    }

    private void connect(String nameServer) throws MQClientException {
        if (nameServer.isEmpty()) {
            throw new IllegalArgumentException("--name-server is required");
        }
        if (producer != null) {
            if (nameServer.equals(producer.getNamesrvAddr())) {
                return;
            }
            producer.shutdown();
        }
        producer = new TransactionMQProducer("bench");
        producer.setNamesrvAddr(nameServer);
        producer.setTransactionListener(this);
        producer.start();
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return LocalTransactionState.COMMIT_MESSAGE;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return LocalTransactionState.COMMIT_MESSAGE;
    }
}
