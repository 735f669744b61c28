//! What all of librdkafka's clients need: a place for what they report, and threads for their calls that block.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flowx_connect::SourceError;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::oneshot;

/// How long a broker may take to answer one request.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
/// How often a call that waits looks whether its login has been refused.
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(crate) type Consumer = Client<BaseConsumer<Context>>;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a client has reported apart from any call.
#[derive(Clone, Default)]
pub(crate) struct Context(Arc<Reports>);

#[derive(Default)]
struct Reports {
    count: AtomicU64,
    has_new_topic_id: AtomicBool,
    /// Why a broker will not have this client.
    refusal: Mutex<Option<String>>,
    /// Why the last connection failed.
    last_failure: Mutex<Option<String>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, _: &str, line: &str) {
        self.0.count.fetch_add(1, Ordering::Relaxed);
        // librdkafka reads on at the same offset in a recreated topic, and tells of that only here.
        if line.contains(" changed id from ") && !line.contains(" from AAAAAAAAAAAAAAAAAAAAAA") {
            self.0.has_new_topic_id.store(true, Ordering::Relaxed);
        }
        tracing::trace!("{line}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let reason = reason.split(" (after ").next().unwrap_or(reason).to_owned();
        // A connection that breaks during the login has the same code as a wrong password, with a local cause.
        let is_login = error.rdkafka_error_code() == Some(RDKafkaErrorCode::Authentication)
            && !reason.contains("Local: ")
            && !reason.contains("Disconnected");
        let is_certificate =
            reason.contains("certificate verify failed") || reason.contains("SSL alert number");
        match error.rdkafka_error_code() {
            _ if is_login || is_certificate => *lock(&self.0.refusal) = Some(reason),
            Some(
                RDKafkaErrorCode::BrokerTransportFailure
                | RDKafkaErrorCode::Resolve
                | RDKafkaErrorCode::SSL,
            ) => *lock(&self.0.last_failure) = Some(reason),
            _ => {}
        }
    }
}

impl ConsumerContext for Context {}

impl Context {
    /// It rises with each line of the log. A poll that has met one returns nothing, although more may wait.
    pub fn count(&self) -> u64 {
        self.0.count.load(Ordering::Relaxed)
    }

    pub fn take_new_topic_id(&self) -> bool {
        self.0.has_new_topic_id.swap(false, Ordering::Relaxed)
    }

    pub fn check_login(&self) -> Result<(), SourceError> {
        let refusal = lock(&self.0.refusal).take();
        refusal.map_or(Ok(()), |reason| {
            Err(SourceError::unusable(format_args!(
                "the login or a certificate was refused: {reason}"
            )))
        })
    }

    /// Tells an outage from a fault that waiting will not mend.
    pub fn explain(&self, error: &KafkaError) -> SourceError {
        use RDKafkaErrorCode::*;
        match code_of(error) {
            Some(
                code @ (TopicAuthorizationFailed
                | GroupAuthorizationFailed
                | ClusterAuthorizationFailed
                | TransactionalIdAuthorizationFailed),
            ) => SourceError::unusable(format_args!(
                "{code}; give this user the ACLs that the manual lists"
            )),
            Some(MessageSizeTooLarge) => SourceError::unusable(
                "a record is larger than the topic's `max.message.bytes`; raise that",
            ),
            Some(
                InvalidTopic
                | InvalidRecord
                | InvalidTransactionTimeout
                | NotImplemented
                | BadCompression
                | UnsupportedVersion
                | UnsupportedFeature,
            ) => SourceError::unusable(error),
            _ => match lock(&self.0.last_failure).take() {
                Some(reason) => SourceError::unavailable(reason),
                None => SourceError::unavailable(error),
            },
        }
    }
}

pub(crate) fn code_of(error: &KafkaError) -> Option<RDKafkaErrorCode> {
    match error {
        KafkaError::Transaction(error) => Some(error.code()),
        other => other.rdkafka_error_code(),
    }
}

/// A client that is dropped on a thread of its own, since that waits for its connections to close.
pub(crate) struct Client<T: Send + Sync + 'static> {
    inner: Arc<T>,
    pub context: Context,
    /// The thread that will hold the last reference waits for this to be dropped. It comes after `inner`, and so goes after it.
    farewell: Option<std::sync::mpsc::Sender<()>>,
}

impl<T: Send + Sync + 'static> Client<T> {
    pub fn new(config: &ClientConfig) -> Result<Self, SourceError>
    where
        T: FromClientConfigAndContext<Context>,
    {
        Self::prepared(config, |_| {})
    }

    pub fn prepared(
        config: &ClientConfig,
        prepare: impl FnOnce(&mut T),
    ) -> Result<Self, SourceError>
    where
        T: FromClientConfigAndContext<Context>,
    {
        let context = Context::default();
        let mut inner =
            config
                .create_with_context(context.clone())
                .map_err(|error| match error {
                    // The error's own text has the value.
                    KafkaError::ClientConfig(_, _, name, _) => SourceError::unusable(format_args!(
                        "librdkafka has no property `{name}`, or refuses its value"
                    )),
                    other => SourceError::unusable(other),
                })?;
        prepare(&mut inner);
        Ok(Self {
            inner: Arc::new(inner),
            context,
            farewell: None,
        })
    }

    /// Makes a call that blocks. `look` is called meanwhile, and has to let the client report.
    pub async fn call_looking<R: Send + 'static>(
        &self,
        look: impl Fn(&T),
        call: impl FnOnce(&T) -> R + Send + 'static,
    ) -> Result<R, SourceError> {
        let (reply, mut answer) = oneshot::channel();
        let inner = self.inner.clone();
        // Not one of the runtime's blocking threads, for which a program that ends would wait.
        thread().spawn(move || drop(reply.send(call(&inner))))?;
        loop {
            let answered = tokio::time::timeout(LOOK_EVERY, &mut answer).await;
            look(&self.inner);
            self.context.check_login()?;
            if let Ok(answer) = answered {
                return answer.map_err(|_| SourceError::unusable("a call of librdkafka panicked"));
            }
        }
    }
}

impl Consumer {
    /// Makes a call that blocks, on a consumer that reads no partition.
    pub async fn call<R: Send + 'static>(
        &self,
        call: impl FnOnce(&BaseConsumer<Context>) -> Result<R, KafkaError> + Send + 'static,
    ) -> Result<R, SourceError> {
        let let_report = |consumer: &BaseConsumer<Context>| loop {
            let before = self.context.count();
            if consumer.poll(Duration::ZERO).is_none() && self.context.count() == before {
                break;
            }
        };
        self.call_looking(let_report, call)
            .await?
            .map_err(|error| self.context.explain(&error))
    }
}

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("flowx-kafka".into())
}

impl<T: Send + Sync + 'static> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: Send + Sync + 'static> Drop for Client<T> {
    fn drop(&mut self) {
        let (farewell, gone) = std::sync::mpsc::channel();
        self.farewell = Some(farewell);
        let last = self.inner.clone();
        _ = thread().spawn(move || {
            _ = gone.recv();
            drop(last);
        });
    }
}
