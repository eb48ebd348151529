//! The data path. It does the I/O for the decisions that `route` makes.
//!
//! | Part | Role |
//! |---|---|
//! | `server` | Accepts connections, and runs a worker thread for each core |
//! | `handler` | Drives one request: admission, attempts, and the relay of the response |
//! | `request` | Reads a request: its target, its tenant, its task and its body |
//! | `upstream` | The backends: leases, idle connections, discovery and health checks |
//! | `downstream` | The client's connection, and the writer that times what it delivers |
//! | `local` | What the proxy answers itself |
//! | `in_flight` | Lists the requests that have not ended |
//! | `recorder` | The only writer of a `Record` |

mod downstream;
mod error_secrets;
mod handler;
mod headers;
mod in_flight;
mod lag_monitor;
mod local;
mod offload;
mod permits;
mod recorder;
mod request;
mod server;
mod settings;
mod state;
mod tenants;
mod timer;
mod upstream;

pub use self::{request::RunTask, server::Proxy, settings::Settings, state::Consumers};
