import io.openmessaging.storage.dledger.client.DLedgerClient;
import io.openmessaging.storage.dledger.protocol.DLedgerResponseCode;
import java.io.FileReader;
import java.util.List;
import java.util.Properties;
import org.apache.rocketmq.remoting.protocol.body.BrokerReplicasInfo.ReplicasInfo;

/** Planned switches of master. Each only asks for one, and may be repeated. */
final class Replicas {
    private record Transfer(String group, String peers, String from, String to, String termFile) {}
    private record Election(String controller, String cluster, String broker, String address) {}
    private record Group(String controller, String broker) {}

    private static DLedgerClient dledger;

    static void register() {
        Peer.action("transfer_leadership", Transfer.class, Replicas::transfer);
        Peer.action("elect_master", Election.class, Replicas::elect);
        Peer.query("count_in_sync", Group.class,
            group -> replicas(group.controller, group.broker).getInSyncReplicas().size());
    }

    private static synchronized void transfer(Transfer transfer) throws Exception {
        if (dledger == null) {
            dledger = new DLedgerClient(transfer.group, transfer.peers);
            dledger.startup();
        }
        // The request must name the leader's term, which no request tells.
        var state = new Properties();
        try (var file = new FileReader(transfer.termFile)) {
            state.load(file);
        }
        long term = Long.parseLong(state.getProperty("currTerm"));
        var response = dledger.leadershipTransfer(transfer.from, transfer.to, term);
        if (response.getCode() != DLedgerResponseCode.SUCCESS.getCode()) {
            // The broker logs a stack trace for each refusal.
            Thread.sleep(200);
        }
    }

    private static void elect(Election election) throws Exception {
        var replicas = replicas(election.controller, election.broker);
        if (election.address.equals(replicas.getMasterAddress())) {
            return;
        }
        for (var replica : replicas.getInSyncReplicas()) {
            if (replica.getBrokerAddress().equals(election.address)) {
                Admin.client().electMaster(election.controller, election.cluster, election.broker,
                    replica.getBrokerId());
            }
        }
    }

    private static ReplicasInfo replicas(String controller, String broker) throws Exception {
        return Admin.client().getInSyncStateData(controller, List.of(broker)).getReplicasInfoTable().get(broker);
    }
}
