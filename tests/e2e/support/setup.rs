use std::path::Path;

/// A queue, and the store that it is tested with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Setup {
    Sqlite,
    #[cfg(feature = "servers")]
    Sqs,
    #[cfg(feature = "servers")]
    SqsFifo,
    #[cfg(feature = "servers")]
    RabbitMq,
    #[cfg(feature = "servers")]
    Postgres,
    /// Version 3.13, which only the queues' conformance suite uses.
    #[cfg(feature = "servers")]
    RabbitMq3,
}

#[cfg(feature = "servers")]
pub(crate) fn server_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run tests/run"))
}

impl Setup {
    /// The addresses of a store and a queue that no other test uses.
    #[cfg_attr(not(feature = "servers"), expect(unused_variables))]
    pub(crate) fn addresses(self, dir: &Path, name: &str) -> (String, String) {
        let sqlite = format!("sqlite://{}/.trimtab/trimtab.db", dir.display());
        #[cfg(feature = "servers")]
        let dynamodb = || {
            // Without these the SDK would turn to the real service.
            let _endpoints =
                ["AWS_ENDPOINT_URL_DYNAMODB", "AWS_ENDPOINT_URL_SQS"].map(server_variable);
            format!("dynamodb://{name}")
        };
        match self {
            Self::Sqlite => (sqlite.clone(), sqlite),
            #[cfg(feature = "servers")]
            Self::Sqs => (dynamodb(), format!("sqs://{name}")),
            #[cfg(feature = "servers")]
            Self::Postgres => {
                let url = format!("{}?schema={name}", server_variable("TEST_POSTGRES_URL"));
                (url.clone(), url)
            }
            #[cfg(feature = "servers")]
            Self::SqsFifo => (dynamodb(), format!("sqs://{name}.fifo")),
            #[cfg(feature = "servers")]
            Self::RabbitMq => (
                dynamodb(),
                format!("{}?queue={name}", server_variable("TEST_AMQP_URL")),
            ),
            #[cfg(feature = "servers")]
            Self::RabbitMq3 => (
                dynamodb(),
                format!("{}?queue={name}", server_variable("TEST_AMQP_3_URL")),
            ),
        }
    }
}
