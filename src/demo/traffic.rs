//! The simulated users. The load is open-loop: users arrive on a schedule, whether or not earlier ones were served.

use std::time::Duration;

use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{self, Instant},
};

use super::{
    agent,
    client::{CallSpec, Client, Reply},
    fleet::{CHEAP_FLAKY, DEAR_RELIABLE, FAST_STARTER, LATE_BURSTER, LONG_CONTEXT},
};
use crate::record::Verdict;

const ARRIVALS_PER_SECOND: f64 = 4.0;
/// The period over which load rises and falls, so that the charts have something to show.
const WAVE: Duration = Duration::from_secs(80);
/// Arrivals are skipped while this many users are active, so that they do not pile up on a slow machine.
const MAX_USERS: usize = 200;
const PATIENT: Duration = Duration::from_secs(20);
const IMPATIENT: Duration = Duration::from_millis(800);

/// Generates the users' requests from a fixed seed. `send` may be called repeatedly, and continues the same sequence.
pub struct Traffic {
    client: Client,
    rng: Rng,
    /// This goes into task ids, to keep them apart from those of an earlier demo in the same ledger.
    run: String,
    arrivals: u64,
}

impl Traffic {
    pub fn new(client: Client) -> Self {
        Self { client, rng: Rng::with_seed(7400), run: format!("{:06x}", fastrand::u32(..1 << 24)), arrivals: 0 }
    }

    /// Lets users arrive for `length`, and waits until the last has finished.
    pub async fn send(&mut self, length: Duration) {
        let started = Instant::now();
        let mut users = JoinSet::new();
        while started.elapsed() < length {
            while users.try_join_next().is_some() {}
            if users.len() < MAX_USERS {
                self.arrive(&mut users);
            }
            let phase = started.elapsed().div_duration_f64(WAVE) * std::f64::consts::TAU;
            let rate = ARRIVALS_PER_SECOND * (1.0 + 0.45 * phase.sin());
            time::sleep(Duration::from_secs_f64((0.3 + 1.4 * self.rng.f64()) / rate)).await;
        }
        users.join_all().await;
    }

    /// Starts one round of users. The models that the demo compares get the same work at the same moment.
    fn arrive(&mut self, users: &mut JoinSet<()>) {
        self.arrivals += 1;
        let number = self.arrivals;
        let question = self.question();
        for (model, letter) in [(FAST_STARTER, 'a'), (LATE_BURSTER, 'b')] {
            let call =
                CallSpec { model, task_id: Some(format!("chat-{}-{number}{letter}", self.run)), ..question.clone() };
            users.spawn(ask(self.client.clone(), call));
        }
        if number % 2 == 1 {
            let step = self.agent_step();
            for (model, letter) in [(CHEAP_FLAKY, 'a'), (DEAR_RELIABLE, 'b')] {
                let task_id = format!("fix-{}-{number}{letter}", self.run);
                let is_reviewed = number % 26 == 3;
                users.spawn(fix_bug(self.client.clone(), task_id, CallSpec { model, ..step.clone() }, is_reviewed));
            }
        }
        if number % 4 == 1 {
            let tool_time = Duration::from_millis(60 + number % 3 * 80);
            users.spawn(agent::research(self.client.clone(), format!("topic {}-{number}", self.run), tool_time));
        }
        // Two long documents in a row do not fit in the KV cache together, so the second goes to the fallback.
        if number.is_multiple_of(2) || number % 24 == 5 {
            let call = self.summary(matches!(number % 24, 4 | 5));
            users.spawn(ask(self.client.clone(), call));
        }
    }

    fn question(&mut self) -> CallSpec {
        CallSpec {
            model: FAST_STARTER,
            task_id: None,
            task_type: "chat",
            team: "support",
            system_tokens: 300,
            prompt_tokens: self.rng.usize(40..500),
            output_tokens: self.rng.u32(45..75),
            stream: true,
            timeout: if self.arrivals % 12 == 2 { IMPATIENT } else { PATIENT },
            reports_timing: true,
        }
    }

    fn agent_step(&mut self) -> CallSpec {
        CallSpec {
            task_type: "fix-bug",
            team: "tools",
            prompt_tokens: self.rng.usize(600..1000),
            output_tokens: self.rng.u32(25..45),
            timeout: PATIENT,
            reports_timing: false,
            ..self.question()
        }
    }

    fn summary(&mut self, is_long: bool) -> CallSpec {
        CallSpec {
            model: LONG_CONTEXT,
            task_type: "summary",
            team: "search",
            prompt_tokens: if is_long { self.rng.usize(7000..8500) } else { self.rng.usize(400..1400) },
            stream: !self.arrivals.is_multiple_of(12),
            timeout: PATIENT,
            reports_timing: false,
            ..self.question()
        }
    }
}

/// Makes one call and reports no verdict, so the proxy infers one.
async fn ask(client: Client, call: CallSpec) {
    client.call(&call).await;
}

/// An agent makes a plan and then a patch, and reports whether the patch was right.
async fn fix_bug(client: Client, task_id: String, step: CallSpec, is_reviewed: bool) {
    let mut step = CallSpec { task_id: Some(task_id.clone()), ..step };
    let mut reply = Reply::Failed;
    for _ in ["plan", "patch"] {
        reply = client.call(&step).await;
        // An SDK does not retry a stream that breaks, so the agent asks again.
        if reply == Reply::Failed {
            reply = client.call(&step).await;
        }
        step.prompt_tokens += 400;
    }
    let (verdict, reason) = match reply {
        Reply::Right => (Verdict::Success, "the tests pass"),
        Reply::Wrong => (Verdict::Failure, "the tests fail"),
        Reply::Failed | Reply::Abandoned => (Verdict::Failure, "there was no whole answer"),
    };
    client.report_verdict(&task_id, verdict, reason).await;
    if is_reviewed && verdict == Verdict::Success {
        time::sleep(Duration::from_millis(1500)).await;
        client.report_verdict(&task_id, Verdict::Failure, "a later check turned the patch down").await;
    }
}
