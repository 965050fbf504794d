//! Every failure that Apache's 4.5.2, 4.9.7 and 5.x servers answer with, in their own words.

use std::assert_matches;
use std::io;
use std::sync::Arc;

use rmq_proto::DecodeError;

use super::Cause::*;
use super::Operation::*;
use super::*;
use crate::Stored::{Maybe, No, Yes};

const ALL: &[Operation] = &[Send, Batch, End, Recall, Lookup];
const WRITES: &[Operation] = &[Send, Batch, End, Recall];
const SENDS: &[Operation] = &[Send, Batch];

/// `{}` stands for a name or a text that the user chose.
#[rustfmt::skip]
const ANSWERS: &[(&[Operation], i32, &str, Cause, Stored)] = &[
    // NettyRemotingAbstract and BrokerFastFailure
    (ALL, 3, " request type 370 not supported", Refused, No),
    (ALL, 1500, "please go away", GoAway, No),
    (SENDS, 2, "[REJECTREQUEST]system busy, start flow control for a while", NotMaster, No),
    (ALL, 2, "[OVERLOAD]system busy, start flow control for a while", Busy, No),
    (ALL, 2, "[TIMEOUT_CLEAN_QUEUE]broker busy, start flow control for a while, period in queue: 205ms, size of queue: 3", Busy, No),
    (WRITES, 2, "[PCBUSY_CLEAN_QUEUE]broker busy, start flow control for a while, period in queue: 5ms, size of queue: 3", Busy, No),
    (WRITES, 1, "java.lang.NullPointerException, org.apache.rocketmq.broker.processor.EndTransactionProcessor.checkPrepareMessage(EndTransactionProcessor.java:172)", Faulty, Maybe),
    (WRITES, 1, "java.lang.NumberFormatException: For input string: \"{}\", java.base/java.lang.Long.parseLong(Long.java:711)", Faulty, Maybe),
    (WRITES, 1, "", Faulty, Maybe),

    // ACL 1.0
    (ALL, 1, "org.apache.rocketmq.acl.common.AclException: Check signature failed for accessKey={}", Denied, No),
    (ALL, 1, "org.apache.rocketmq.acl.common.AclException: No default permission for {}", Denied, No),
    (ALL, 16, "No acl config for {}", Denied, No),
    // ACL 2.0: brokers say 16, and the proxy 1
    (ALL, 16, "check signature failed.", Denied, No),
    (ALL, 16, "username cannot be null.", Denied, No),
    (ALL, 16, "User:{} is not found.", Denied, No),
    (ALL, 16, "User:{} has no permission to access Topic:{} from 127.0.0.1, no matched policies.", Denied, No),
    (ALL, 1, "check signature failed.", Denied, No),
    (ALL, 1, "username cannot be null.", Denied, No),
    (ALL, 1, "User:{} is not found.", Denied, No),
    (ALL, 1, "User:{} is disabled.", Denied, No),
    (ALL, 1, "User:{} has no permission to access Topic:{} from 127.0.0.1, the decision is deny.", Denied, No),
    (ALL, 1, "Authentication failed. Please verify the credentials and try again.", Denied, No),
    (ALL, 1, "Authorization failed. Please verify your access rights and try again.", Denied, No),

    // SendMessageProcessor, before the store
    (SENDS, 1, "broker unable to service, until 2025-09-01 10:00:00,000", Faulty, No),
    (SENDS, 16, "the broker[10.0.0.1] sending message is forbidden", Misrouted, No),
    (&[Send], 16, "the broker[10.0.0.1] sending transaction message is forbidden", Misrouted, No),
    (SENDS, 1, "the topic[{}] is conflict with system reserved words.", Refused, No),
    (SENDS, 16, "Sending message to topic[{}] is forbidden.", Refused, No),
    (SENDS, 1, "The specified topic is longer than topic max length.", Refused, No),
    (SENDS, 29, "The specified topic: {}, is longer than topic max length: 127", Refused, No),
    (SENDS, 29, "The specified topic is DLQ or Retry topic: {}, and it's longer than topic max length: 255", Refused, No),
    (SENDS, 17, "topic[{}] not exist, apply first please!", Misrouted, No),
    (SENDS, 1, "request queueId[8] is illegal, TopicConfig [topicName={}, readQueueNums=4] Producer: 10.0.0.2:5000", Misrouted, No),
    (SENDS, 29, "request queueId[8] is illegal, TopicConfig [topicName={}, readQueueNums=4] Producer: 10.0.0.2:5000", Misrouted, No),
    (SENDS, 501, "{}-3 does not exit in request process of current broker a", Misrouted, No),
    (&[Send], 26, "subscription group not exist, {}", Refused, No),
    (&[Send], 1, "topic[%DLQ%{}] not exist", Faulty, No),
    (&[Send], 13, "Required message key is missing", Illegal, No),
    (&[Batch], 13, "message topic length too long 200", Illegal, No),
    (&[Batch], 13, "batch request does not support retry group {}", Illegal, No),

    // The stores, before they append
    (SENDS, 13, "the message is illegal, maybe msg body or properties length not matched. msg body length limit 4194304B, msg properties length limit 32KB.", Illegal, No),
    (&[Batch], 1, "java.lang.RuntimeException: message size exceeded, org.apache.rocketmq.store.CommitLog$MessageExtBatchEncoder.encode(CommitLog.java:1481)", Illegal, No),
    (&[Batch], 1, "java.lang.RuntimeException: message body size exceeded, org.apache.rocketmq.store.MessageExtEncoder.encode(MessageExtEncoder.java:290)", Illegal, No),
    (&[Batch], 1, "java.lang.RuntimeException: Properties size of messageExtBatch exceeded!", Illegal, No),
    (&[Batch], 1, "java.lang.IndexOutOfBoundsException: writerIndex(4259800) + minWritableBytes(100) exceeds maxCapacity(4259840)", Illegal, No),
    (SENDS, 1, "create mapped file failed, server is busy or broken.", Faulty, No),
    (SENDS, 14, "service not available now, maybe disk full, CL:  0.95 CQ:  0.95 INDEX:  0.95, maybe your broker machine memory too small.", NotMaster, No),
    (SENDS, 14, "service not available now. It may be caused by one of the following reasons: the broker's disk is full [CL:  0.95 CQ:  0.95 INDEX:  0.95], messages are put to the slave, message store has been shut down, etc.", NotMaster, No),
    (&[Send], 13, "timer message illegal, the delay time should not be bigger than the max delay 259200000ms", Illegal, No),
    (&[Send], 1, "timer message is under flow control, max num limit is 200 or the current value is greater than 100 and less than 200, trigger random flow control", Busy, No),
    (&[Send], 1, "accurate timer message is not enabled, timerWheelEnable is false", Misrouted, No),
    (&[Send], 1, "[LMQ_CONSUME_QUEUE_NUM_EXCEEDED]broker config enableLmq and enableMultiDispatch, lmq consumeQueue num exceed maxLmqConsumeQueueNum config num, default limit 2w.", Refused, No),
    (&[Send], 2017, "[LMQ_CONSUME_QUEUE_NUM_EXCEEDED]lmq consume queue num exceeded.", Refused, No),
    (&[Send], 2, "[PC_SYNCHRONIZED]broker busy, start flow control for a while", NotMaster, No),

    // The stores, in words that DLedger also uses once it has appended
    (&[Batch], 2, "[PC_SYNCHRONIZED]broker busy, start flow control for a while", Faulty, Maybe),
    (SENDS, 1, "[PC_SYNCHRONIZED]broker busy, start flow control for a while", Faulty, Maybe),
    (&[End], 1, "OS page cache busy, please try another machine", Faulty, Maybe),
    (WRITES, 1, "in-sync replicas not enough", Faulty, Maybe),
    (WRITES, 1, "UNKNOWN_ERROR", Faulty, Maybe),
    (WRITES, 1, "UNKNOWN_ERROR DEFAULT", Faulty, Maybe),
    (WRITES, 1, "store putMessage return null", Faulty, Maybe),
    (SENDS, 10, "", NotDurable, Yes),
    (SENDS, 11, "", NotDurable, Yes),
    (SENDS, 12, "", NotDurable, Yes),

    // ReplyMessageProcessor, which goes on to store a reply that it could not push
    (&[Send], 1, "push reply message fail, channel of <{}> not found.", Faulty, Maybe),
    (&[Send], 1, "push reply message to {}fail.", Faulty, Maybe),

    // EndTransactionProcessor
    (&[End], 11, "", NotMaster, No),
    (&[End], 604, "", Refused, No),
    (&[End], 1, "Find prepared transaction message failed", Refused, No),
    (&[End], 1, "The producer group wrong", Refused, No),
    (&[End], 1, "The transaction state table offset wrong", Refused, No),
    (&[End], 1, "The commit log offset wrong", Refused, No),
    (&[End], 1, "Create mapped file failed.", Faulty, No),
    (&[End], 13, "The message is illegal, maybe msg body or properties length not matched.", Illegal, No),
    (&[End], 14, "Service not available now.", NotMaster, No),
    (&[End], 1, "put to remote broker fail", Faulty, Maybe),

    // RecallMessageProcessor
    (&[Recall], 16, "recall failed, operation is forbidden", Refused, No),
    (&[Recall], 11, "recall failed, broker service not available", NotMaster, No),
    (&[Recall], 14, "recall failed, broker service not available", NotMaster, No),
    (&[Recall], 604, "recall failed, broker service not available", Misrouted, No),
    (&[Recall], 17, "recall failed, the topic[{}] not exist", Misrouted, No),
    (&[Recall], 604, "recall handle is invalid", Refused, No),
    (&[Recall], 604, "recall failed, topic not match", Refused, No),
    (&[Recall], 604, "recall failed, timestamp invalid", Refused, No),
    (&[Recall], 1, "recall failed, execute error", Faulty, Maybe),

    // The name server
    (&[Lookup], 17, "No topic route info in name server for the topic: {}", Misrouted, No),
    (&[Lookup], 1, "name server not ready", Busy, No),
    (&[Lookup], 1, "java.lang.NullPointerException", Faulty, No),

    // The proxy's own
    (&[Send, Batch, Recall], 15, "Request doesn't have field bname", Refused, No),
    (&[Send, Recall], 13, MISMATCH, Refused, No),
    (&[Batch], 13, MISMATCH, Illegal, No),
    (ALL, 17, "CODE: 17  DESC: No topic route info in name server for the topic: {}", Misrouted, No),
    (ALL, 1, "connect to 10.0.0.1:10911 failed", NotMaster, No),
    (WRITES, 1, "send request to <10.0.0.1:10911> failed", Faulty, Maybe),
    (WRITES, 1, "wait response on the channel <10.0.0.1:10911> timeout, 3000(ms)", Faulty, Maybe),

    // No Apache server says these, so they prove nothing
    (SENDS, 204, "{}", Faulty, Maybe),
    (SENDS, 205, "{}", Faulty, Maybe),
    (SENDS, 14, "", Faulty, Maybe),
    (SENDS, 604, "{}", Unknown, Maybe),
    (&[End, Recall], 10, "", Unknown, Maybe),
    (WRITES, 9999, "{}", Unknown, Maybe),
];

