//! Records who sent a request, and what it asks for.

use std::sync::Arc;

use http::request;

use super::Recorder;
use crate::{
    budget::Claim,
    config::Config,
    live::InFlightRequest,
    proxy::{
        downstream::ResponseProgress,
        request::{
            BackendCall, RequestBody,
            digest::{Content, DigestJob},
            labels,
        },
    },
    record::{TaskKey, TaskSource},
    wire::dialect::Dialect,
};

impl Recorder {
    pub fn admitted(&mut self, tenant: Option<String>, config: &Config, response: ResponseProgress) {
        self.record.tenant = tenant;
        self.join_run();
        self.fix_labels(config);
        let tenant = self.record.tenant.as_deref().map(Arc::from);
        let mut request = InFlightRequest { id: self.record.id, tenant, ..InFlightRequest::default() };
        if self.record.task_source != TaskSource::Own {
            request.named_task = Some(self.record.task_id.as_str().into());
            let task = TaskKey { tenant: self.record.tenant.clone(), id: self.record.task_id.clone() };
            self.worker.shared.consumers.intake.task_request_began(self.record.id, task);
        }
        self.in_flight = Some(self.worker.in_flight.insert(request, response));
    }

    fn join_run(&mut self) {
        let Some(run) = &self.worker.shared.consumers.run else { return };
        let record = &mut self.record;
        if record.task_type.as_deref().is_none_or(|task_type| task_type == record.api.as_str()) {
            record.task_type.clone_from(&run.task_type);
        }
        record.task_source = TaskSource::Run;
        record.task_id.clone_from(&run.id);
        run.note_request(record.tenant.clone());
    }

    /// Sets the labels that nothing in a request can override.
    fn fix_labels(&mut self, config: &Config) {
        let of_run = self.worker.shared.consumers.run.iter().flat_map(|run| &run.labels);
        let tenant = config.tenants.iter().find(|tenant| self.record.tenant.as_ref() == Some(&tenant.name));
        for (name, value) in of_run.chain(tenant.into_iter().flat_map(|tenant| &tenant.labels)) {
            self.record.labels.insert(name.clone(), value.clone());
        }
    }

    /// A stranger's request is counted, but it joins no task and adds no names of its own.
    pub fn not_admitted(&mut self) {
        let record = &mut self.record;
        record.task_source = TaskSource::Own;
        record.task_id = record.id.to_string();
        record.task_type = Some(record.api.as_str().into());
        record.session_id = None;
        record.labels.clear();
        record.client = None;
        record.client_version = None;
        record.subagent = None;
        record.subagent_id = None;
    }

    pub fn body_read(&mut self, head: &request::Parts, call: &BackendCall, body: &RequestBody) {
        self.change_dialect(call.dialect);
        let content = Content::new(self.worker.shared.hash_key, self.dialect, &self.record, head, body.plain.clone());
        self.digest = DigestJob::Waiting(Box::new(content));
        self.has_unreadable_request = body.is_unreadable;
        self.record.model = call.model_in_path.clone().or_else(|| body.model());
        let asks_for_stream = call.path_asks_for_stream || body.fields.as_ref().is_some_and(|fields| fields.stream);
        self.record.streamed = asks_for_stream && self.dialect.has_token_events;
        if let Some(fields) = &body.fields {
            self.choices = fields.choices();
            self.is_prewarm = fields.is_prewarm;
            self.record.sampling = fields.sampling.clone();
        }
        self.update_in_flight(|request| {
            request.model = self.record.model.as_deref().map(Arc::from);
            request.streamed = self.record.streamed;
        });
    }

    /// The body may show another dialect than the path did. A task that is named after its API follows.
    fn change_dialect(&mut self, dialect: &'static Dialect) {
        let record = &mut self.record;
        let is_named_after_api =
            record.task_source == TaskSource::Own && record.task_type.as_deref() == Some(record.api.as_str());
        if dialect.api != record.api && is_named_after_api {
            record.task_type = Some(dialect.api.as_str().into());
        }
        record.api = dialect.api;
        self.dialect = dialect;
    }

    pub fn label_from_body(&mut self, body: &RequestBody, config: &Config) {
        let mut found = labels::in_body(&config.labels, &body.plain).peekable();
        if found.peek().is_some() {
            self.record.labels.extend(found);
            self.fix_labels(config);
        }
    }

    /// It is there from `body_read` until the request is sent.
    pub fn content(&self) -> Option<&Content> {
        match &self.digest {
            DigestJob::Waiting(content) => Some(content),
            _ => None,
        }
    }

    pub fn budgets_claimed(&mut self, claim: Claim) {
        self.claim = Some(Box::new(claim));
    }

    pub fn routed(&mut self, pattern: Option<&String>) {
        self.record.route = pattern.cloned();
    }
}
