use super::*;

const SPEC: Spec = Spec {
    step: Duration::from_millis(10),
    per_request: Duration::from_millis(2),
    per_prompt_token: Duration::from_millis(1),
    queue_delay: Duration::ZERO,
    max_batch: 2,
    kv_tokens: 1000,
};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn job(id: u64, prompt_tokens: u32, output_tokens: u32) -> Job {
    Job { id, prompt_tokens, cached_tokens: 0, output_tokens }
}

/// Each step's length in milliseconds and its batch, until the simulator is idle.
fn run(simulator: &mut Simulator, mut now: Duration) -> Vec<(u128, Vec<u64>)> {
    let mut steps = vec![];
    while let Some(step) = simulator.step(now) {
        steps.push(((step.ends - now).as_millis(), step.tokens));
        now = step.ends;
    }
    steps
}

#[test]
fn requests_join_and_leave_at_each_step_and_a_fuller_batch_is_slower() {
    let mut simulator = Simulator::new(SPEC);
    for job in [job(1, 0, 4), job(2, 0, 1), job(3, 0, 2)] {
        simulator.submit(job, ms(0));
    }
    assert_eq!(run(&mut simulator, ms(0)), [(14, vec![1, 2]), (14, vec![1, 3]), (14, vec![1, 3]), (12, vec![1])]);
}

#[test]
fn a_long_prefill_stalls_the_others_but_its_cached_part_does_not() {
    let mut simulator = Simulator::new(SPEC);
    simulator.submit(job(1, 5, 3), ms(0));
    assert_eq!(simulator.step(ms(0)), Some(Step { ends: ms(17), tokens: vec![1] }));
    simulator.submit(Job { cached_tokens: 300, ..job(2, 800, 1) }, ms(15));
    assert_eq!(run(&mut simulator, ms(17)), [(514, vec![1, 2]), (12, vec![1])]);
}

#[test]
fn a_full_cache_preempts_the_newest_request_which_is_computed_again() {
    let mut simulator = Simulator::new(Spec { kv_tokens: 23, ..SPEC });
    simulator.submit(job(1, 10, 2), ms(0));
    simulator.submit(job(2, 10, 2), ms(0));
    assert_eq!(run(&mut simulator, ms(0)), [(34, vec![1, 2]), (12, vec![1]), (23, vec![2])]);
    assert!(simulator.metrics_page("m").contains("vllm:num_preemptions_total{engine=\"0\",model_name=\"m\"} 1\n"));
}

#[test]
fn a_held_request_waits_and_a_cancelled_one_gets_nothing() {
    let mut simulator = Simulator::new(Spec { queue_delay: ms(500), ..SPEC });
    simulator.submit(job(1, 0, 1), ms(100));
    simulator.submit(job(2, 0, 1), ms(100));
    simulator.cancel(1);
    assert_eq!(run(&mut simulator, ms(100)), [(500, vec![]), (12, vec![2])]);
    let page = simulator.metrics_page("m");
    assert!(page.contains("vllm:request_queue_time_seconds_sum{engine=\"0\",model_name=\"m\"} 0.5\n"), "{page}");
}
