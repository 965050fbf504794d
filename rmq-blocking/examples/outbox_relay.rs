//! A relay from an outbox table in SQLite to a topic, which may be killed at any moment.
//!
//! The application writes its events to the table, in its own database transactions. The relay
//! stores an id with each row *before* it sends the row, and deletes the row once it is
//! acknowledged. So a row may arrive twice, but always under that id, and consumers can drop the
//! copy. The first copies of each customer's rows arrive in order.
//!
//! `main` runs the relay as a child process, kills it twice, and checks all that.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use rmq_blocking::{Config, Delivery, Message, Producer};
use rmq_testkit::{Cluster, Reply, RequestCode, ResponseCode};
use rusqlite::{Connection, TransactionBehavior};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const TOPIC: &str = "order-events";
/// How many rows are under way at once.
const PAGE: u32 = 50;
/// Set for the child process: the database's path.
const DATABASE: &str = "OUTBOX_DATABASE";

/// `AUTOINCREMENT` keeps the numbers of deleted rows from being used again.
const SCHEMA: &str = "
    CREATE TABLE outbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        customer TEXT NOT NULL,
        body TEXT NOT NULL,
        message_id TEXT
    );";

struct Row {
    number: i64,
    customer: String,
    message: Message,
}

/// Sends rows until there are none. A service would then wait for more. Run one relay at a time.
fn relay(db: &mut Connection, producer: &Producer) -> Result {
    loop {
        let rows = oldest_rows(db, producer)?;
        if rows.is_empty() {
            return Ok(());
        }
        // No row may overtake one that fails. After acceptance the producer sees to that, by
        // pausing the customer's key.
        let (mut pending, mut refused) = (Vec::new(), BTreeSet::new());
        for row in &rows {
            if !refused.contains(&row.customer) {
                let delivery = producer.enqueue(row.message.clone());
                refused.extend(delivery.is_err().then_some(&row.customer));
                pending.push((row, delivery));
            }
        }
        let outcomes: Vec<_> =
            pending.into_iter().map(|(row, it)| (row, it.and_then(Delivery::wait))).collect();

        let (step, mut has_failed) = (db.transaction()?, false);
        for (row, outcome) in outcomes {
            match outcome {
                Ok(_) => drop(step.execute("DELETE FROM outbox WHERE number = ?1", [row.number])?),
                // It is tried for ever. A service would set aside a row that can never be sent.
                Err(error) => {
                    eprintln!("row {} stays: {error}", row.number);
                    producer.resume(&row.customer);
                    has_failed = true;
                }
            }
        }
        step.commit()?;
        if has_failed {
            thread::sleep(Duration::from_millis(200));
        }
    }
}

/// The next rows to send. Each has its id on disk by the time that this returns.
fn oldest_rows(db: &mut Connection, producer: &Producer) -> Result<Vec<Row>> {
    // One that begins by reading could not go on to write if the application did meanwhile.
    let step = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut rows = Vec::new();
    let found: Vec<(i64, String, String)> = step
        .prepare("SELECT number, customer, body FROM outbox ORDER BY number LIMIT ?1")?
        .query_map([PAGE], |row| row.try_into())?
        .collect::<rusqlite::Result<_>>()?;
    for (number, customer, body) in found {
        let id: String = step.query_row(
            "UPDATE outbox SET message_id = coalesce(message_id, ?1) WHERE number = ?2
             RETURNING message_id",
            (producer.new_id().to_string(), number),
            |row| row.get(0),
        )?;
        let message = Message::new(TOPIC, body).ordering_key(&customer).id(id.parse()?);
        rows.push(Row { number, customer, message });
    }
    step.commit()?;
    Ok(rows)
}

/// Runs this program again, as the relay.
fn spawn_relay(cluster: &Cluster, database: &Path) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.env(DATABASE, database).env("NAMESRV_ADDR", cluster.name_servers());
    Ok(command.stdout(Stdio::null()).spawn()?)
}

fn main() -> Result {
    if let Some(path) = env::var_os(DATABASE) {
        let producer = Producer::connect(Config::new("outbox-relay", env::var("NAMESRV_ADDR")?))?;
        relay(&mut Connection::open(path)?, &producer)?;
        return Ok(producer.close()?);
    }

    const ROWS: usize = 600;
    let cluster = Cluster::builder().topic(TOPIC, 4).wait_timeout(Duration::from_mins(1)).start();
    let (broker, folder) = (cluster.broker("a"), tempfile::tempdir()?);
    let path = folder.path().join("shop.db");
    let mut db = Connection::open(&path)?;
    db.execute_batch(SCHEMA)?;
    let step = db.transaction()?;
    for event in 0..ROWS {
        let customer = format!("customer-{}", event % 7);
        let row = [&customer, &format!("{customer} {event}")];
        step.execute("INSERT INTO outbox (customer, body) VALUES (?1, ?2)", row)?;
    }
    step.commit()?;

    // The worst moment to die: the broker has stored rows, and the relay has not heard of it.
    for count in [ROWS / 3, 2 * ROWS / 3] {
        let (mut stored, (sender, unanswered)) = (broker.messages(TOPIC).len(), mpsc::channel());
        broker.intercept(move |request| {
            matches!(request.code()?, RequestCode::SEND | RequestCode::SEND_BATCH).then_some(())?;
            stored += request.messages().len();
            (stored >= count).then(|| sender.send(())).map(|_| Reply::normal().unanswered())
        });
        let mut child = spawn_relay(&cluster, &path)?;
        let reached = unanswered.recv_timeout(Duration::from_mins(1));
        child.kill()?;
        assert!(!child.wait()?.success() && reached.is_ok(), "it was to die in mid-run");
        broker.wait_for_open_connections(0);
    }
    // The last relay also meets a refusal.
    broker.clear_script();
    broker.script(RequestCode::SEND, [Reply::refuse(ResponseCode::NO_PERMISSION, "not now")]);
    assert!(spawn_relay(&cluster, &path)?.wait()?.success());

    // What a consumer sees that drops the ids which it has had.
    let (arrived, mut seen) = (cluster.messages(TOPIC), BTreeSet::new());
    let mut events = BTreeMap::<String, Vec<usize>>::new();
    for message in arrived.iter().filter(|message| seen.insert(message.id())) {
        let text = message.text();
        let (customer, event) = text.split_once(' ').ok_or("not an event")?;
        events.entry(customer.into()).or_default().push(event.parse()?);
    }
    assert!(arrived.len() > ROWS, "the kills made no copies");
    for first in 0..7 {
        let expected = Vec::from_iter((first..ROWS).step_by(7));
        assert_eq!(events[&format!("customer-{first}")], expected);
    }
    assert_eq!(db.query_row("SELECT count(*) FROM outbox", [], |row| row.get(0)), Ok(0));
    println!("{ROWS} rows arrived as {} messages, under {} ids", arrived.len(), seen.len());
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
