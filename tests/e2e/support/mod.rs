//! What the tests share.

#[cfg(feature = "servers")]
pub(crate) mod cluster;
#[cfg(feature = "servers")]
pub(crate) mod cluster_proxy;
pub(crate) mod git;
#[cfg(feature = "servers")]
pub(crate) mod gitea;
#[cfg(feature = "servers")]
pub(crate) mod ocm;
#[cfg(feature = "servers")]
pub(crate) mod proxy;
pub(crate) mod receiver;
mod sandbox;
mod setup;
#[cfg(feature = "servers")]
pub(crate) mod table;
pub(crate) mod tree;
#[cfg(feature = "servers")]
mod vault;

use std::time::{Duration, Instant};

pub(crate) use sandbox::{Process, Ran, Sandbox, signal};
pub(crate) use setup::Setup;
#[cfg(feature = "servers")]
pub(crate) use setup::server_variable;
#[cfg(feature = "servers")]
pub(crate) use vault::Vault;

/// Makes a test of each named function for every store and queue.
macro_rules! on_every_setup {
    ($($test:ident),+ $(,)?) => { $(on_every_setup!(@ $test);)+ };
    (and RabbitMq3: $($test:ident),+ $(,)?) => { $(on_every_setup!(@ $test, rabbitmq_3 RabbitMq3);)+ };
    (@ $test:ident $(, $name:ident $setup:ident)?) => {
        mod $test {
            use crate::support::Setup;

            #[test]
            fn sqlite() {
                super::$test(Setup::Sqlite);
            }

            #[cfg(feature = "servers")]
            #[test]
            fn postgres() {
                super::$test(Setup::Postgres);
            }

            #[cfg(feature = "servers")]
            #[test]
            fn sqs() {
                super::$test(Setup::Sqs);
            }

            #[cfg(feature = "servers")]
            #[test]
            fn sqs_fifo() {
                super::$test(Setup::SqsFifo);
            }

            #[cfg(feature = "servers")]
            #[test]
            fn rabbitmq() {
                super::$test(Setup::RabbitMq);
            }

            $(
                #[cfg(feature = "servers")]
                #[test]
                fn $name() {
                    super::$test(Setup::$setup);
                }
            )?
        }
    };
}

/// Makes a test of each named function for every store. `through` names a function that calls it.
macro_rules! on_every_store {
    (through $with:ident: $($test:ident),+ $(,)?) => { $(on_every_store!(@ $test, |setup| super::$with(setup, super::$test));)+ };
    ($($test:ident),+ $(,)?) => { $(on_every_store!(@ $test, super::$test);)+ };
    (@ $test:ident, $run:expr) => {
        mod $test {
            use crate::support::Setup;

            const RUN: fn(Setup) = $run;

            #[test]
            fn sqlite() {
                RUN(Setup::Sqlite);
            }

            #[cfg(feature = "servers")]
            #[test]
            fn postgres() {
                RUN(Setup::Postgres);
            }

            #[cfg(feature = "servers")]
            #[test]
            fn dynamodb() {
                RUN(Setup::RabbitMq);
            }
        }
    };
}

/// The bound only turns a hang into a failure; nothing is asserted about speed.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap()
        .block_on(future)
}

pub(crate) fn path(name: &str) -> String {
    format!("test/dev/thing/{name}")
}

/// A Resource document; `rest` is more of its YAML.
pub(crate) fn resource(name: &str, rest: &str) -> String {
    format!("kind: Resource\npath: {}\n{rest}\n---\n", path(name))
}

pub(crate) fn after(parent: &str) -> String {
    format!("depends_on: [{}]", path(parent))
}