const MISMATCH: &str =
    "TopicMessageType validate failed, the expected type is FIFO, but actual type is NORMAL";

#[test]
fn each_answer_has_its_verdict_whatever_it_quotes() {
    let phrases = RULES.iter().flat_map(|rule| rule.starts.iter().copied());
    let quotes: Vec<_> = phrases.chain(["orders"]).collect();
    for &(operations, code, remark, cause, stored) in ANSWERS {
        for quote in &quotes {
            let failure = Failure::response(Code(code), &remark.replace("{}", quote));
            for &operation in operations {
                let verdict = Verdict::of(operation, &failure);
                assert_eq!(verdict, Verdict { cause, stored }, "{operation:?}: {failure}");
            }
        }
    }
}

#[test]
fn each_phrase_that_is_looked_for_comes_from_a_server() {
    for rule in RULES {
        for start in rule.starts {
            let says = |(_, code, remark, ..): &(_, i32, &str, _, _)| {
                Code(*code) == rule.code && remark.starts_with(start)
            };
            assert!(ANSWERS.iter().any(says), "{start}");
        }
    }
}

#[test]
fn with_no_answer_only_an_unsent_write_is_known_not_to_be_stored() {
    let error = Arc::new(io::Error::from(io::ErrorKind::ConnectionReset));
    let unreadable: DecodeError = "".parse::<rmq_proto::OffsetId>().unwrap_err();
    for (failure, cause, stored) in [
        (Failure::Connecting, Unsent, No),
        (Failure::Connect(error.clone()), Unsent, No),
        (Failure::Disconnected(error), Lost, Maybe),
        (Failure::Silent, Lost, Maybe),
        (Failure::Malformed(unreadable), Unknown, Maybe),
    ] {
        for &operation in WRITES {
            assert_eq!(Verdict::of(operation, &failure), Verdict { cause, stored });
        }
        assert_eq!(Verdict::of(Lookup, &failure), Verdict { cause, stored: No });
    }
}

