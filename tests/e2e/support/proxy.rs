//! Stands between trimtab and a real server, to cause what that server cannot be made to do.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

/// `host:port` of a URL.
pub(crate) fn authority(url: &str) -> String {
    let rest = url.split_once("://").unwrap().1;
    rest.rsplit('@')
        .next()
        .unwrap()
        .split('/')
        .next()
        .unwrap()
        .to_owned()
}

pub(crate) fn listen(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> String {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(client));
        }
    });
    address
}

/// A TCP link that can be cut.
pub(crate) struct Link {
    /// The server's URL, by way of this link.
    pub(crate) url: String,
    /// `None` while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Link {
    pub(crate) fn to(url: &str) -> Self {
        let open = Arc::new(Mutex::new(Some(Vec::new())));
        let (shared, upstream) = (open.clone(), authority(url));
        let address = listen(move |client| {
            match shared.lock().unwrap().as_mut() {
                Some(open) => open.push(client.try_clone().unwrap()),
                None => return,
            }
            let Ok(server) = TcpStream::connect(&upstream) else {
                return;
            };
            let pump = |mut from: &TcpStream, mut to: &TcpStream| {
                let _ = io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Both);
            };
            thread::scope(|scope| {
                scope.spawn(|| pump(&client, &server));
                pump(&server, &client);
            });
        });
        Self {
            url: url.replace(&authority(url), &address),
            open,
        }
    }

    pub(crate) fn cut(&self) {
        for stream in self.open.lock().unwrap().take().into_iter().flatten() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub(crate) fn mend(&self) {
        *self.open.lock().unwrap() = Some(Vec::new());
    }
}

/// A status and a body.
pub(crate) type Reply = (u16, Value);

/// One call to an AWS JSON API.
pub(crate) struct Call {
    pub(crate) operation: String,
    pub(crate) body: Value,
    head: Vec<String>,
    upstream: String,
}

impl Call {
    pub(crate) fn forward(&self) -> Reply {
        let mut server = TcpStream::connect(&self.upstream).unwrap();
        let is_kept = |line: &&String| {
            !["content-length:", "connection:"]
                .iter()
                .any(|name| line.to_lowercase().starts_with(name))
        };
        let (head, body): (Vec<_>, _) = (
            self.head.iter().filter(is_kept).cloned().collect(),
            self.body.to_string(),
        );
        write!(
            server,
            "{}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            head.join("\r\n"),
            body.len()
        )
        .unwrap();
        let (head, body) = read_message(&server).unwrap();
        (head[0].split(' ').nth(1).unwrap().parse().unwrap(), body)
    }
}

pub(crate) fn header<'a>(head: &'a [String], name: &str) -> Option<&'a str> {
    head.iter()
        .filter_map(|line| line.split_once(':'))
        .find(|(found, _)| found.eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim())
}

/// The head's lines, and the body.
pub(crate) fn read_http(stream: &TcpStream) -> Option<(Vec<String>, Vec<u8>)> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let mut body =
        vec![0; header(&head, "content-length").map_or(Some(0), |length| length.parse().ok())?];
    reader.read_exact(&mut body).ok()?;
    (!head.is_empty()).then_some((head, body))
}

fn read_message(stream: &TcpStream) -> Option<(Vec<String>, Value)> {
    read_http(stream).map(|(head, body)| (head, serde_json::from_slice(&body).unwrap_or_default()))
}

/// The URL of an endpoint whose calls `answer` handles, usually by forwarding them to `url`.
pub(crate) fn tamper(url: &str, answer: impl Fn(Call) -> Reply + Send + Sync + 'static) -> String {
    let upstream = authority(url);
    let address = listen(move |mut client| {
        let Some((head, body)) = read_message(&client) else {
            return;
        };
        let operation = header(&head, "x-amz-target")
            .unwrap()
            .rsplit('.')
            .next()
            .unwrap()
            .to_owned();
        let (status, body) = answer(Call {
            operation,
            body,
            head,
            upstream: upstream.clone(),
        });
        let (body, kind) = (body.to_string(), "application/x-amz-json-1.0");
        let _ = write!(
            client,
            "HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
    });
    format!("http://{address}")
}
