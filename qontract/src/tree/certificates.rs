//! Reads `rhcs-cert` entries. Each becomes a certificate, and each namespace gets a set of Secrets
//! that depends on its certificates.

use serde_json::json;
use trimtab_producer::{Login, TreeBuiltin};
use trimtab_schemas::Integration::OpenshiftRhcsCerts;
use trimtab_schemas::SecretEntry;

use super::cluster::Place;
use super::field::Field;
use super::files::Read;
use super::objects::{self, Object};
use super::reader::{Reader, Unit, builtin};
use super::{APP_INTERFACE_SETTINGS, NAMESPACE};
use crate::recipe::Recipe;

const DEFAULT_RENEWAL_DAYS: u64 = 7;

struct Certificate<'a> {
    entry: Field<'a>,
    secret_name: String,
    path: String,
}

impl Certificate<'_> {
    fn stored_at(&self, place: &Place<'_>, provider: &Field<'_>) -> Read<String> {
        let base = provider.text("vaultBasePath")?;
        Ok(format!(
            "{base}/{OpenshiftRhcsCerts}/{}/{}/{}",
            place.cluster_name, place.name, self.secret_name
        ))
    }

    fn format(&self) -> Read<String> {
        Ok(self
            .entry
            .filled("certificate_format")?
            .unwrap_or_else(|| "PEM".to_owned()))
    }

    fn resource(&self, place: &Place<'_>, provider: &Field<'_>) -> Read<TreeBuiltin> {
        let spec = json!({
            "service_account_name": self.entry.text("service_account_name")?,
            "service_account_password": self.entry.need("service_account_password")?.as_secret()?,
            "format": self.format()?,
            "renew_before": format!("{}d", self.entry.whole("auto_renew_threshold_days")?.unwrap_or(DEFAULT_RENEWAL_DAYS)),
            "stored_at": self.stored_at(place, provider)?,
        });
        let connection = json!({"issuer_url": provider.text("issuerUrl")?, "ca_cert_url": provider.text("caCertUrl")?});
        Ok(builtin(
            spec,
            Login {
                connection: Some(Ok(connection)),
                ..Login::default()
            },
        ))
    }

    fn secret(&self, place: &Place<'_>, provider: &Field<'_>) -> Read<Object> {
        let kind = if self.format()? == "PEM" {
            "kubernetes.io/tls"
        } else {
            "Opaque"
        };
        let metadata =
            json!({"name": self.secret_name, "annotations": self.entry.mapping("annotations")?});
        Ok(Object {
            manifest: json!({"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": metadata}),
            recipe: Some(Recipe::Certificate(
                SecretEntry::latest(self.stored_at(place, provider)?).into(),
            )),
            location: self.entry.location(),
        })
    }
}

pub(super) fn read(reader: &mut Reader<'_>) {
    let provider = Field::only_root_of_kind(reader.files, APP_INTERFACE_SETTINGS)
        .and_then(|settings| settings.need("rhcsProvider"));
    reader.each_file(OpenshiftRhcsCerts, NAMESPACE, |reader, namespace| {
        let entries = objects::entries(&namespace, &["rhcs-cert"])?;
        if entries.is_empty() {
            return objects::check_providers(&namespace);
        }
        let Some(place) = Place::of(namespace, OpenshiftRhcsCerts)? else {
            return Ok(());
        };
        let mut certificates = Vec::new();
        for entry in entries {
            let secret_name = entry.text("secret_name")?;
            let path = format!(
                "rhcs/{}/certificate/{}.{secret_name}",
                place.cluster_name, place.name
            );
            let certificate = Certificate {
                entry,
                secret_name,
                path: path.clone(),
            };
            let unit = Unit {
                integration: OpenshiftRhcsCerts,
                path,
                field: entry,
                items: 1,
                namespace: None,
            };
            reader.add(unit, |_| certificate.resource(&place, &provider.clone()?))?;
            certificates.push(certificate);
        }
        reader.add(objects::unit(&place, OpenshiftRhcsCerts, 0), |warnings| {
            let provider = provider.clone()?;
            let secrets = certificates
                .iter()
                .map(|certificate| certificate.secret(&place, &provider))
                .collect::<Read<_>>()?;
            Ok(TreeBuiltin {
                parents: certificates
                    .iter()
                    .filter_map(|certificate| certificate.path.parse().ok())
                    .collect(),
                ..objects::of_namespace(
                    &place,
                    OpenshiftRhcsCerts,
                    Some("Secret"),
                    secrets,
                    warnings,
                )?
            })
        })
    });
}
