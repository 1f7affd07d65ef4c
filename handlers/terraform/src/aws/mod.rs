//! A small client for the read-only AWS calls that the account check, the RDS rules and gateway
//! discovery need. The SDK crates for those services would double the build.

mod ambient;
mod profiles;

use std::time::{Duration, SystemTime};
use trimtab_schemas::ErrorClass;

use aws_config::SdkConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use serde_json::{Map, Value};
use trimtab_backends::{CallError, Retries, reply};
use trimtab_schemas::RetryPolicy;

pub(super) use self::profiles::{OTHER_PROFILE, Profiles};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: RetryPolicy = RetryPolicy::from_millis(500, 8000, 4);
const MOST_PAGES: usize = 200;

pub(super) struct Aws {
    config: SdkConfig,
    http: reqwest::Client,
}

/// Converts XML to JSON. An element with children becomes an object, in which a repeated name holds
/// a list.
fn json_of(element: roxmltree::Node<'_, '_>) -> Value {
    let mut fields = Map::new();
    for child in element.children().filter(roxmltree::Node::is_element) {
        match fields.get_mut(child.tag_name().name()) {
            Some(Value::Array(all)) => all.push(json_of(child)),
            Some(first) => *first = Value::Array(vec![first.take(), json_of(child)]),
            None => drop(fields.insert(child.tag_name().name().to_owned(), json_of(child))),
        }
    }
    if fields.is_empty() {
        element.text().unwrap_or_default().trim().into()
    } else {
        fields.into()
    }
}

/// Returns the members of a list in a reply, whatever their XML elements are called.
pub(super) fn items(list: &Value) -> Vec<Value> {
    let members = list.as_object().into_iter().flat_map(Map::values);
    members
        .flat_map(|member| {
            member
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![member.clone()])
        })
        .collect()
}

/// The AWS partitions: the prefix of their regions' names, their domain, and Route 53's host and
/// signing region there. The last row matches any other region.
const PARTITIONS: [(&str, &str, &str, &str); 6] = [
    (
        "cn-",
        "amazonaws.com.cn",
        "route53.amazonaws.com.cn",
        "cn-northwest-1",
    ),
    (
        "us-gov-",
        "amazonaws.com",
        "route53.us-gov.amazonaws.com",
        "us-gov-west-1",
    ),
    (
        "us-iso-",
        "c2s.ic.gov",
        "route53.c2s.ic.gov",
        "us-iso-east-1",
    ),
    (
        "us-isob-",
        "sc2s.sgov.gov",
        "route53.sc2s.sgov.gov",
        "us-isob-east-1",
    ),
    (
        "eusc-",
        "amazonaws.eu",
        "route53.amazonaws.eu",
        "eusc-de-east-1",
    ),
    ("", "amazonaws.com", "route53.amazonaws.com", "us-east-1"),
];

/// Returns the host to call, and the region to sign for.
fn host_of<'a>(service: &str, region: &'a str) -> (String, &'a str) {
    let [.., commercial] = PARTITIONS;
    let (_, domain, route53, home) = PARTITIONS
        .into_iter()
        .find(|(start, ..)| region.starts_with(start))
        .unwrap_or(commercial);
    if service == "route53" {
        (route53.to_owned(), home)
    } else {
        (format!("{service}.{region}.{domain}"), region)
    }
}

