//! The CI recipes' scripts that keep one comment up to date. GitHub's runs against a real Gitea, which
//! has the same routes for comments. GitLab's runs against a stand-in.

use std::io::Write;
use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde_json::{Value, json};

use super::{file, succeeds};
use crate::support::gitea::{Gitea, REPOSITORY, USER};
use crate::support::proxy::{header, listen, read_http};
use crate::support::{Sandbox, server_variable};

const MARK: &str = "<!-- trimtab preview -->";
const AWKWARD: &str = "$(touch ran) `id` \"quoted\" \\n %s é";

/// Runs the recipe's last script, which comments, with `preview` as the preview's output.
fn comment(sandbox: &Sandbox, recipe: &str, shell: &str, preview: &str) {
    let text = std::fs::read_to_string(file(recipe)).unwrap();
    assert!(text.contains(&format!("MARK: {MARK}")));
    sandbox.write("preview.md", preview);
    let mut command = sandbox.program(shell);
    command.env(
        "PATH",
        format!(
            "{}:{}",
            server_variable("TEST_CURL_JQ_DIR"),
            sandbox.env["PATH"]
        ),
    );
    succeeds(
        command
            .env("MARK", MARK)
            .args(["-ec", text.rsplit_once(" |\n").unwrap().1]),
    );
    assert!(!sandbox.file("ran").exists());
}

/// Previews three times, the last of which prints nothing. `bodies` lists the comments.
fn assert_keeps_one_comment(
    sandbox: &Sandbox,
    recipe: &str,
    shell: &str,
    bodies: impl Fn() -> Vec<String>,
) {
    let others = bodies();
    for (preview, shown) in [
        ("first", "first"),
        (AWKWARD, AWKWARD),
        ("", "the preview failed"),
    ] {
        comment(sandbox, recipe, shell, preview);
        let mut all = bodies();
        let own = all.pop().unwrap();
        assert!(
            own.starts_with(MARK) && own.contains(shown) && own.contains("For commit c0ffee"),
            "{own}"
        );
        assert_eq!(all, others);
    }
}

fn bodies_of(comments: &[Value]) -> Vec<String> {
    comments
        .iter()
        .map(|comment| comment["body"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn the_github_recipe_keeps_one_comment_up_to_date() {
    let mut sandbox = Sandbox::local();
    let gitea = Gitea::start(&sandbox);
    gitea.post(
        "issues",
        json!({"title": "A pull request's comments are its issue's"}),
    );
    gitea.post("issues/1/comments", json!({"body": format!("> {MARK}")}));
    let token = gitea.call(
        Method::POST,
        &format!("/users/{USER}/tokens"),
        json!({"name": "ci", "scopes": ["write:issue"]}),
    );
    for (name, value) in [
        ("GITHUB_API_URL", &*gitea.api()),
        ("GITHUB_REPOSITORY", REPOSITORY),
        ("TOKEN", token["sha1"].as_str().unwrap()),
        ("AUTHOR", USER),
        ("NUMBER", "1"),
        ("COMMIT", "c0ffee"),
    ] {
        sandbox.set(name, value);
    }
    assert_keeps_one_comment(&sandbox, "ci/github-actions.yaml", "bash", || {
        bodies_of(
            gitea
                .call(
                    Method::GET,
                    &format!("/repos/{REPOSITORY}/issues/1/comments"),
                    Value::Null,
                )
                .as_array()
                .unwrap(),
        )
    });
}

/// GitLab's routes for the notes of merge request 3 in project 7, for the user 1.
fn gitlab(head: &[String], body: &[u8], notes: &mut Vec<Value>) -> (u16, Value) {
    let [method, target, _] = head[0].split(' ').collect::<Vec<_>>()[..] else {
        panic!("{head:?}")
    };
    let route = target.strip_prefix("/projects/7/merge_requests/3/notes");
    let text = serde_json::from_slice::<Value>(body).unwrap_or_default()["body"].take();
    match (method, route) {
        _ if header(head, "private-token") != Some("token") => (401, Value::Null),
        ("GET", None) if target == "/user" => (200, json!({"id": 1})),
        ("GET", Some(query))
            if let Some(page) = query.strip_prefix("?sort=asc&per_page=100&page=") =>
        {
            (
                200,
                json!(
                    notes
                        .chunks(100)
                        .nth(page.parse::<usize>().unwrap() - 1)
                        .unwrap_or_default()
                ),
            )
        }
        (_, Some(_))
            if !text.is_string() || header(head, "content-type") != Some("application/json") =>
        {
            (400, Value::Null)
        }
        ("POST", Some("")) => {
            notes.push(json!({"id": notes.len(), "author": {"id": 1}, "body": text}));
            (201, json!(notes.last()))
        }
        ("PUT", Some(id)) => match notes.get_mut(id[1..].parse::<usize>().unwrap()) {
            Some(note) if note["author"]["id"] == 1 => {
                note["body"] = text;
                (200, note.clone())
            }
            _ => (403, Value::Null),
        },
        _ => (404, Value::Null),
    }
}

#[test]
fn the_gitlab_recipe_keeps_one_comment_up_to_date_beyond_a_page_of_others() {
    let mut sandbox = Sandbox::local();
    let others = (0..150).map(|id| json!({"id": id, "author": {"id": 2}, "body": MARK}));
    let notes = Arc::new(Mutex::new(Vec::from_iter(others)));
    let shared = notes.clone();
    let address = listen(move |mut stream| {
        let (head, body) = read_http(&stream).unwrap();
        let (status, reply) = gitlab(&head, &body, &mut shared.lock().unwrap());
        write!(
            stream,
            "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{reply}"
        )
        .unwrap();
    });
    for (name, value) in [
        ("CI_API_V4_URL", &*format!("http://{address}")),
        ("CI_MERGE_REQUEST_PROJECT_ID", "7"),
        ("CI_MERGE_REQUEST_IID", "3"),
        ("TRIMTAB_COMMENT_TOKEN", "token"),
        ("CI_COMMIT_SHA", "c0ffee"),
    ] {
        sandbox.set(name, value);
    }
    assert_keeps_one_comment(&sandbox, "ci/gitlab-ci.yaml", "sh", || {
        bodies_of(&notes.lock().unwrap())
    });
}
