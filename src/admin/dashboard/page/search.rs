//! The results of a search by id.

use maud::{Markup, html};

use super::rows::{UNSORTED, request_table, task_table};
use crate::{
    admin::{
        dashboard::{
            view::{Link, View},
            widget::card,
        },
        error::AdminError,
    },
    report::{Found, MAX_FOUND_REQUESTS},
};

pub fn only_result(view: &View, found: &Found) -> Option<Link> {
    match (&found.tasks[..], &found.requests[..]) {
        ([task], []) => Some(view.task_link(task.key.tenant.as_deref(), &task.key.id)),
        ([], [request]) => Some(view.request_link(request.id)),
        _ => None,
    }
}

pub fn render(view: &View, Found { tasks, requests }: &Found) -> Result<Markup, AdminError> {
    if tasks.is_empty() && requests.is_empty() {
        return Err(AdminError::not_found(
            "No request or task has this id. Give a whole request id or its last 8 digits, a task id, a trace id, or the \
             id that a provider gave a request or its response.",
        ));
    }
    let limit = if requests.len() < MAX_FOUND_REQUESTS { "" } else { "Many have this id, and these are the newest." };
    Ok(html! {
        @if !tasks.is_empty() { (card("Tasks", "", task_table(view, tasks, UNSORTED).draw())) }
        @if !requests.is_empty() { (card("Requests", limit, request_table(view, requests, true, UNSORTED).draw())) }
    })
}
