//! A sink that is written in Python. `flowx._writing` has the other half.

use async_trait::async_trait;
use flowx::{Delivery, Uuid};
use flowx_hosting::sink::{
    Decision, Epoch, Opening, Recovered, Sink, SinkError, SinkTraits, TwoPhase, Writer,
};
use pyo3::prelude::*;

use crate::calls::{Answer, Arguments, Failure, Function, Ignored};
use crate::program::{delivery, duration, kept};

#[derive(Clone)]
pub struct PythonSink {
    traits: SinkTraits,
    open: Function,
}

impl FromPyObject<'_, '_> for PythonSink {
    type Error = PyErr;

    fn extract(spec: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let text = |name: &str| spec.getattr(name)?.extract::<String>();
        let mut traits = SinkTraits::new(kept(&text("name")?));
        traits.delivery = delivery(&text("delivery")?)?;
        traits.gather = duration(&text("gather")?)?;
        traits.max_rows = spec.getattr("max_rows")?.extract()?;
        let open = spec.getattr("open")?.extract()?;
        Ok(Self { traits, open })
    }
}

/// The methods of a writer.
#[derive(FromPyObject)]
struct Methods {
    recover: Function,
    begin: Function,
    write: Function,
    pre_commit: Function,
    commit: Function,
    abort: Function,
    close: Function,
}

/// The package calls the user's `close` once, however often it is asked to.
impl Drop for Methods {
    fn drop(&mut self) {
        self.close.notify(());
    }
}

struct PythonWriter {
    methods: Methods,
    is_two_phase: bool,
}

async fn ask<T: Answer>(method: &Function, arguments: impl Arguments) -> Result<T, SinkError> {
    let outcome = method.call(arguments).await;
    outcome.map_err(|Failure { kind, message }| match &*kind {
        "refused" => SinkError::refused(message),
        "terminal" => SinkError::unusable(message),
        _ => SinkError::unavailable(message),
    })
}

async fn tell(method: &Function, arguments: impl Arguments) -> Result<(), SinkError> {
    ask(method, arguments).await.map(|Ignored| ())
}

fn parts(decision: Decision<'_>) -> (String, String) {
    (decision.token.to_string(), decision.note.to_owned())
}

#[async_trait]
impl Sink for PythonSink {
    fn traits(&self) -> SinkTraits {
        self.traits
    }

    async fn open(&self, opening: Opening<'_>) -> Result<Box<dyn Writer>, SinkError> {
        Ok(Box::new(PythonWriter {
            methods: ask(&self.open, (opening.id.to_owned(),)).await?,
            is_two_phase: self.traits.delivery == Delivery::ExactlyOnce,
        }))
    }
}

#[async_trait]
impl Writer for PythonWriter {
    async fn write(&mut self, epoch: Epoch<'_>) -> Result<(), SinkError> {
        let rows: Vec<String> = epoch.rows.iter().map(|row| (*row).to_owned()).collect();
        tell(&self.methods.write, (epoch.token.to_string(), rows)).await
    }

    async fn close(&mut self) -> Result<(), SinkError> {
        tell(&self.methods.close, ()).await
    }

    fn two_phase(&mut self) -> Option<&mut dyn TwoPhase> {
        if self.is_two_phase { Some(self) } else { None }
    }
}

#[async_trait]
impl TwoPhase for PythonWriter {
    async fn recover(&mut self, decided: Option<Decision<'_>>) -> Result<Recovered, SinkError> {
        let is_committed = ask(&self.methods.recover, (decided.map(parts),)).await?;
        Ok(if is_committed {
            Recovered::Committed
        } else {
            Recovered::Discarded
        })
    }

    async fn begin(&mut self, token: Uuid) -> Result<(), SinkError> {
        tell(&self.methods.begin, (token.to_string(),)).await
    }

    async fn pre_commit(&mut self, token: Uuid) -> Result<String, SinkError> {
        ask(&self.methods.pre_commit, (token.to_string(),)).await
    }

    async fn commit(&mut self, decision: Decision<'_>) -> Result<(), SinkError> {
        tell(&self.methods.commit, (parts(decision),)).await
    }

    async fn abort(&mut self, token: Uuid) -> Result<(), SinkError> {
        tell(&self.methods.abort, (token.to_string(),)).await
    }
}
