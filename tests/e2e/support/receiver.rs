//! A server that takes notifications.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::eventually;

#[derive(Clone)]
pub(crate) struct Post {
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    pub(crate) body: Value,
    pub(crate) was_taken: bool,
}

pub(crate) struct Receiver {
    pub(crate) url: String,
    status: Arc<AtomicU16>,
    posts: Arc<Mutex<Vec<Post>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Receiver {
    pub(crate) fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let (status, posts) = (
            Arc::new(AtomicU16::new(200)),
            Arc::<Mutex<Vec<Post>>>::default(),
        );
        let (answer, kept) = (status.clone(), posts.clone());
        let take = async move |headers: HeaderMap, text: String| {
            let status = StatusCode::from_u16(answer.load(Ordering::SeqCst)).unwrap();
            kept.lock().unwrap().push(Post {
                headers,
                body: text.parse().unwrap(),
                text,
                was_taken: status.is_success(),
            });
            (status, [("location", "/elsewhere")])
        };
        runtime.spawn(
            axum::serve(
                listener,
                axum::Router::new()
                    .route("/hook", axum::routing::post(take))
                    .fallback(async || "a page"),
            )
            .into_future(),
        );
        Self {
            url,
            status,
            posts,
            _runtime: runtime,
        }
    }

    pub(crate) fn answer_with(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub(crate) fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    /// Returns the first post that was taken and holds `text`.
    #[track_caller]
    pub(crate) fn await_post(&self, text: &str) -> Post {
        let find = || {
            self.posts()
                .into_iter()
                .find(|post| post.was_taken && post.text.contains(text))
        };
        eventually(text, || find().is_some());
        find().unwrap()
    }
}
