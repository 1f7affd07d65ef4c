use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use trimtab_backends::Queue;
use trimtab_backends::queue::{Consumer, DELIVERY_LIMIT, DeadLetter, Delivery};
use trimtab_schemas::{Lane, Message};

use crate::support::{Sandbox, Setup, block_on};

on_every_setup!(
    and RabbitMq3:
    every_message_of_a_large_send_arrives_once_in_its_own_lane,
    equal_messages_for_a_long_path_are_each_delivered,
    a_message_handed_back_comes_again_after_its_delay,
    a_message_handed_back_too_often_is_dead_lettered_intact,
    listing_dead_letters_consumes_none_and_removing_takes_only_those_chosen,
);

const MOMENT: Duration = Duration::from_secs(1);

fn with_queue(setup: Setup, test: impl AsyncFnOnce(&dyn Queue, &mut dyn Consumer)) {
    let sandbox = Sandbox::uninitialised(setup);
    block_on(async {
        let queue = sandbox.queue().await;
        assert_eq!(queue.init().await.unwrap(), queue.init().await.unwrap());
        let mut consumer = queue.consumer(Lane::Foreground, 10);
        tokio::time::timeout(Duration::from_secs(120), test(&*queue, &mut *consumer))
            .await
            .unwrap();
    });
}

fn body(name: impl std::fmt::Display) -> Vec<u8> {
    Message::wake(format!("t/a/k/{name}").parse().unwrap(), "test").to_bytes()
}

async fn next(consumer: &mut dyn Consumer) -> Delivery {
    loop {
        if let Some(delivery) = consumer.receive(1, MOMENT).await.unwrap().pop() {
            return delivery;
        }
    }
}

async fn dead_letters(queue: &dyn Queue) -> Vec<DeadLetter> {
    let held = queue.dead_letters().await.unwrap();
    let mut letters = held.letters().to_vec();
    held.release().await.unwrap();
    letters.sort_by(|a, b| a.id.cmp(&b.id));
    letters
}

fn every_message_of_a_large_send_arrives_once_in_its_own_lane(setup: Setup) {
    with_queue(setup, async |queue, consumer| {
        let mut awaited: BTreeSet<_> = (0..35).map(body).collect();
        queue
            .send(Lane::Background, vec![body("drift")])
            .await
            .unwrap();
        queue
            .send(Lane::Foreground, awaited.iter().cloned().collect())
            .await
            .unwrap();
        while !awaited.is_empty() {
            let deliveries = consumer.receive(4, MOMENT).await.unwrap();
            assert!(deliveries.len() <= 4);
            assert!(
                deliveries
                    .iter()
                    .all(|delivery| delivery.attempt == 1 && awaited.remove(&delivery.body))
            );
            futures::future::try_join_all(deliveries.iter().map(|delivery| delivery.receipt.ack()))
                .await
                .unwrap();
        }
        assert!(consumer.receive(10, MOMENT).await.unwrap().is_empty());
        assert_eq!(
            next(&mut *queue.consumer(Lane::Background, 1)).await.body,
            body("drift")
        );
    });
}

fn equal_messages_for_a_long_path_are_each_delivered(setup: Setup) {
    with_queue(setup, async |queue, consumer| {
        let mut ids = BTreeSet::new();
        for _ in 0..2 {
            queue
                .send(Lane::Foreground, vec![body("n".repeat(240))])
                .await
                .unwrap();
            let delivery = next(consumer).await;
            delivery.receipt.ack().await.unwrap();
            ids.insert(delivery.broker_id.unwrap());
        }
        assert_eq!(ids.len(), 2);
    });
}

fn a_message_handed_back_comes_again_after_its_delay(setup: Setup) {
    with_queue(setup, async |queue, consumer| {
        queue.send(Lane::Foreground, vec![body("a")]).await.unwrap();
        let first = next(consumer).await;
        first.receipt.extend().await.unwrap();
        assert!(consumer.receive(1, MOMENT).await.unwrap().is_empty());
        let handed_back = Instant::now();
        first.receipt.retry(MOMENT).await.unwrap();
        let second = next(consumer).await;
        assert!(handed_back.elapsed() >= MOMENT.mul_f64(0.99));
        assert_eq!(
            (second.attempt, second.broker_id, second.body),
            (2, first.broker_id, first.body)
        );
    });
}

fn a_message_handed_back_too_often_is_dead_lettered_intact(setup: Setup) {
    with_queue(setup, async |queue, consumer| {
        queue.send(Lane::Foreground, vec![body("a")]).await.unwrap();
        let mut deliveries = 0;
        let letters = loop {
            if let Some(delivery) = consumer.receive(1, MOMENT).await.unwrap().pop() {
                deliveries += 1;
                delivery.receipt.retry(Duration::ZERO).await.unwrap();
            } else if let letters @ [_, ..] = &dead_letters(queue).await[..] {
                break letters.to_vec();
            }
        };
        // RabbitMQ counts returns and SQS receives, so they differ by one.
        assert!(
            (DELIVERY_LIMIT..=DELIVERY_LIMIT + 1).contains(&deliveries),
            "{deliveries} deliveries"
        );
        assert_eq!((letters.len(), &letters[0].body), (1, &body("a")));
        assert!(letters[0].cause.contains("delivery limit"));
    });
}

