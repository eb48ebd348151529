//! The one task of a proxy that `streamgauge run` has started.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::record::{Labels, TaskKey};

/// Every request that the proxy admits belongs to this task, whatever ids it carries.
#[derive(Debug)]
pub struct RunTask {
    pub id: String,
    /// The type of the requests that declare none.
    pub task_type: Option<String>,
    pub labels: Labels,
    tenants: Mutex<BTreeSet<Option<String>>>,
}

impl RunTask {
    pub fn new(id: String, task_type: Option<String>, labels: Labels) -> Self {
        Self { id, task_type, labels, tenants: Mutex::default() }
    }

    pub fn note_request(&self, tenant: Option<String>) {
        self.tenants.lock().insert(tenant);
    }

    /// Tenants never share a task, so there is one key for each tenant that has sent a request.
    pub fn keys(&self) -> Vec<TaskKey> {
        self.tenants.lock().iter().map(|tenant| TaskKey { tenant: tenant.clone(), id: self.id.clone() }).collect()
    }
}
