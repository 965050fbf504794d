import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Topics, routes and settings. */
final class Admin {
    private static final int TOPIC_NOT_EXIST = 17;
    private static final int UNREGISTER_BROKER = 104;

    record Topic(String address, String name, int queues, int perm, Map<String, String> attributes) {
        TopicConfig config() {
            return new TopicConfig(name, queues, queues, perm);
        }
    }

    private record Lookup(String nameServer, String topic) {}
    private record Route(String broker, Map<Long, String> addresses, int queues, int perm, int sysFlag) {}
    private record Group(String group, String topic) {}
    private record Setting(String address, String key, String value) {}
    private record OrderConf(String nameServer, String topic, String conf) {}
    private record Unregister(String nameServer, Map<String, String> fields) {}

    private static final Map<String, DefaultMQAdminExt> CLIENTS = new HashMap<>();

    static void register() {
        Peer.action("create_topic", Topic.class,
            topic -> client().createAndUpdateTopicConfig(topic.address, topic.config()));
        Peer.query("route", Lookup.class, Admin::route);
        Peer.query("producers", Group.class, Admin::producers);
        Peer.query("get_setting", Setting.class,
            setting -> client().getBrokerConfig(setting.address).getProperty(setting.key));
        Peer.action("set_setting", Setting.class, setting -> {
            Properties change = new Properties();
            change.setProperty(setting.key, setting.value);
            client().updateBrokerConfig(setting.address, change);
        });
        Peer.action("order_conf", OrderConf.class,
            order -> client(order.nameServer).createOrUpdateOrderConf(order.topic, order.conf, true));
        Peer.action("unregister", Unregister.class, Admin::unregister);
    }

    static DefaultMQAdminExt client() throws Exception {
        return client(System.getProperty("rocketmq.namesrv.addr"));
    }

    private static synchronized DefaultMQAdminExt client(String nameServers) throws Exception {
        if (!CLIENTS.containsKey(nameServers)) {
            var client = Peer.isolate(new DefaultMQAdminExt(Peer.signer(), 20_000));
            client.setNamesrvAddr(nameServers);
            client.start();
            CLIENTS.put(nameServers, client);
        }
        return CLIENTS.get(nameServers);
    }

    private static List<Route> route(Lookup lookup) throws Exception {
        List<Route> routes = new ArrayList<>();
        try {
            var route = client(lookup.nameServer).examineTopicRouteInfo(lookup.topic);
            for (var broker : route.getBrokerDatas()) {
                for (var queues : route.getQueueDatas()) {
                    if (queues.getBrokerName().equals(broker.getBrokerName())) {
                        routes.add(new Route(broker.getBrokerName(), broker.getBrokerAddrs(),
                            queues.getWriteQueueNums(), queues.getPerm(), sysFlag(queues)));
                    }
                }
            }
        } catch (MQClientException e) {
            if (e.getResponseCode() != TOPIC_NOT_EXIST) {
                throw e;
            }
        }
        return routes;
    }

    /** 4.5.2 spells the getter differently. */
    private static int sysFlag(Object queues) throws Exception {
        for (var method : queues.getClass().getMethods()) {
            if (method.getName().matches("getTopicSy[sn]Flag")) {
                return (int) method.invoke(queues);
            }
        }
        throw new NoSuchMethodException("getTopicSysFlag");
    }

    private static List<String> producers(Group args) throws Exception {
        try {
            var connections = client().examineProducerConnectionInfo(args.group, args.topic).getConnectionSet();
            return connections.stream().map(connection -> connection.getClientId()).toList();
        } catch (MQBrokerException e) {
            if (!e.getErrorMessage().contains("not exist")) {
                throw e;
            }
            return List.of();
        }
    }

    /** The admin client has no call for this request. */
    private static void unregister(Unregister args) throws Exception {
        var config = new NettyClientConfig();
        config.setUseTLS(Boolean.getBoolean("tls.enable"));
        var remoting = new NettyRemotingClient(config);
        remoting.start();
        try {
            var request = RemotingCommand.createRequestCommand(UNREGISTER_BROKER, null);
            args.fields.forEach(request::addExtField);
            var reply = remoting.invokeSync(args.nameServer, request, 20_000);
            if (reply.getCode() != 0) {
                throw new IllegalStateException(reply.toString());
            }
        } finally {
            remoting.shutdown();
        }
    }
}
