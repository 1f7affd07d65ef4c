//! Computes Gardener's hash of a worker pool, which covers the settings that an in-place update
//! changes on the pool's machines.

use serde_json::Value;
use trimtab_cluster::objects::each;
use trimtab_cluster::quantity::Quantity;
use trimtab_schemas::{Invalid, Timestamp, canonical};

/// The credentials rotations that count towards a pool's hash, by their keys in a Shoot's status.
pub(super) const ROTATIONS: [&str; 2] = ["certificateAuthorities", "serviceAccountKey"];

/// Returns the texts that go into the hash, in Gardener's order and spelling.
fn parts(shoot: &Value, pool: &Value) -> Result<Vec<String>, Invalid> {
    let setting = |name: &str| {
        Some(&pool["kubernetes"][name])
            .filter(|own| !own.is_null())
            .unwrap_or(&shoot["spec"]["kubernetes"][name])
    };
    let (version, kubelet) = (setting("version"), setting("kubelet"));
    let mut numbers = version
        .as_str()
        .unwrap_or_default()
        .trim_start_matches('v')
        .split(['-', '+'])
        .next()
        .unwrap_or_default()
        .split('.')
        .map(str::parse::<u64>);
    let (Some(Ok(major)), Ok(minor)) = (numbers.next(), numbers.next().unwrap_or(Ok(0))) else {
        return Err(format!("{version} is not a Kubernetes version").into());
    };
    let mut parts = vec![
        format!("{major}.{minor}"),
        pool["machine"]["image"]["version"]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
    ];

    for rotation in ROTATIONS.map(|name| &shoot["status"]["credentials"]["rotation"][name]) {
        let own = each(&rotation["pendingWorkersRollouts"])
            .find(|entry| entry["name"] == pool["name"])
            .unwrap_or(rotation);
        if let Some(text) = own["lastInitiationTime"].as_str() {
            let time: Timestamp = text
                .parse()
                .map_err(|_| format!("`{text}` is not a time"))?;
            parts.push(
                format!("{time:.0}")
                    .replace('T', " ")
                    .replace('Z', " +0000 UTC"),
            );
        }
    }
    if let reserved @ Value::Object(_) = &kubelet["kubeReserved"] {
        let amount = |name| match &reserved[name] {
            Value::Null => Ok("<nil>".to_owned()),
            value => Quantity::of(value)
                .map(|quantity| quantity.to_string())
                .ok_or_else(|| format!("{value} is not a quantity")),
        };
        parts.push(
            ["cpu", "memory", "pid", "ephemeralStorage"]
                .into_iter()
                .map(amount)
                .collect::<Result<Vec<_>, _>>()?
                .join("-"),
        );
    }
    if let limits @ Value::Object(_) = &kubelet["evictionHard"] {
        let names = [
            "imageFSAvailable",
            "imageFSInodesFree",
            "memoryAvailable",
            "nodeFSAvailable",
            "nodeFSInodesFree",
        ];
        parts.push(
            names
                .map(|name| limits[name].as_str().unwrap_or_default())
                .join("-"),
        );
    }
    parts.extend(kubelet["cpuManagerPolicy"].as_str().map(str::to_owned));
    Ok(parts)
}

pub(super) fn of_pool(shoot: &Value, pool: &Value) -> Result<String, Invalid> {
    let digests: String = parts(shoot, pool)?
        .iter()
        .map(|part| canonical::sha256_hex(part.as_bytes()))
        .collect();
    Ok(canonical::sha256_hex(digests.as_bytes())[..16].to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_hash_is_gardeners() {
        for line in include_str!("../../../tests/vectors/gardener-hash.jsonl").lines() {
            let vector: Value = line.parse().unwrap();
            let input = &vector["input"];
            let kubernetes =
                json!({"version": input["kubernetesVersion"], "kubelet": input["kubelet"]});
            let shoot = json!({"spec": {"kubernetes": kubernetes}, "status": {"credentials": {"rotation": input["rotation"]}}});
            let pool = json!({"name": input["pool"], "machine": {"image": {"version": input["imageVersion"]}}});
            assert_eq!(
                json!([
                    parts(&shoot, &pool).unwrap(),
                    of_pool(&shoot, &pool).unwrap()
                ]),
                json!([vector["parts"], vector["hash"]])
            );
        }
    }
}