fn listing_dead_letters_consumes_none_and_removing_takes_only_those_chosen(setup: Setup) {
    with_queue(setup, async |queue, _| {
        let letter = |n| DeadLetter {
            id: format!("id{n:02}"),
            cause: format!("cause é {n}"),
            body: body("same"),
        };
        let letters: Vec<DeadLetter> = (0..13).map(letter).collect();
        for letter in &letters {
            queue.dead_letter(letter.clone()).await.unwrap();
        }
        // RabbitMQ drops a message after 20 returns, unless told otherwise.
        for _ in 0..if queue.name().starts_with("amqp") {
            25
        } else {
            2
        } {
            assert_eq!(dead_letters(queue).await, letters);
        }
        let mut held = queue.dead_letters().await.unwrap();
        let places: Vec<usize> = (0..13)
            .filter(|place| held.letters()[*place].id.as_str() > "id01")
            .collect();
        held.remove(&places).await.unwrap();
        held.release().await.unwrap();
        assert_eq!(dead_letters(queue).await, letters[..2]);
    });
}

#[cfg(feature = "servers")]
mod brokers {
    use super::*;
    use crate::support::server_variable;

    #[test]
    fn a_send_to_a_queue_that_does_not_exist_fails() {
        for setup in [Setup::Sqs, Setup::RabbitMq] {
            let sandbox = Sandbox::uninitialised(setup);
            let error = block_on(async {
                sandbox
                    .queue()
                    .await
                    .send(Lane::Foreground, vec![body("a")])
                    .await
            })
            .unwrap_err();
            assert!(error.to_string().contains("run `trimtab init`"), "{error}");
        }
    }

    #[test]
    fn sqs_takes_a_dead_letter_of_the_largest_size_and_one_whose_cause_is_coloured() {
        with_queue(Setup::Sqs, async |queue, _| {
            let largest = vec![b'x'; 1 << 20];
            queue
                .dead_letter(DeadLetter {
                    id: "big".into(),
                    cause: "c".into(),
                    body: largest.clone(),
                })
                .await
                .unwrap();
            queue
                .dead_letter(DeadLetter {
                    id: "red".into(),
                    cause: "\u{1b}[31m".into(),
                    body: body("a"),
                })
                .await
                .unwrap();
            let letters = dead_letters(queue).await;
            assert!(letters[0].body == largest && letters[0].cause.contains("not JSON"));
            assert_eq!(letters[1].cause, " [31m");
        });
    }

    #[test]
    fn rabbitmq_over_tls_needs_a_trusted_certificate() {
        let mut sandbox = Sandbox::uninitialised(Setup::RabbitMq);
        let url = format!(
            "{}?queue={}",
            server_variable("TEST_AMQPS_URL"),
            sandbox.name
        );
        sandbox.set("TRIMTAB_QUEUE", &url);
        sandbox.exits(1, "init").says("certificate");
        sandbox.set(
            "TRIMTAB_QUEUE",
            format!("{url}&cacertfile={}", server_variable("TEST_CA_FILE")),
        );
        sandbox.ok("init");
        sandbox.declare(&[crate::support::resource("db", "")]);
        sandbox.up(0).says("1 ran");
    }
}

#[cfg(feature = "servers")]
#[test]
fn a_dead_letter_queue_that_the_first_release_made_keeps_its_letters_on_either_version() {
    use lapin::types::{AMQPValue, FieldTable};

    for setup in [Setup::RabbitMq, Setup::RabbitMq3] {
        let sandbox = Sandbox::uninitialised(setup);
        let (url, name) = sandbox.env["TRIMTAB_QUEUE"].split_once("?queue=").unwrap();
        block_on(async {
            let connection = lapin::Connection::connect(url, Default::default())
                .await
                .unwrap();
            let mut arguments = FieldTable::default();
            arguments.insert(
                "x-queue-type".into(),
                AMQPValue::LongString("quorum".into()),
            );
            arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(-1));
            let options = lapin::options::QueueDeclareOptions {
                durable: true,
                ..Default::default()
            };
            let channel = connection.create_channel().await.unwrap();
            channel
                .queue_declare(format!("{name}-dlq").into(), options, arguments)
                .await
                .unwrap();

            let queue = sandbox.queue().await;
            assert!(
                queue
                    .init()
                    .await
                    .unwrap()
                    .contains(&format!("RabbitMQ queue {name}-dlq"))
            );
            let letters = ["a", "b", "c"].map(|id| DeadLetter {
                id: id.into(),
                cause: "why".into(),
                body: body(id),
            });
            for letter in &letters {
                queue.dead_letter(letter.clone()).await.unwrap();
            }
            for _ in 0..3 {
                assert_eq!(dead_letters(&*queue).await, letters);
            }
            let mut held = queue.dead_letters().await.unwrap();
            let first = held
                .letters()
                .iter()
                .position(|letter| letter.id == "a")
                .unwrap();
            held.remove(&[first]).await.unwrap();
            held.release().await.unwrap();
            assert_eq!(dead_letters(&*queue).await, letters[1..]);
        });
    }
}
