//! What the API refuses.

use super::*;

#[test]
fn with_a_token_only_the_probes_and_the_pages_files_are_open() {
    let mut sandbox = Sandbox::local();
    sandbox.set("TRIMTAB_API_TOKEN", format!("{TOKEN}\n"));
    let server = Server::start(&sandbox);
    for (method, route) in documented_operations()
        .into_iter()
        .chain([(Method::GET, "/metrics".to_owned())])
    {
        answer(401, server.call(method.clone(), &route));
        answer(401, server.call(method, &route).bearer_auth(&TOKEN[1..]));
    }
    answer(
        200,
        server.call(Method::GET, "resources").bearer_auth(TOKEN),
    );
    for route in ["/", "/main.js", "/healthz", "/readyz"] {
        assert_eq!(server.status(route, &[]), 200, "{route}");
    }
    let page = server.call(Method::GET, "/").send().unwrap();
    assert!(
        page.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'")
    );
    assert!(!server.process.log().contains(TOKEN));
}

#[test]
fn an_empty_token_or_a_malformed_host_name_stops_it_from_starting() {
    let mut sandbox = Sandbox::local();
    assert_eq!(
        sandbox
            .spawn("serve --listen 127.0.0.1:0 --allowed-hosts https://a.test")
            .exit_code(),
        Some(2)
    );
    sandbox.set("TRIMTAB_API_TOKEN", "");
    assert_eq!(
        sandbox.spawn("serve --listen 127.0.0.1:0").exit_code(),
        Some(2)
    );
}

#[test]
fn other_origins_and_host_names_are_refused() {
    let mut sandbox = Sandbox::local();
    sandbox.set("TRIMTAB_ALLOWED_HOSTS", "one.test, two.test");
    let server = Server::start(&sandbox);
    let own = server.process.url();
    let cases: [(u16, &[(&str, &str)]); 10] = [
        (200, &[("origin", &own)]),
        (200, &[("host", "localhost:8080")]),
        (
            200,
            &[
                ("host", "TWO.test:8443"),
                ("origin", "https://two.test:8443"),
            ],
        ),
        (200, &[("origin", "https://one.test")]),
        (
            403,
            &[("host", "other.test"), ("origin", "http://other.test")],
        ),
        (403, &[("host", "localhost.other.test")]),
        (403, &[("origin", "http://other.test")]),
        (403, &[("origin", "http://127.0.0.1:1")]),
        (403, &[("origin", "null")]),
        (403, &[("sec-fetch-site", "cross-site")]),
    ];
    for (status, headers) in cases {
        assert_eq!(server.status("resources", headers), status, "{headers:?}");
    }
    for (route, status) in [
        ("/", 403),
        ("/metrics", 403),
        ("/healthz", 200),
        ("/readyz", 200),
    ] {
        assert_eq!(
            server.status(route, &[("host", "other.test")]),
            status,
            "{route}"
        );
    }
    assert_eq!(
        server.status("/", &[("sec-fetch-site", "cross-site")]),
        200,
        "a link in an alert must open"
    );
    let forged = server
        .call(Method::POST, "pause")
        .header("origin", "http://other.test");
    answer(403, forged.json(&json!({"glob": "**"})));
    assert_eq!(server.get("pauses"), json!([]));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let sandbox = Sandbox::local();
    let server = Server::start(&sandbox);
    for (route, cause) in [
        ("resources?phase=broken", "the phases are"),
        ("resources?glob=a/b", "four segments"),
        ("resources?limit=0", "limit"),
        ("resources?phaze=ready", "phaze"),
        ("resources/a/b/c/d%2Fe", "a/b/c/d/e"),
        ("resources/a/b/c/d/logs?run=last", "run"),
    ] {
        let refusal = answer(400, server.call(Method::GET, route));
        assert!(
            refusal["error"].as_str().unwrap().contains(cause),
            "{route}: {refusal}"
        );
    }
    server.post(400, "pause", json!({"glob": "**", "dry_run": true}));
    server.post(400, "pause", json!({"glob": "**", "by": "two\nlines"}));
    server.post(400, "dead-letters/redrive", json!({}));
    server.post(404, "request", json!({"glob": "**"}));
    answer(
        415,
        server.call(Method::POST, "pause").body(r#"{"glob": "**"}"#),
    );
    assert_eq!(server.get("pauses"), json!([]));
}
