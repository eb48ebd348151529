//! Points a command's clients at the proxy.

use std::{
    env,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    process::Command,
};

use crate::config::Config;

pub const TASK_ID: &str = "STREAMGAUGE_TASK_ID";
const PROXY_URL: &str = "STREAMGAUGE_URL";
/// With this, Claude Code names the kind of each subagent.
const CLAUDE_CODE_HINTS: &str = "CLAUDE_CODE_GATEWAY_HINT_HEADERS";

pub fn is_codex(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name == "codex")
}

/// Call this before the command's own arguments are added, so that its options override ours.
pub fn point_at_proxy(command: &mut Command, config: &Config, mut address: SocketAddr, task_id: &str) {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let root = format!("http://{address}");
    command.envs(config.base_url_variables(&root, |name| value(name).is_some()));
    command.env(PROXY_URL, &root).env(TASK_ID, task_id);
    if env::var_os(CLAUDE_CODE_HINTS).is_none() {
        command.env(CLAUDE_CODE_HINTS, "1");
    }
    if is_codex(Path::new(command.get_program())) {
        command.args(["-c", &format!("openai_base_url={root}/v1")]);
    }
    bypass_http_proxy(command, &address.ip().to_string());
}

/// Many clients would send even a request for loopback to the HTTP proxy of a company's network.
fn bypass_http_proxy(command: &mut Command, host: &str) {
    let proxies = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
    if proxies.into_iter().all(|name| value(name).is_none()) {
        return;
    }
    // Clients differ in the spelling that they prefer, so a list under one must not be hidden by a new one under the other.
    for (name, other) in [("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")] {
        match value(name).or_else(|| value(other)) {
            Some(all) if all.trim() == "*" => command.env(name, all),
            Some(hosts) => command.env(name, format!("{hosts},{host}")),
            None => command.env(name, host),
        };
    }
}

fn value(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
