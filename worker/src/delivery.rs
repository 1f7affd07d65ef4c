//! Copies a resource's outputs to their target, through the registry's deliverer.

use trimtab_backends::Backends;
use trimtab_effects::outputs::read_outputs;
use trimtab_engine::{Undelivered, lease};
use trimtab_schemas::{Outputs, Record};
use trimtab_sdk::{DeliveryContext, Failed, mask, timed_out};

use crate::worker::Worker;

/// Delivers the record's outputs if it declares a target, within the time of one step. Secret
/// values are masked in the error's cause.
pub(crate) async fn deliver(worker: &Worker, record: &Record) -> Result<(), Undelivered> {
    let Some(target) = &record.desired.declared.delivery else {
        return Ok(());
    };
    let mut context = DeliveryContext {
        backends: &worker.backends,
        path: &record.path,
        target,
        outputs: Outputs::new(),
        secrets: Vec::new(),
        is_stored: false,
    };
    let steps = async {
        let deliverer = worker
            .registry
            .deliverer()
            .ok_or_else(|| Failed::new("this worker has no deliverer for outputs"))?;
        context.outputs = outputs(worker, record).await?;
        deliverer.deliver(&mut context).await
    };
    let result = tokio::time::timeout(lease::STEP, steps)
        .await
        .unwrap_or_else(|_| Err(Failed::new(timed_out(lease::STEP))));
    result.map_err(|failed| {
        let cause = mask::masked_log(failed.cause.as_bytes(), &context.secrets);
        Undelivered {
            error: Failed { cause, ..failed }.into_error(),
            is_stored: context.is_stored,
        }
    })
}

async fn outputs(worker: &Worker, record: &Record) -> Result<Outputs, Failed> {
    let Backends { store, secrets, .. } = &worker.backends;
    match (&record.observed.success, &worker.runners.jobs) {
        (Some(success), _) if !success.has_unknown_outputs() => {
            Ok(read_outputs(success, &**store, Some(&**secrets)).await?)
        }
        (_, Some(jobs)) => jobs.outputs_left_for(&record.path).await,
        (_, None) => Err(Failed::new(
            "its outputs are in the Jobs' namespace; start the worker with --jobs".to_owned(),
        )),
    }
}
