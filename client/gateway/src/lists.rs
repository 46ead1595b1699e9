//! `ListTasks`. The agent's totals and page tokens would tell of other owners' tasks, so the gateway does its own paging.

use ca2ad_a2a::errors::{Error, Kind};
use ca2ad_profile::{
    json,
    text::{from_b64u, to_b64u},
};
use serde_json::{Value, json};

use crate::{backend::REPLY_BYTES, exchange::Exchange, fields};

/// A2A's default, and its largest page.
const PAGE_SIZE: u64 = 50;
const MAX_PAGE_SIZE: u64 = 100;
/// How many of the agent's pages one list may read.
const MAX_PAGES: u64 = 100;

pub async fn list(exchange: &Exchange) -> Result<Value, Error> {
    let Exchange { gateway, route, request, passed, owner, .. } = exchange;
    let (size, start) = (page_size(&request.params()["pageSize"])?, start(&request.params()["pageToken"])?);
    let end = start + size;
    let mut request = request.clone();
    // Without their contents, other owners' tasks cannot make a page too large to read.
    let scan = request.params_mut();
    (scan["pageSize"], scan["historyLength"], scan["includeArtifacts"]) =
        (MAX_PAGE_SIZE.into(), 0.into(), false.into());

    let (mut tasks, mut total, mut token) = (Vec::new(), 0, String::new());
    for _ in 0..MAX_PAGES {
        request.params_mut()["pageToken"] = token.into();
        let page = gateway.backend()?.ask(route, &request, passed).await?;
        for task in page["tasks"].as_array().into_iter().flatten().filter(|task| owner.owns(task)) {
            if (start..end).contains(&total) {
                tasks.push(task.clone());
            }
            total += 1;
        }
        token = page["nextPageToken"].as_str().or(page["next_page_token"].as_str()).unwrap_or_default().to_owned();
        if token.is_empty() {
            break;
        }
    }
    if !token.is_empty() && total < end {
        let most = MAX_PAGES * MAX_PAGE_SIZE;
        return Err(
            Kind::InvalidParams.error(format_args!("a list reaches only {most} tasks; name a contextId or a status"))
        );
    }
    let next = if total > end || !token.is_empty() { to_b64u(end.to_string().as_bytes()) } else { String::new() };
    let tasks = with_contents(exchange, tasks).await?;
    Ok(json!({"tasks": tasks, "nextPageToken": next, "pageSize": size, "totalSize": total}))
}

/// Reads each task for the history and artifacts that the request wants.
async fn with_contents(exchange: &Exchange, listed: Vec<Value>) -> Result<Vec<Value>, Error> {
    let Exchange { gateway, route, request, passed, owner, .. } = exchange;
    let (history, artifacts) = (&request.params()["historyLength"], &request.params()["includeArtifacts"]);
    let wants_artifacts = artifacts == true || artifacts == "true";
    if !wants_artifacts && (history == 0 || history == "0") {
        return Ok(listed);
    }
    let (mut tasks, mut bytes) = (Vec::new(), 0);
    for id in listed.iter().filter_map(|task| task["id"].as_str()) {
        let mut read = request.reading(id);
        if let Some(params) = read.params_mut().as_object_mut() {
            params.remove("historyLength");
            params.extend((!history.is_null()).then(|| ("historyLength".to_owned(), history.clone())));
        }
        let mut task = match gateway.backend()?.ask(route, &read, passed).await {
            Ok(task) if task["id"] == id && owner.owns(&task) => task,
            Err(error) if !error.is(Kind::TaskNotFound) => return Err(error),
            _ => continue,
        };
        if let Some(members) = task.as_object_mut().filter(|_| !wants_artifacts) {
            members.remove("artifacts");
        }
        bytes += json::to_bytes(&task).len();
        if bytes > REPLY_BYTES {
            return Err(Kind::InvalidParams.error("the page is too large; lower pageSize or historyLength"));
        }
        tasks.push(task);
    }
    Ok(tasks)
}

fn page_size(value: &Value) -> Result<u64, Error> {
    let number = match value {
        Value::Null => return Ok(PAGE_SIZE),
        Value::String(text) => text.parse().ok(),
        other => other.as_f64(),
    };
    let size = number.filter(|size| size.fract() == 0.0 && (1.0..=MAX_PAGE_SIZE as f64).contains(size));
    let invalid = || Kind::InvalidParams.error(format_args!("pageSize must be from 1 to {MAX_PAGE_SIZE}"));
    size.map(|size| size as u64).ok_or_else(invalid)
}

/// Our token counts the owner's tasks before the page.
fn start(token: &Value) -> Result<u64, Error> {
    let Some(token) = fields::text(token, "pageToken")? else { return Ok(0) };
    let start = from_b64u(token).and_then(|digits| String::from_utf8(digits).ok()?.parse::<u32>().ok());
    start.map(u64::from).ok_or_else(|| Kind::InvalidParams.error("pageToken is not one that a list gave"))
}
