//! `ListTasks`. The agent's totals and page tokens would tell of other owners' tasks, so the gateway does its own paging.

use ca2ad_a2a::errors::{Error, Kind};
use ca2ad_profile::text::{from_b64u, to_b64u};
use serde_json::{Value, json};

use crate::{exchange::Exchange, fields};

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
    request.params_mut()["pageSize"] = MAX_PAGE_SIZE.into();

    let (mut tasks, mut total, mut token) = (Vec::new(), 0, String::new());
    for _ in 0..MAX_PAGES {
        request.params_mut()["pageToken"] = token.into();
        let page = gateway.backend.ask(route, &request, passed).await?;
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
    Ok(json!({"tasks": tasks, "nextPageToken": next, "pageSize": size, "totalSize": total}))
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
