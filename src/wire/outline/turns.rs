//! Tells who speaks in each entry of a request's list of messages, and finds the tool results with which it ends.
//!
//! The APIs use different keys for these things, and gateways mix them, so one reader knows them all.

use super::{
    HandedBack,
    calls::{CallId, MadeCalls},
};
use crate::wire::json::Json;

/// The calls of an answer are read from this many of its entries.
const MAX_ANSWER_ENTRIES: usize = 256;

/// Claude Code adds such blocks beside its tools' results. They are not the user's words.
const REMINDER: &[u8] = b"<system-reminder>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    /// Codex lists its tools as an entry.
    Tools,
    Model,
    /// The user, or a tool. Some APIs put both in one entry.
    Client,
}

impl Role {
    pub fn of(turn: Json) -> Self {
        let [role, kind] = turn.pick(["role", "type"]).map(|value| value.text().0);
        match (role, kind) {
            (_, b"additional_tools") => Self::Tools,
            (b"system" | b"developer", _) => Self::System,
            (b"assistant" | b"model", _) => Self::Model,
            // The items of Responses that have no role are the model's, except for the results of its calls.
            (b"", kind) if !kind.is_empty() && kind != b"message" && !is_result_item(kind) => Self::Model,
            _ => Self::Client,
        }
    }
}

fn is_result_item(kind: &[u8]) -> bool {
    kind.ends_with(b"_output") || kind == b"mcp_approval_response"
}

/// The model's last answer in a list of messages, and what the client has sent since.
pub struct LastExchange<'a> {
    /// The hash of the messages before the answer.
    history: u64,
    answer: Vec<Json<'a>>,
    has_reply: bool,
    has_result: bool,
    least_id: Option<CallId>,
    has_user_text: bool,
    /// The client's latest entry. It is read only when it proves to be part of the last exchange, or another follows.
    unread: Option<Json<'a>>,
}

impl<'a> LastExchange<'a> {
    pub fn after(history: u64) -> Self {
        Self {
            history,
            answer: Vec::new(),
            has_reply: true,
            has_result: false,
            least_id: None,
            has_user_text: false,
            unread: None,
        }
    }

    /// `history` is the hash of the messages before this one. Returns the exchange before, if this entry begins a new one.
    pub fn add(&mut self, role: Role, turn: Json<'a>, history: u64) -> Option<Self> {
        if role != Role::Model {
            self.has_reply = true;
            if let Some(previous) = self.unread.replace(turn) {
                self.read_reply(previous);
            }
            return None;
        }
        let mut ended = None;
        if self.has_reply {
            ended = Some(std::mem::replace(self, Self { has_reply: false, ..Self::after(history) }));
        }
        if self.answer.len() < MAX_ANSWER_ENTRIES {
            self.answer.push(turn);
        }
        ended
    }

    /// Returns `None` unless the list ends with results of tools and with no new words of the user.
    pub fn handed_back(mut self) -> Option<HandedBack> {
        let last = self.unread.take()?;
        self.read_reply(last);
        if !self.has_result || self.has_user_text {
            return None;
        }
        let mut calls = MadeCalls::default();
        for &turn in &self.answer {
            read_calls(turn, &mut calls);
        }
        Some(HandedBack { id: self.least_id, history: self.history, calls: calls.digest() })
    }

    fn read_reply(&mut self, turn: Json) {
        let [role, kind, content, parts, chat_id, item_id, approval_id] =
            turn.pick(["role", "type", "content", "parts", "tool_call_id", "call_id", "approval_request_id"]);
        if matches!(role.text().0, b"tool" | b"function") || is_result_item(kind.text().0) {
            return self.note_result(chat_id.or(item_id).or(approval_id));
        }
        self.note_text(content.or(turn));
        for block in content.or(parts).elements() {
            #[rustfmt::skip]
            let [text, messages_id, converse, gemini, gemini_alias] = block.pick([
                "text", "tool_use_id", "toolResult", "functionResponse", "function_response",
            ]);
            self.note_text(text);
            if messages_id.or(converse).or(gemini).or(gemini_alias).is_truthy() {
                self.note_result(messages_id.or(converse.get("toolUseId")));
            }
        }
    }

    fn note_text(&mut self, text: Json) {
        let text = text.text().0;
        self.has_user_text |= !text.is_empty() && !text.starts_with(REMINDER);
    }

    fn note_result(&mut self, id: Json) {
        self.has_result = true;
        self.least_id = self.least_id.into_iter().chain(CallId::of(id.text())).min();
    }
}

/// Reads the names and the arguments of the calls in one entry of an answer.
fn read_calls(turn: Json, calls: &mut MadeCalls) {
    let [tool_calls, function_call, content, parts] = turn.pick(["tool_calls", "function_call", "content", "parts"]);
    let of_chat = tool_calls.elements().map(|call| call.get("function"));
    let of_blocks = content.or(parts).elements().map(|block| {
        let [converse, gemini, gemini_alias] = block.pick(["toolUse", "functionCall", "function_call"]);
        converse.or(gemini).or(gemini_alias).or(block)
    });
    // In Responses the entry itself is the call.
    for call in of_chat.chain(of_blocks).chain([function_call, turn]) {
        let [name, arguments, input, args] = call.pick(["name", "arguments", "input", "args"]);
        let arguments = arguments.or(args).or(if input.is_object() { input } else { Json::default() });
        if arguments.or(input).is_present() || call != turn {
            calls.note(Default::default(), name.text());
            calls.add_argument_value(arguments);
        }
    }
}
