//! Reads and writes Kubernetes objects of any kind, as plain JSON.

use kube::Client;
use kube::api::{
    DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
    PropagationPolicy,
};
use kube::core::Request;
use serde_json::Value;

use super::{ClusterError, call};

const OBJECTS_PER_PAGE: u32 = 200;
const MOST_PAGES: usize = 100;
/// Names trimtab in `managedFields`.
pub const MANAGER: &str = "trimtab";

pub fn each(list: &Value) -> impl Iterator<Item = &Value> + Send {
    list.as_array().into_iter().flatten()
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// A client for the objects of one kind, within one namespace if the kind is namespaced.
#[derive(Clone)]
pub struct Objects {
    client: Client,
    request: Request,
    plural: String,
}

impl Objects {
    pub fn new(client: &Client, api_version: &str, plural: &str, namespace: Option<&str>) -> Self {
        let root = if api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let scope = namespace
            .map(|namespace| format!("namespaces/{namespace}/"))
            .unwrap_or_default();
        Self {
            client: client.clone(),
            request: Request::new(format!("/{root}/{api_version}/{scope}{plural}")),
            plural: plural.to_owned(),
        }
    }

    async fn send(
        &self,
        verb: &str,
        name: &str,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Value, ClusterError> {
        let action = format!(
            "{verb} {}{}{name}",
            self.plural,
            if name.is_empty() { "" } else { "/" }
        );
        call(&action, async {
            self.client
                .request(request.map_err(kube::Error::BuildRequest)?)
                .await
        })
        .await
    }

    pub async fn get(&self, name: &str) -> Result<Option<Value>, ClusterError> {
        match self
            .send("read", name, self.request.get(name, &GetParams::default()))
            .await
        {
            Err(error) if error.has_code(&[404]) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Lists all the objects, in pages, because the size of one reply is limited.
    pub async fn list(&self) -> Result<Vec<Value>, ClusterError> {
        let (mut all, mut params) = (Vec::new(), ListParams::default().limit(OBJECTS_PER_PAGE));
        for _ in 0..MOST_PAGES {
            let mut page = self.send("list", "", self.request.list(&params)).await?;
            all.extend(
                page["items"]
                    .as_array_mut()
                    .map(std::mem::take)
                    .unwrap_or_default(),
            );
            match page["metadata"]["continue"]
                .as_str()
                .filter(|token| !token.is_empty())
            {
                Some(token) => params = params.continue_token(token),
                None => return Ok(all),
            }
        }
        Err(ClusterError::new(
            format!("list {}", self.plural),
            format!("there are over {MOST_PAGES} pages of them"),
        ))
    }

    /// Returns the object if it exists, and the resource version to watch it from.
    pub async fn get_to_watch(&self, name: &str) -> Result<(Option<Value>, String), ClusterError> {
        let list = self
            .send(
                "list",
                "",
                self.request
                    .list(&ListParams::default().fields(&format!("metadata.name={name}"))),
            )
            .await?;
        Ok((
            list["items"].get(0).cloned(),
            list["metadata"]["resourceVersion"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
        ))
    }

    /// Returns when the object changes after `version`, or the server ends the watch.
    pub async fn changed(&self, name: &str, version: &str) -> Result<(), ClusterError> {
        let params = kube::api::WatchParams::default()
            .fields(&format!("metadata.name={name}"))
            .disable_bookmarks();
        let open = async {
            self.client
                .request_events::<Value>(
                    self.request
                        .watch(&params, version)
                        .map_err(kube::Error::BuildRequest)?,
                )
                .await
        };
        let mut events =
            std::pin::pin!(call(&format!("watch {}/{name}", self.plural), open).await?);
        futures::StreamExt::next(&mut events).await;
        Ok(())
    }

    /// Does a server-side apply, and takes over any field that conflicts with another manager's.
    pub async fn apply(&self, object: &Value, dry_run: bool) -> Result<Value, ClusterError> {
        let (name, params) = (
            name_of(object),
            PatchParams {
                dry_run,
                ..PatchParams::apply(MANAGER).force()
            },
        );
        self.send(
            "apply",
            name,
            self.request.patch(name, &params, &Patch::Apply(object)),
        )
        .await
    }

    pub async fn create(&self, object: &Value, dry_run: bool) -> Result<Value, ClusterError> {
        let params = PostParams {
            dry_run,
            field_manager: Some(MANAGER.to_owned()),
        };
        self.send(
            "create",
            name_of(object),
            self.request
                .create(&params, object.to_string().into_bytes()),
        )
        .await
    }

    pub async fn replace(&self, object: &Value) -> Result<Value, ClusterError> {
        let (name, params) = (
            name_of(object),
            PostParams {
                dry_run: false,
                field_manager: Some(MANAGER.to_owned()),
            },
        );
        self.send(
            "replace",
            name,
            self.request
                .replace(name, &params, object.to_string().into_bytes()),
        )
        .await
    }

    /// Sends a merge patch to the object `read`, or to its `subresource`. Fails with a conflict if
    /// anyone has written the object since it was read.
    pub async fn patch(
        &self,
        read: &Value,
        subresource: Option<&str>,
        mut patch: Value,
    ) -> Result<Value, ClusterError> {
        patch["metadata"]["resourceVersion"] = read["metadata"]["resourceVersion"].clone();
        let (name, params, patch) = (name_of(read), PatchParams::default(), Patch::Merge(patch));
        let request = match subresource {
            Some(part) => self.request.patch_subresource(part, name, &params, &patch),
            None => self.request.patch(name, &params, &patch),
        };
        self.send("patch", name, request).await
    }

    /// Deletes the object `read`, or fails with a conflict if it has changed since it was read.
    /// Succeeds if it is already gone.
    pub async fn delete(
        &self,
        read: &Value,
        policy: PropagationPolicy,
    ) -> Result<(), ClusterError> {
        let text = |field: &str| read["metadata"][field].as_str().map(str::to_owned);
        let preconditions = Some(Preconditions {
            uid: text("uid"),
            resource_version: text("resourceVersion"),
        });
        let params = DeleteParams {
            propagation_policy: Some(policy),
            preconditions,
            ..DeleteParams::default()
        };
        match self
            .send(
                "delete",
                name_of(read),
                self.request.delete(name_of(read), &params),
            )
            .await
        {
            Err(error) if !error.has_code(&[404]) => Err(error),
            _ => Ok(()),
        }
    }
}
