//! The rules for the inputs of `aws/vpc-endpoint` and `aws/vpc-endpoint-service`.

use serde_json::Value;

use super::Draft;
use crate::tree::files::Read;

pub(super) fn endpoint(draft: &mut Draft<'_>) -> Read<()> {
    let vpc = draft.declaration.fields.need("vpc")?;
    let mut private = Vec::new();
    for subnet in vpc.need("subnets")?.items()? {
        let subnet = subnet?;
        if subnet.filled("privacy")?.as_deref() == Some("private") {
            private.push(subnet.text("id")?);
        }
    }
    draft.set("vpc_id", vpc.text("vpc_id")?);
    draft.set("region", vpc.text("region")?);
    draft.set("subnet_ids", private);
    Ok(())
}

pub(super) fn service(draft: &mut Draft<'_>) -> Read<()> {
    let mut principals: Vec<Value> = Vec::new();
    for cluster in draft.declaration.fields.list("allowed_consumer_clusters")? {
        let spec = cluster?.need("spec")?;
        if spec.filled("product")?.as_deref() == Some("rosa")
            && let Some(account) = spec.get("account")?
        {
            // For a missing user, qontract-reconcile writes the text `None`, and the hash must
            // agree with its hash.
            let user = account
                .get("terraformUsername")?
                .map_or(Ok("None".to_owned()), |user| user.as_text())?;
            principals.push(format!("arn:aws:iam::{}:user/{user}", account.text("uid")?).into());
        }
    }
    if let Some(Value::Array(declared)) = draft.data.remove("allowed_principal_arns") {
        principals.extend(declared);
    }
    draft.set("allowed_principal_arns", principals);
    Ok(())
}