impl Aws {
    async fn send(
        &self,
        service: &str,
        region: &str,
        route: &str,
        form: Option<String>,
    ) -> Result<Value, CallError> {
        let variables = [
            format!(
                "AWS_ENDPOINT_URL_{}",
                service.to_uppercase().replace("53", "_53")
            ),
            "AWS_ENDPOINT_URL".to_owned(),
        ];
        let (host, region) = host_of(service, region);
        if !trimtab_schemas::job::is_kubernetes_name(region, false) {
            return Err(CallError::permanent(format!("`{region}` is not a region")));
        }
        let endpoint = variables
            .iter()
            .find_map(|name| std::env::var(name).ok())
            .unwrap_or_else(|| format!("https://{host}"));
        let (url, method) = (
            format!("{}/{route}", endpoint.trim_end_matches('/')),
            if form.is_some() {
                reqwest::Method::POST
            } else {
                reqwest::Method::GET
            },
        );
        let kind = form
            .is_some()
            .then_some(("content-type", "application/x-www-form-urlencoded"));
        let body = form.unwrap_or_default();
        let provider = self
            .config
            .credentials_provider()
            .ok_or_else(|| CallError::needs_person("the run has no AWS credentials"))?;
        let credentials = tokio::time::timeout(CALL_TIMEOUT, provider.provide_credentials()).await;
        let credentials =
            credentials.map_err(|_| CallError::passing("getting its AWS credentials timed out"))?;
        let identity = credentials.map_err(CallError::of)?.into();
        let params = aws_sigv4::sign::v4::SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name(service);
        let params = params
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(CallError::of)?
            .into();
        let signable = SignableRequest::new(
            method.as_str(),
            &url,
            kind.into_iter(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let (signature, _) = signable
            .and_then(|request| sign(request, &params))
            .map_err(CallError::of)?
            .into_parts();

        let mut retries = Retries::new(RETRY);
        loop {
            let request = self
                .http
                .request(method.clone(), &url)
                .timeout(CALL_TIMEOUT)
                .body(body.clone());
            let request = signature
                .headers()
                .chain(kind)
                .fold(request, |request, (name, value)| {
                    request.header(name, value)
                });
            let reply = async {
                let reply = request.send().await.map_err(CallError::of)?;
                Ok((
                    reply.status(),
                    String::from_utf8_lossy(&reply::body_of(reply).await?).into_owned(),
                ))
            };
            let reply = reply.await.and_then(|(status, text)| {
                let document = roxmltree::Document::parse(&text)
                    .map_err(|_| CallError::passing(format!("its reply, {status}, is not XML")))?;
                Ok((status, json_of(document.root_element())))
            });
            let result = reply.and_then(|(status, reply)| {
                match reply.get("Error").or(reply["Errors"].get("Error")) {
                    Some(error) if error["Code"] == "DBInstanceNotFound" => Ok(Value::Null),
                    Some(error) => {
                        let field = |name| error[name].as_str().unwrap_or_default();
                        let text = format!("{}: {}", field("Code"), field("Message"));
                        Err(match status.as_u16() {
                            401 | 403 => CallError::needs_person(text),
                            _ => CallError::passing(text),
                        })
                    }
                    None if status.is_success() => Ok(reply),
                    None => Err(CallError::passing(format!("its reply is {status}"))),
                }
            });
            let may_pass = matches!(&result, Err(error) if error.class() == ErrorClass::Passing);
            if !may_pass || !retries.wait().await {
                return result;
            }
        }
    }

    async fn call(
        &self,
        service: &str,
        region: &str,
        action: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Value, CallError> {
        let version = [("ec2", "2016-11-15"), ("rds", "2014-10-31")]
            .into_iter()
            .find(|(known, _)| *known == service)
            .map_or("2011-06-15", |(_, version)| version);
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", action), ("Version", version)])
            .extend_pairs(parameters)
            .finish();
        let reply = self
            .send(service, region, "", Some(form))
            .await
            .map_err(|cause| cause.within(format!("{action} failed")))?;
        Ok(reply
            .get(format!("{action}Result"))
            .unwrap_or(&reply)
            .clone())
    }

    /// Calls `action`, and returns the members of the reply's field `list` from every page.
    pub(super) async fn query(
        &self,
        service: &str,
        region: &str,
        action: &str,
        parameters: &[(&str, &str)],
        list: &str,
    ) -> Result<Vec<Value>, CallError> {
        let (mut all, mut next): (_, Option<(&str, String)>) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let page = Vec::from_iter(next.iter().map(|(name, token)| (*name, token.as_str())));
            let reply = self
                .call(service, region, action, &[parameters, &page].concat())
                .await?;
            all.extend(items(&reply[list]));
            let token = |(asked, given): (_, &str)| {
                Some((
                    asked,
                    reply[given]
                        .as_str()
                        .filter(|token| !token.is_empty())?
                        .to_owned(),
                ))
            };
            next = [("NextToken", "nextToken"), ("Marker", "Marker")]
                .into_iter()
                .find_map(token);
            if next.is_none() {
                return Ok(all);
            }
        }
        Err(CallError::passing(format!(
            "{action} has over {MOST_PAGES} pages"
        )))
    }

    pub(super) async fn hosted_zones(&self, region: &str) -> Result<Vec<Value>, CallError> {
        let (mut all, mut query) = (Vec::new(), String::new());
        for _ in 0..MOST_PAGES {
            let reply = self
                .send(
                    "route53",
                    region,
                    &format!("2013-04-01/hostedzone{query}"),
                    None,
                )
                .await
                .map_err(|cause| cause.within("ListHostedZones failed"))?;
            all.extend(items(&reply["HostedZones"]));
            match reply["NextMarker"]
                .as_str()
                .filter(|_| reply["IsTruncated"] == "true")
            {
                Some(marker) => query = format!("?marker={marker}"),
                None => return Ok(all),
            }
        }
        Err(CallError::passing(format!(
            "its hosted zones have over {MOST_PAGES} pages"
        )))
    }

    pub(super) async fn account_id(&self) -> Result<String, CallError> {
        let region = self.config.region().map_or("us-east-1", AsRef::as_ref);
        Ok(
            self.call("sts", region, "GetCallerIdentity", &[]).await?["Account"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_has_its_own_hosts() {
        assert_eq!(
            host_of("ec2", "cn-north-1"),
            ("ec2.cn-north-1.amazonaws.com.cn".to_owned(), "cn-north-1")
        );
        assert_eq!(
            host_of("route53", "us-gov-east-1"),
            ("route53.us-gov.amazonaws.com".to_owned(), "us-gov-west-1")
        );
        assert_eq!(
            host_of("route53", "mx-central-1"),
            ("route53.amazonaws.com".to_owned(), "us-east-1")
        );
    }
}