#[test]
fn each_cause_has_its_consequences() {
    // Retry, refresh the route, avoid the broker.
    for (cause, expected) in [
        (Unsent, [true, true, false]),
        (Lost, [true, true, true]),
        (Busy, [true, false, true]),
        (NotMaster, [true, true, true]),
        (GoAway, [true, true, true]),
        (Misrouted, [true, true, false]),
        (Faulty, [true, true, true]),
        (NotDurable, [false, true, true]),
        (Illegal, [false; 3]),
        (Denied, [false; 3]),
        (Refused, [false; 3]),
        (Unknown, [false; 3]),
    ] {
        let it = Verdict { cause, stored: No };
        assert_eq!([it.is_retryable(), it.doubts_route(), it.blames_broker()], expected, "{it:?}");
    }
}

#[test]
fn the_error_names_what_happened() {
    let error = |operation, code, remark| {
        let failure = Failure::response(Code(code), remark);
        let (verdict, address) = (Verdict::of(operation, &failure), "a:1".parse().unwrap());
        verdict.error(Attempt { broker: None, address, queue_id: None, failure })
    };
    assert_matches!(error(Send, 11, ""), Error::NotDurable(_));
    assert_matches!(error(End, 11, ""), Error::Failed(_));
    assert_matches!(error(Lookup, 1, "check signature failed."), Error::Authentication(_));
    for operation in [Send, Batch] {
        assert_eq!(
            error(operation, 13, MISMATCH).to_string(),
            "the topic takes only FIFO messages, and this one is NORMAL: give it a \
             `message_group`, or use a topic whose `message.type` is NORMAL"
        );
    }
}
